"""Installs the packages of requirements files or of another venv, without those that belong to a torch."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

import msgspec
from packaging.specifiers import SpecifierSet

from hpctorch import data
from hpctorch.envs import venv_pip
from hpctorch.envs.installed import Installed, list_installed
from hpctorch.scripts import pip_filter
from hpctorch.scripts.uv.lock import describe_missing_companion
from hpctorch.secrets import redact
from hpctorch.system import files


@dataclass(frozen=True)
class LeftOut:
    """A requirement that was not installed."""

    name: str
    text: str
    specifier: str = ""
    place: str = ""  # such as "line 3 of requirements.txt"
    is_constraint: bool = False


def _list_patterns(built: Mapping[str, str]) -> list[str]:
    return [*built, *data.packages().tied_to_torch]


def install_files(venv: Path, paths: Sequence[Path], built: Mapping[str, str]) -> list[LeftOut]:
    """Install requirements files. `built` has the versions of the packages that the build provides."""
    with tempfile.TemporaryDirectory() as scratch:
        options = []
        for number, path in enumerate(paths):
            if _is_stream(path):
                copy = Path(scratch, f"{number}-{path.name}")
                copy.write_bytes(path.read_bytes())
                path = copy
            options.append(f"--requirement={path}")
        report = Path(scratch, "left-out")
        patterns = ",".join(_list_patterns(built))
        venv_pip.run_python(venv, "pip", pip_filter.__file__, patterns, report, "install", *options)
        return [msgspec.json.decode(line, type=LeftOut) for line in files.read_text_or_empty(report).splitlines()]


def _is_stream(path: Path) -> bool:
    """Tell whether a path stands for a pipe or for one of this process's open files, which pip cannot open."""
    return not path.is_file() or str(path).startswith(("/dev/stdin", "/dev/fd/", "/proc/"))


def install_again(venv: Path, packages: Sequence[Installed], built: Mapping[str, str]) -> list[LeftOut]:
    """Install the packages of another venv in the same versions. Those that `venv` has already are skipped."""
    present = {package.name for package in list_installed(venv)}
    left_out = []
    wanted = []
    for package in packages:
        if any(fnmatchcase(package.name, pattern) for pattern in _list_patterns(built)):
            left_out.append(LeftOut(package.name, package.requirement))
        elif package.name not in present and not package.has_unknown_origin:
            wanted.append(package)

    # Each package that may compile gets a pip of its own, so that a failure loses nothing else.
    alone = [package for package in wanted if package.is_compiled_here or package.origin]
    venv_pip.install(venv, [package.requirement for package in wanted if package not in alone], "--no-deps")
    for package in alone:
        if package.needs_torch:
            venv_pip.compile_and_install(venv, package.requirement, needs_torch=True)
        elif package.links_mpi:
            venv_pip.compile_and_install(venv, package.requirement, f"--no-binary={package.name}", needs_torch=False)
        else:
            venv_pip.install(venv, [package.requirement], "--no-deps")
    return left_out


def describe_left_out(left_out: Sequence[LeftOut], built: Mapping[str, str]) -> list[str]:
    """Tell the user what was left out, which of it they now lack, and where the build's release is another."""
    companions = data.packages().companions
    from_the_build = []
    warnings = []
    for entry in left_out:
        if entry.name in companions and entry.name not in built:
            if not entry.is_constraint:
                warnings.append(f"warning: {describe_missing_companion(entry.name)}")
            continue
        # `uv export` gives each line a long marker.
        from_the_build.append(entry.text.partition(";")[0].strip())
        if entry.name in built and not _admits(entry.specifier, built[entry.name]):
            warnings.append(_describe_other_release(entry, built[entry.name].partition("+")[0]))
    notes = []
    if from_the_build:
        listed = ", ".join(dict.fromkeys(from_the_build))
        notes.append(f"left out, because the build has them or they belong to another torch: {listed}")
    return [redact(note) for note in dict.fromkeys([*notes, *warnings])]


def _admits(specifier: str, version: str) -> bool:
    """Tell whether a specifier allows a release, whichever variant either of them names."""
    public = ",".join(clause.partition("+")[0] for clause in specifier.split(","))
    return SpecifierSet(public).contains(version.partition("+")[0], prereleases=True)


def _describe_other_release(entry: LeftOut, release: str) -> str:
    note = (
        f"warning: {entry.place} asks for {entry.text}, but {entry.name} {release} of this cluster's build runs here.\n"
        f"To use the same release on every machine, change that line to: {entry.name}=={release}"
    )
    if entry.name == "torch" and entry.specifier.startswith("==") and "*" not in entry.specifier:
        wanted = entry.specifier.lstrip("=").partition("+")[0]
        note += f"\nOr build the file's release with: hpctorch build --torch {wanted}"
    return note
