"""What to install into a venv: from a requirements file or from another venv, without what belongs to torch."""

import json
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from hpctorch import data
from hpctorch.envs import prefixes
from hpctorch.errors import UsageError
from hpctorch.plan.packages import project_of
from hpctorch.system import elf
from hpctorch.system.files import text_of


@dataclass
class Requirements:
    built: Collection[str]  # the build's own packages
    wanted: list[str] = field(default_factory=list)  # lines for pip
    constraints: list[str] = field(default_factory=list)
    exact: list[str] = field(default_factory=list)  # all of another venv, whose versions may conflict
    to_compile: list[str] = field(default_factory=list)  # again, against the new torch
    left_out: list[str] = field(default_factory=list)

    def _add(self, line: str, name: str, target: list[str]) -> None:
        if name in self.built or any(fnmatchcase(name, each) for each in data.packages().tied_to_torch):
            self.left_out.append(line.partition(" --hash")[0].strip())
        else:
            target.append(line)

    def add_file(self, path: Path, *, is_constraints: bool = False, parents: Collection[Path] = ()) -> None:
        if not path.is_file() or path.resolve() in parents:
            raise UsageError(f"{path} includes itself" if path.is_file() else f"there is no file {path}")
        for line in _lines(path):
            option = re.fullmatch(r"(-[rcf]|--(?:requirement|constraint|find-links))[ =]*(.+)", line)
            if option and "://" not in option[2]:  # such a path starts from the file's folder
                kind, named = option[1].lstrip("-")[0], path.parent / Path(option[2].strip("\"'")).expanduser()
                if kind == "f":
                    self.wanted.append(f"--find-links {named.absolute().as_uri()}" if named.exists() else line)
                else:
                    self.add_file(
                        named, is_constraints=is_constraints or kind == "c", parents=[*parents, path.resolve()]
                    )
            else:
                named_in_url = re.search(r"#egg=([\w.-]+)", line) or re.match(r"\S*/([\w.]+)-[^/\s]+\.whl", line)
                self._add(
                    line,
                    project_of(named_in_url[1] if named_in_url else line),
                    self.constraints if is_constraints else self.wanted,
                )

    def add_venv(self, venv: Path) -> None:
        if not (venv / "pyvenv.cfg").is_file():
            raise UsageError(f"{venv} is not a venv")
        for info in prefixes.distributions(venv, without=("pip",)):
            origin = json.loads(text_of(info / "direct_url.json") or "{}")
            line = f"-e {origin['url']}" if origin.get("dir_info", {}).get("editable") else prefixes.requirement(info)
            # An index's wheels are tagged manylinux. One that is tagged linux was compiled here.
            is_compiled = re.search(r"^Tag: .*-linux_", text_of(info / "WHEEL"), re.MULTILINE)
            needs_torch = re.search(r"^Requires-Dist: torch\b(?![-_])", text_of(info / "METADATA"), re.MULTILINE)
            links_torch = is_compiled and (needs_torch or _links_torch(info, venv))
            self._add(line, prefixes.name_of(info), self.to_compile if links_torch else self.exact)


def _links_torch(info: Path, venv: Path) -> bool:
    libraries = (venv / name for name in prefixes.files_of(info, venv) if name.endswith(".so"))
    return any(
        name.startswith(("libtorch", "libc10")) for each in filter(elf.is_elf, libraries) for name in elf.needed(each)
    )


def _lines(path: Path) -> Iterator[str]:
    content = path.read_bytes()
    text = content.decode(json.detect_encoding(content), errors="replace")  # PowerShell's `pip freeze >` is UTF-16
    for line in re.sub(r"\\\r?\n", " ", text).splitlines():
        if line := re.sub(r"(^|\s)#.*", "", line).strip():
            yield line
