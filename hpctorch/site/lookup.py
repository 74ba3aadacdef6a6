"""Finds the files of profiles."""

import os
from collections.abc import Collection, Mapping
from pathlib import Path

from hpctorch.errors import UsageError
from hpctorch.text import suggest

SHIPPED = (Path(__file__).parent.parent / "sites").resolve()
SUFFIXES = (".yaml", ".yml")


def get_xdg_folder(environ: Mapping[str, str], variable: str, default: str) -> Path:
    """Return hpctorch's folder under an XDG variable, or under `default` in the home if that variable is not set."""
    if environ.get(variable):
        return Path(environ[variable], "hpctorch")
    home = environ.get("HOME") or Path.home()
    return Path(home, default, "hpctorch")


def get_user_sites_folder(environ: Mapping[str, str]) -> Path:
    """Return the folder of the profiles that the user has written."""
    return get_xdg_folder(environ, "XDG_CONFIG_HOME", ".config") / "sites"


def list_search_folders(environ: Mapping[str, str]) -> list[Path]:
    """List the folders that hold profiles, in search order."""
    named = [Path(folder).absolute() for folder in environ.get("HPCTORCH_SITES", "").split(":") if folder]
    return [*named, get_user_sites_folder(environ), Path("/etc/hpctorch/sites"), SHIPPED]


def find_all_sites(environ: Mapping[str, str], skip: Collection[Path] = ()) -> dict[str, Path]:
    """Map each site's name to its file. Of several files with the same name, the first in search order wins."""
    found: dict[str, Path] = {}
    for folder in list_search_folders(environ):
        if not os.path.isdir(folder):
            continue
        for path in sorted(folder.glob("[!.]*")):
            if path.suffix in SUFFIXES and path.resolve() not in skip:
                found.setdefault(path.stem, path)
    return found


def find_profile(site: str, environ: Mapping[str, str], start: Path, skip: Collection[Path] = ()) -> Path:
    """Find a profile's file, given a site's name or a path that is relative to `start`.

    Files in `skip` are a last resort, so that a profile can extend the profile of the same name that it hides.
    """
    if "/" in site or site.endswith(SUFFIXES):
        path = Path(os.path.abspath(start / os.path.expanduser(site)))
        if not path.is_file():
            raise UsageError(f"no profile file {path}")
        return path
    sites = {**find_all_sites(environ), **find_all_sites(environ, skip)}
    if site not in sites:
        raise UsageError(f"no site '{site}'; {suggest(site, sites)}")
    return sites[site]
