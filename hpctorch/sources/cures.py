"""Applies the fixes of data/cures.yaml to a source tree."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path

from hpctorch import data
from hpctorch.system import files

_MARK = "// hpctorch has applied its cure {}.\n"


def find_needed_fixes(tree: Path) -> Iterator[str]:
    """Yield the names of the fixes that a source tree needs, or has already been given."""
    for fix in data.cures():
        text = files.read_text_or_empty(tree / fix.file)
        has_fault = all(old in text for old in fix.replace)
        is_applied = _MARK.format(fix.name) in text
        is_fixed_upstream = fix.unless and re.search(fix.unless, files.read_text_or_empty(tree / fix.witness))
        if (has_fault or is_applied) and not is_fixed_upstream:
            yield fix.name


def apply(tree: Path, names: Collection[str]) -> None:
    """Apply the named fixes, unless the tree has them already."""
    for fix in data.cures():
        text = files.read_text_or_empty(tree / fix.file)
        mark = _MARK.format(fix.name)
        if fix.name not in names or mark in text:
            continue
        for old, new in fix.replace.items():
            text = text.replace(old, new)
        files.write_text(tree / fix.file, text + mark, keep_mode=True)
