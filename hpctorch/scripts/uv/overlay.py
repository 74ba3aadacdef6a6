"""Stops `uv run --with` from installing a second torch, in an environment that stands in front of the project's."""

from __future__ import annotations

import os
import re

from .command_line import CommandLine
from .environment import remove_pins
from .program import Uv, fail

# `--with a,b` names two packages, but `a[x,y]` and `a>1,<3` each name one.
_SEPARATOR = re.compile(r",\s*(?=\w)(?![^\[]*\])")


def list_requirements(line: CommandLine) -> list[str]:
    """List what the --with options ask for, as arguments of `uv pip install`."""
    requirements = []
    for option in line.options:
        name, _, value = option.partition("=")
        if name == "--with":
            requirements += _SEPARATOR.split(value)
        elif name == "--with-editable":
            requirements += [f"--editable={path}" for path in _SEPARATOR.split(value)]
        elif name == "--with-requirements":
            requirements.append(f"--requirements={value}")
    return requirements


def refuse_second_torch(uv: Uv, line: CommandLine) -> None:
    """Stop if the --with packages need torch. uv would install it again with them, and has no option against that."""
    requirements = list_requirements(line)
    if not requirements:
        return
    options = uv.select_options("pip install", line.drop("--quiet", "--extra", "--all-extras", "--group").options)
    plan = ["pip", "install", "--dry-run", *options, *requirements]
    # uv makes no such environment if the project's has all the packages.
    if "Would make no changes" in uv.ask(*plan).stderr:
        return
    env = dict(os.environ)
    remove_pins(env)
    if re.search(r"^ \+ torch[= ]", uv.ask(*plan, "--reinstall", env=env).stderr, re.MULTILINE):
        fail(
            "with these packages, `uv run --with` would install a second torch, which has no MPI backend. "
            "Add them to the project instead, with `uv add` or `uv add --dev`."
        )
