"""Makes pip's command lines."""

from __future__ import annotations

from pathlib import Path


def make_command(prefix: str | Path, *arguments: str | Path) -> list[str]:
    """Make the command that runs the pip of the environment at `prefix`."""
    return [f"{prefix}/bin/python", "-m", "pip", "--disable-pip-version-check", *map(str, arguments)]


def make_offline_command(prefix: str | Path, *arguments: str | Path) -> list[str]:
    """Make a pip command that uses no index, no dependencies and none of the user's settings."""
    return make_command(prefix, "--isolated", "--no-cache-dir", *arguments, "--no-index", "--no-deps")


def make_online_command(prefix: str | Path, cache: Path, *arguments: str | Path) -> list[str]:
    """Make a pip command that follows the user's settings, which may name an index."""
    return make_command(prefix, f"--cache-dir={cache / 'pip'}", *arguments)
