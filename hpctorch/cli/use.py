"""use, venv and verify."""

import argparse
import os
from pathlib import Path
from typing import Any

from hpctorch.cli import options
from hpctorch.cli.diagnose import print_findings
from hpctorch.commands import venv
from hpctorch.commands.use import use
from hpctorch.commands.verify import verify
from hpctorch.finding import faults
from hpctorch.workspace import venvs
from hpctorch.workspace.history import choose_build, choose_workspace
from hpctorch.workspace.standing import NO_GPU_YET


def register(commands: Any) -> None:
    parser = options.add_command(commands, "use", handle_use)
    parser.add_argument(
        "id", metavar="ID", type=options.name, help="as `hpctorch status` lists it, or its first characters"
    )
    options.add_workspace_choice(parser)

    parser = options.add_command(commands, "venv", handle_venv)
    parser.add_argument("folder", metavar="DIR")
    text = "install this file's packages, but not its torch"
    parser.add_argument("-r", "--requirement", metavar="FILE", type=_path, action="append", default=[], help=text)
    parser.add_argument("--from", dest="earlier", metavar="VENV", type=_path, help="install the packages of that venv")
    parser.add_argument("--kernel", action="store_true", help="add a Jupyter kernel for it")
    for each in (parser, options.add_command(commands, "verify", handle_verify, reports=True)):
        options.add_workspace_choice(each)
        each.add_argument("--build", metavar="ID", type=options.name, help="default: the loaded or the current build")


def _path(text: str) -> Path:
    return Path(os.path.abspath(os.path.expanduser(options.name(text))))


def handle_use(arguments: argparse.Namespace) -> None:
    """Make an earlier build the current one, and the default module."""
    print(use(choose_workspace(arguments.site, arguments.workspace, may_guess=False), arguments.id))


def handle_venv(arguments: argparse.Namespace) -> None:
    """Make an environment of your own on top of a build."""
    folder, contents = (
        _path(arguments.folder),
        venv.Contents(arguments.requirement, arguments.earlier, arguments.kernel),
    )
    is_named = arguments.site or arguments.workspace or arguments.build
    own = venvs.build_of(folder) if contents and not contents.earlier else None
    build = own if own and not is_named else choose_build(arguments.site, arguments.workspace, arguments.build)
    print((venv.extend if build == own else venv.create)(build, folder, contents))


def handle_verify(arguments: argparse.Namespace) -> int:
    """Run a build's checks again, on this node."""
    build = choose_build(arguments.site, arguments.workspace, arguments.build)
    verdict = verify(build)
    if faults(verdict.findings):
        closing = f"build {build.name} failed a check" + (f"\nlog: {verdict.log}" if verdict.log else "")
    else:
        closing = f"build {build.name} is verified" + (f", but it {NO_GPU_YET}" if verdict.awaits_gpu else "")
    print_findings(verdict.findings, arguments, f"\n{closing}")
    return 1 if faults(verdict.findings) else 0
