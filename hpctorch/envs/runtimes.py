"""The C++ and OpenMP runtimes of a conda environment, against those of the site's compiler.

Python's RPATH makes the environment's copy win, whatever LD_LIBRARY_PATH says. A repair adds a file and repoints a
link, so that conda's own files keep their hashes.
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
    missing: str  # a symbol version that the compiler's code may need
    good: Path


def _of_compiler(executor: Executor, compiler: str, name: str) -> Path | None:
    if condition := data.checks().runtimes[name].only_if_linked:
        flag, library = condition
        link = executor.capture(compiler, "-###", flag, "-x", "c++", "/dev/null")
        if link.ok and library not in link.text:
            return None
    path = Path(executor.capture(compiler, f"-print-file-name={name}").out.strip())
    return path.resolve() if path.is_absolute() and path.exists() else None


def _lacks(present: Path, needed: Path, name: str) -> str:
    has, needs = elf.defined_versions(present), elf.defined_versions(needed)
    for family in data.checks().runtimes[name].families:
        if elf.newest(has, family) < (newest := elf.newest(needs, family)):
            return f"{family}_{'.'.join(map(str, newest))}"
    return ""


def shortfall(executor: Executor, compiler: str, prefix: Path, name: str) -> Shortfall | None:
    present, needed = prefix / "lib" / name, _of_compiler(executor, compiler, name)
    if not (needed and present.exists() and (missing := _lacks(present, needed, name))):
        return None
    # conda may have a good one that the link passes over, and its packages were built against that.
    own = [
        path for path in sorted(present.parent.glob(f"{name}.*")) if elf.is_elf(path) and not _lacks(path, needed, name)
    ]
    return Shortfall(missing, own[-1] if own else needed)


def repair(executor: Executor, compiler: str, prefix: Path, only: str = "") -> list[str]:
    """Says what it did."""
    done = []
    for name, row in data.checks().runtimes.items():
        if name.startswith(only) and (found := shortfall(executor, compiler, prefix, name)):
            good, was = found.good, (prefix / "lib" / name).resolve().name
            if good.parent != prefix / "lib":
                good = prefix / "lib" / f"hpctorch-{good.name}"
                with files.replacing(good) as fresh:
                    shutil.copy(found.good, fresh)
            for link in (name, *row.also):
                files.replace_symlink(prefix / "lib" / link, good.name)
            done.append(
                f"repaired the environment's {name}: {was} lacks {found.missing}, so {found.good} takes its place"
            )
    return done
