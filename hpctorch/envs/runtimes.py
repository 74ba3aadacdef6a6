"""Compares the C++ and OpenMP runtimes of a conda environment with those of the site's compiler, and repairs them.

Python's RPATH makes the environment's copy win, whatever LD_LIBRARY_PATH says. A repair adds a file and repoints a
link, so that conda's files keep their hashes.
"""

from __future__ import annotations

import shutil
from dataclasses import dataclass
from pathlib import Path

from hpctorch import data
from hpctorch.system import elf, files
from hpctorch.system.executor import Executor


@dataclass(frozen=True)
class Shortfall:
    """What an environment's runtime library lacks, and which library could replace it."""

    missing: str  # a symbol version that the compiler's code may need
    good: Path  # a library that has that version


def _find_compiler_runtime(executor: Executor, compiler: str, name: str) -> Path | None:
    """Find the compiler's copy of a runtime library. Return None if the compiler has none, or does not link it."""
    condition = data.checks().runtimes[name].only_if_linked
    if condition:
        flag, library = condition
        link = executor.capture(compiler, "-###", flag, "-x", "c++", "/dev/null")
        if link.ok and library not in link.text:
            return None
    path = Path(executor.capture(compiler, f"-print-file-name={name}").out.strip())
    if path.is_absolute() and path.exists():
        return path.resolve()
    return None


def _find_missing_version(library: Path, compiler_runtime: Path, name: str) -> str | None:
    """Return the newest symbol version of the compiler's runtime, if `library` has only older ones."""
    present = elf.read_defined_versions(library)
    needed = elf.read_defined_versions(compiler_runtime)
    for family in data.checks().runtimes[name].families:
        newest_needed = elf.find_newest_version(needed, family)
        if elf.find_newest_version(present, family) < newest_needed:
            number = ".".join(str(part) for part in newest_needed)
            return f"{family}_{number}"
    return None


def find_shortfall(executor: Executor, compiler: str, prefix: Path, name: str) -> Shortfall | None:
    """Find what the environment's runtime library `name` lacks. Return None if the library is new enough."""
    library = prefix / "lib" / name
    compiler_runtime = _find_compiler_runtime(executor, compiler, name)
    if not compiler_runtime or not library.exists():
        return None
    missing = _find_missing_version(library, compiler_runtime, name)
    if not missing:
        return None
    # conda may have a good library that the link passes over. Prefer that, since conda's packages were built with it.
    replacement = compiler_runtime
    for path in sorted(library.parent.glob(f"{name}.*")):
        if elf.is_elf(path) and not _find_missing_version(path, compiler_runtime, name):
            replacement = path
    return Shortfall(missing, replacement)


def repair(executor: Executor, compiler: str, prefix: Path, only: str = "") -> list[str]:
    """Replace each runtime library that is too old and whose name starts with `only`. Return a message for each."""
    lib = prefix / "lib"
    messages = []
    for name, runtime in data.checks().runtimes.items():
        if not name.startswith(only):
            continue
        found = find_shortfall(executor, compiler, prefix, name)
        if not found:
            continue
        old_name = (lib / name).resolve().name
        replacement = found.good
        if replacement.parent != lib:
            replacement = lib / f"hpctorch-{found.good.name}"
            with files.replacing(replacement) as fresh:
                shutil.copy(found.good, fresh)
        for link in (name, *runtime.also):
            files.replace_symlink(lib / link, replacement.name)
        messages.append(
            f"repaired the environment's {name}: {old_name} lacks {found.missing}, so {found.good} takes its place"
        )
    return messages
