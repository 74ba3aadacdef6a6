"""Applies data/cures.yaml to a source tree."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path

from hpctorch import data
from hpctorch.system import files

_MARK = "// hpctorch has applied its cure {}.\n"


def needed(tree: Path) -> Iterator[str]:
    """Yield the names of the cures that a source tree needs, or has already been given."""
    for cure in data.cures():
        text = files.text_of(tree / cure.file)
        has_fault = all(old in text for old in cure.replace) or _MARK.format(cure.name) in text
        has_own_cure = cure.unless and re.search(cure.unless, files.text_of(tree / cure.witness))
        if has_fault and not has_own_cure:
            yield cure.name


def apply(tree: Path, names: Collection[str]) -> None:
    """Apply the named cures, unless the tree has them already."""
    for cure in data.cures():
        text = files.text_of(tree / cure.file)
        if cure.name not in names or _MARK.format(cure.name) in text:
            continue
        for old, new in cure.replace.items():
            text = text.replace(old, new)
        files.write_text(tree / cure.file, text + _MARK.format(cure.name), keep_mode=True)
