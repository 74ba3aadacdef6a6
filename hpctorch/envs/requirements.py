"""Collects what to install into a venv, from requirements files or from another venv, without what belongs to torch."""

import json
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from hpctorch import data
from hpctorch.envs import prefixes
from hpctorch.errors import UsageError
from hpctorch.plan.packages import parse_pip_name
from hpctorch.system import elf
from hpctorch.system.files import read_text_or_empty

_PATH_OPTION = re.compile(r"(-[rcf]|--(?:requirement|constraint|find-links))[ =]*(.+)")


@dataclass
class Requirements:
    """Lines for pip, sorted by how each is to be installed."""

    built: Collection[str]  # the names of the packages that the build provides
    wanted: list[str] = field(default_factory=list)
    constraints: list[str] = field(default_factory=list)
    exact: list[str] = field(default_factory=list)  # everything in another venv, whose versions may conflict
    to_compile: list[str] = field(default_factory=list)  # to be compiled again, against the new torch
    left_out: list[str] = field(default_factory=list)

    def _add(self, line: str, name: str, target: list[str]) -> None:
        """Append a line to `target`, or to `left_out` if its package belongs to the build or is tied to torch."""
        if name in self.built or any(fnmatchcase(name, pattern) for pattern in data.packages().tied_to_torch):
            self.left_out.append(line.partition(" --hash")[0].strip())
        else:
            target.append(line)

    def add_file(self, path: Path, *, is_constraints: bool = False, parents: Collection[Path] = ()) -> None:
        """Add a requirements file and the files that it includes. `parents` are the files that led to `path`."""
        if not path.is_file():
            raise UsageError(f"there is no file {path}")
        if path.resolve() in parents:
            raise UsageError(f"{path} includes itself")
        target = self.constraints if is_constraints else self.wanted
        for line in _read_lines(path):
            option = _PATH_OPTION.fullmatch(line)
            if not option or "://" in option[2]:
                self._add(line, _find_project_name(line), target)
                continue
            letter = option[1].lstrip("-")[0]
            # A relative path starts from the file's folder.
            argument = path.parent / Path(option[2].strip("\"'")).expanduser()
            if letter != "f":
                has_constraints = is_constraints or letter == "c"
                self.add_file(argument, is_constraints=has_constraints, parents=[*parents, path.resolve()])
            elif argument.exists():
                self.wanted.append(f"--find-links {argument.absolute().as_uri()}")
            else:
                self.wanted.append(line)

    def add_venv(self, venv: Path) -> None:
        """Add every package that is installed in another venv."""
        if not (venv / "pyvenv.cfg").is_file():
            raise UsageError(f"{venv} is not a venv")
        for info in prefixes.list_distributions(venv, without=("pip",)):
            origin = json.loads(read_text_or_empty(info / "direct_url.json") or "{}")
            is_editable = origin.get("dir_info", {}).get("editable")
            line = f"-e {origin['url']}" if is_editable else prefixes.read_requirement(info)
            if _is_compiled_against_torch(info, venv):
                self._add(line, prefixes.parse_name(info), self.to_compile)
            else:
                self._add(line, prefixes.parse_name(info), self.exact)


def _find_project_name(line: str) -> str:
    """Find the project that a line names, which may be in a URL's #egg= or in a wheel's file name."""
    name_in_url = re.search(r"#egg=([\w.-]+)", line) or re.match(r"\S*/([\w.]+)-[^/\s]+\.whl", line)
    if name_in_url:
        return parse_pip_name(name_in_url[1])
    return parse_pip_name(line)


def _is_compiled_against_torch(info: Path, venv: Path) -> bool:
    # An index's wheels are tagged manylinux. A wheel that is tagged linux was compiled here.
    if not re.search(r"^Tag: .*-linux_", read_text_or_empty(info / "WHEEL"), re.MULTILINE):
        return False
    if re.search(r"^Requires-Dist: torch\b(?![-_])", read_text_or_empty(info / "METADATA"), re.MULTILINE):
        return True
    for name in prefixes.list_record_files(info, venv):
        if not name.endswith(".so") or not elf.is_elf(venv / name):
            continue
        if any(library.startswith(("libtorch", "libc10")) for library in elf.read_needed_libraries(venv / name)):
            return True
    return False


def _read_lines(path: Path) -> Iterator[str]:
    """Yield the lines of a requirements file, with continued lines joined, and without comments or blank lines."""
    content = path.read_bytes()
    text = content.decode(json.detect_encoding(content), errors="replace")  # PowerShell's `pip freeze >` is UTF-16
    text = re.sub(r"\\\r?\n", " ", text)
    for raw_line in text.splitlines():
        line = re.sub(r"(^|\s)#.*", "", raw_line).strip()
        if line:
            yield line
