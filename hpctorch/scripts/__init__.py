"""Scripts that are copied into a build or a venv. They import only the standard library."""
