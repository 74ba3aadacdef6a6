"""Where the dynamic loader looks for a binary's libraries: ldd to ask, and patchelf to change it."""

import re
from collections.abc import Callable, Iterable
from pathlib import Path

from hpctorch.system import elf
from hpctorch.system.executor import Executor


def resolve_libraries(executor: Executor, binary: Path) -> dict[str, str]:
    """Map the name of each library that a binary loads to the file that ldd finds in the executor's environment."""
    listing = executor.capture("ldd", binary).out
    return dict(re.findall(r"^\s*(\S+) => (/.*) \(0x", listing, re.MULTILINE))


def edit_rpath(
    executor: Executor, patchelf: Path, binary: Path, edit: Callable[[list[str]], Iterable[str]], *options: str
) -> list[str]:
    """Replace the entries of a binary's RPATH or RUNPATH with what `edit` makes of them. Return the old entries.

    With `options`, patchelf runs even if the entries stay the same. A binary that loads no libraries is left alone.
    """
    old_entries = elf.read_rpath(binary)
    if old_entries is None:
        return []
    new_entries = list(dict.fromkeys(edit(old_entries)))
    if new_entries == old_entries and not options:
        return old_entries
    if new_entries:
        executor.run([patchelf, *options, "--set-rpath", ":".join(new_entries), binary])
    else:
        executor.run([patchelf, *options, "--remove-rpath", binary])
    return old_entries
