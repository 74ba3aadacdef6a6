"""Reads which packages a venv has, where each came from, and what it was compiled against."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import tomli
from packaging.utils import canonicalize_name

from hpctorch.envs import prefixes
from hpctorch.errors import UsageError
from hpctorch.system import elf
from hpctorch.system.files import read_text_or_empty

_REQUIRES_TORCH = re.compile(r"^(?:Requires-Dist: )?torch\b(?![-_])", re.MULTILINE)
_USES_TORCH = re.compile(r"\b(?:import|from) torch\b|find_package\(\s*Torch")


@dataclass(frozen=True)
class Installed:
    name: str
    version: str
    info: Path  # its .dist-info or .egg-info
    # As in direct_url.json. It is empty for a package from an index.
    origin: dict[str, Any] = field(default_factory=dict)
    # An index's wheels are tagged manylinux. A wheel that is tagged linux was compiled here.
    is_compiled_here: bool = False
    needs_torch: bool = False  # to compile
    links_mpi: bool = False

    @property
    def is_editable(self) -> bool:
        return bool(self.origin.get("dir_info", {}).get("editable"))

    @property
    def has_unknown_origin(self) -> bool:
        """Tell whether `setup.py install` has installed the package, which leaves no trace of its source."""
        return self.info.suffix != ".dist-info" and not self.origin

    @property
    def requirement(self) -> str:
        """Return the line of a requirements file that installs the same package again."""
        if self.is_editable:
            return f"-e {self.origin['url']}"
        return prefixes.pin_exactly(self.name, self.version, self.origin)


def list_installed(venv: Path) -> list[Installed]:
    """List the packages in a venv itself, without pip and without those of its base environment."""
    if not (venv / "pyvenv.cfg").is_file():
        raise UsageError(f"{venv} is not a venv")
    site_packages = prefixes.find_site_packages(venv)
    packages = [_read_dist_info(info, venv) for info in prefixes.list_distributions(venv, without=("pip",))]
    packages += [_read_egg_link(link) for link in sorted(site_packages.glob("*.egg-link"))]
    for info in sorted([*site_packages.glob("*.egg-info"), *site_packages.glob("*.egg")]):
        name, _, rest = info.stem.partition("-")
        packages.append(Installed(canonicalize_name(name), rest.partition("-")[0], info))
    return packages


def _read_dist_info(info: Path, venv: Path) -> Installed:
    name = prefixes.parse_name(info)
    version = prefixes.parse_version(info)
    origin = json.loads(read_text_or_empty(info / "direct_url.json") or "{}")
    if not re.search(r"^Tag: .*-linux_", read_text_or_empty(info / "WHEEL"), re.MULTILINE):
        return Installed(name, version, info, origin)

    libraries = []
    for file in prefixes.list_record_files(info, venv):
        if file.endswith(".so") and elf.is_elf(venv / file):
            libraries += elf.read_needed_libraries(venv / file)
    links_torch = any(library.startswith(("libtorch", "libc10")) for library in libraries)
    return Installed(
        name,
        version,
        info,
        origin,
        is_compiled_here=True,
        needs_torch=links_torch or _may_import_torch_to_compile(info, origin),
        links_mpi=any(library.startswith("libmpi") for library in libraries),
    )


def _may_import_torch_to_compile(info: Path, origin: dict[str, Any]) -> bool:
    """Tell whether a package that requires torch may also need it to compile. Only a local folder can rule that out."""
    headers = read_text_or_empty(info / "METADATA").partition("\n\n")[0]
    if not _REQUIRES_TORCH.search(headers):
        return False
    if "dir_info" not in origin:
        return True
    folder = Path(unquote(urlsplit(origin["url"]).path), origin.get("subdirectory", ""))
    try:
        tools = tomli.loads(read_text_or_empty(folder / "pyproject.toml"))["build-system"]["requires"]
    except (tomli.TOMLDecodeError, KeyError):
        return True
    recipes = read_text_or_empty(folder / "setup.py") + read_text_or_empty(folder / "CMakeLists.txt")
    return bool(_REQUIRES_TORCH.search("\n".join(tools)) or _USES_TORCH.search(recipes))


def _read_egg_link(link: Path) -> Installed:
    """Read an editable install of `setup.py develop`, which pip used until version 25.3.

    The link's first line is the folder that has the .egg-info, and its second leads from there to setup.py.
    """
    base, _, way_to_project = read_text_or_empty(link).strip().partition("\n")
    folder = link.parent / base
    origin = {"url": (folder / way_to_project).resolve().as_uri(), "dir_info": {"editable": True}}
    name = canonicalize_name(link.stem)
    for info in folder.glob("*.egg-info"):
        if canonicalize_name(info.stem) == name:
            sources = read_text_or_empty(info / "SOURCES.txt")
            is_compiled = bool(re.search(r"\.(c|cc|cpp|cu|hip)$", sources, re.MULTILINE))
            declared = read_text_or_empty(info / "requires.txt")
            imports_torch = "torch.utils" in read_text_or_empty(folder / way_to_project / "setup.py")
            needs_torch = is_compiled and (imports_torch or bool(_REQUIRES_TORCH.search(declared)))
            return Installed(name, metadata.Distribution.at(info).version, info, origin, is_compiled, needs_torch)
    return Installed(name, "", link, origin)
