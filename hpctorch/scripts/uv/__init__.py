"""Stands in front of uv while a build is active, so that a uv project runs on the build's torch.

uv has no setting that keeps a locked package out of one machine's environment, only the option --no-install-package of
`uv sync`. So each command that would sync runs with --no-sync, and this wrapper syncs for it. pyproject.toml and
uv.lock stay as they would be on any other machine. hpctorch copies this package into a build and each of its venvs.
"""
