"""Where the dynamic loader looks for a binary's libraries: ldd to ask, and patchelf to change it."""

import re
from collections.abc import Callable, Iterable
from pathlib import Path

from hpctorch.system import elf
from hpctorch.system.executor import Executor


def resolved(executor: Executor, binary: Path) -> dict[str, str]:
    """The file that each library name leads to in this executor's environment."""
    return dict(re.findall(r"^\s*(\S+) => (/.*) \(0x", executor.capture("ldd", binary).out, re.MULTILINE))


def edit_rpath(
    executor: Executor, patchelf: Path, binary: Path, edit: Callable[[list[str]], Iterable[str]], *options: str
) -> list[str]:
    """`edit` turns the RPATH's or RUNPATH's entries into the new ones. Returns the old ones."""
    old = elf.search_path(binary)
    if old is not None and ((new := list(dict.fromkeys(edit(old)))) != old or options):
        executor.run([patchelf, *options, *(["--set-rpath", ":".join(new)] if new else ["--remove-rpath"]), binary])
    return old or []
