"""use and venv."""

from __future__ import annotations

import argparse
import os
from pathlib import Path
from typing import Any

from hpctorch.cli import options
from hpctorch.steps import manage, venv
from hpctorch.steps.history import choose_build, choose_workspace


def register(commands: Any) -> None:
    parser = options.add_command(commands, "use", handle_use)
    parser.add_argument("id", metavar="ID", help="as `hpctorch status` lists it")
    options.add_workspace_choice(parser)

    parser = options.add_command(commands, "venv", handle_venv)
    parser.add_argument("folder", metavar="DIR")
    options.add_workspace_choice(parser)
    parser.add_argument("--build", metavar="ID", help="default: the one that is loaded, else the current one")


def handle_use(arguments: argparse.Namespace) -> None:
    """Make an earlier build the current one, and the default module."""
    print(manage.use(choose_workspace(arguments.site, arguments.workspace, may_guess=False), arguments.id))


def handle_venv(arguments: argparse.Namespace) -> None:
    """Make an environment of your own on top of a build."""
    build = choose_build(arguments.site, arguments.workspace, arguments.build)
    print(venv.create(build, Path(os.path.abspath(os.path.expanduser(arguments.folder)))))
