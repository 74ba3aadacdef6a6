"""A provider for each way to obtain a package. Each one owns its steps."""
