"""Converters for argparse's `type=`."""

import argparse
import os
from collections.abc import Callable
from pathlib import Path


def make_number_parser(minimum: int) -> Callable[[str], int]:
    """Return a converter that accepts whole numbers from `minimum` upwards."""

    def parse_number(text: str) -> int:
        if not text.isdecimal() or int(text) < minimum:
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of {minimum} or more")
        return int(text)

    return parse_number


def require_text(text: str) -> str:
    """Refuse an empty value, which is usually a script's unset variable and must not mean the default."""
    if not text.strip():
        raise argparse.ArgumentTypeError("it is empty")
    return text


def parse_absolute_path(text: str) -> Path:
    return Path(os.path.abspath(os.path.expanduser(require_text(text))))
