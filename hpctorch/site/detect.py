"""Finds the profile that is meant for this machine."""

import os
import socket
from collections.abc import Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from hpctorch.errors import UsageError
from hpctorch.site import lookup
from hpctorch.site.load import load_site_profile


def matches_this_machine(detect: Mapping[str, Any], environ: Mapping[str, str]) -> bool:
    """Check that a profile's `detect` section has a condition, and that all its conditions hold."""
    results = []
    for name, pattern in detect.get("env", {}).items():
        results.append(name in environ and fnmatchcase(environ[name], pattern))
    for path, pattern in detect.get("files", {}).items():
        results.append(_content_matches_glob(path, pattern))
    if detect.get("hostname"):
        hostname = socket.gethostname()
        results.append(any(fnmatchcase(hostname, pattern) for pattern in detect["hostname"]))
    return bool(results) and all(results)


def _content_matches_glob(path: str, pattern: str) -> bool:
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return False
    return fnmatchcase(Path(path).read_text(errors="replace").strip(), pattern)


def detect_site(environ: Mapping[str, str]) -> str:
    """Find the name of the site that recognises this machine. Raise UsageError unless there is exactly one.

    A folder that is searched earlier wins, as it does for a name.
    """
    folders: dict[str, Path] = {}
    invalid = []
    for name, path in lookup.find_all_sites(environ).items():
        try:
            profile = load_site_profile(name, environ=environ)
        except UsageError:
            invalid.append(name)
            continue
        if matches_this_machine(profile.tree.get("detect", {}), environ):
            folders[name] = path.parent
    if not folders:
        raise _make_no_match_error(invalid)

    first_folder = next(iter(folders.values()))
    names = [name for name, folder in folders.items() if folder == first_folder]
    if len(names) > 1:
        raise UsageError(f"this machine matches the sites {', '.join(names)}; choose one with --site")
    return names[0]


def _make_no_match_error(invalid_sites: list[str]) -> UsageError:
    remark = ""
    if invalid_sites:
        remark = f" (not valid, and so not tried: {', '.join(sorted(invalid_sites))})"
    return UsageError(
        f"no profile recognises this machine{remark}. Choose one of these:\n"
        "  hpctorch site new NAME         writes a profile for this cluster, from your loaded modules\n"
        "  hpctorch build --site local    builds on this machine, with the MPI on your PATH and without Slurm\n"
        "  hpctorch site list             lists the profiles that --site NAME finds"
    )
