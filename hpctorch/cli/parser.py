"""Every command, with its options and help texts. This module must import nothing heavy."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

from hpctorch import __version__
from hpctorch.cli import handlers
from hpctorch.cli.argument_types import make_number_parser, parse_absolute_path, require_text
from hpctorch.plan import stages

# Completion offers the names of sites for every argument that has this metavar.
SITE_METAVAR = "NAME|FILE"
# The module that knows these networks is slow to import. A test keeps the two lists equal.
FABRIC_CHOICES = ("efa", "slingshot", "infiniband")

Handler = Callable[[argparse.Namespace], Any]


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="hpctorch", description="Build PyTorch with the site's MPI and NCCL.")
    parser.add_argument("--version", action="version", version=f"hpctorch {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    _add_build(commands)
    _add_sbatch(commands)
    _add_status(commands)
    _add_logs(commands)
    _add_cancel(commands)
    _add_clean(commands)
    _add_use(commands)
    _add_venv(commands)
    _add_record(commands)
    _add_repeat(commands)
    _add_verify(commands)
    _add_check(commands)
    _add_explain(commands)
    _add_doctor(commands)
    _add_pack(commands)
    _add_site(commands)
    _add_completion(commands)
    return parser


def _add_command(commands: Any, name: str, handler: Handler, summary: str) -> argparse.ArgumentParser:
    parser: argparse.ArgumentParser = commands.add_parser(name, help=summary, description=summary)
    parser.set_defaults(handle=handler)
    return parser


def _add_json_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def _add_profile_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that choose a profile and change its keys."""
    parser.add_argument(
        "--site", metavar=SITE_METAVAR, type=require_text, help="the profile; default: the one for this machine"
    )
    parser.add_argument("--torch", metavar="VERSION", help="build this release, with the torchvision that goes with it")
    parser.add_argument(
        "--prebuilt", action="store_true", help="use the official wheel, and compile only its MPI backend"
    )
    parser.add_argument(
        "--set",
        metavar="KEY=VALUE",
        action="append",
        default=[],
        help="change a profile key; KEY+=VALUE appends to a list",
    )
    parser.add_argument("--workspace", metavar="DIR", type=require_text, help="where to build")
    parser.add_argument("--nodes", metavar="N", type=make_number_parser(1), help="ask Slurm for N nodes")


def _add_workspace_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that choose an existing workspace."""
    parser.add_argument("--site", metavar=SITE_METAVAR, type=require_text, help="this site's workspace")
    parser.add_argument("--workspace", metavar="DIR", type=require_text, help="this workspace")


def _add_build(commands: Any) -> None:
    summary = "Build and verify PyTorch, as a Slurm job if the profile has a slurm section."
    parser = _add_command(commands, "build", handlers.run_build, summary)
    _add_profile_options(parser)
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--here", action="store_true", help="build on this host, without a job")
    where.add_argument("--detach", action="store_true", help="submit the job and return")
    parser.add_argument("--dry-run", action="store_true", help="show the plan and do nothing; works on any machine")
    parser.add_argument(
        "--until",
        metavar="STEP",
        choices=stages.STAGES,
        default=stages.LAST,
        help=f"stop after: {', '.join(stages.STAGES)}",
    )
    parser.add_argument("--update", action="store_true", help="fetch branches again and update the conda packages")
    parser.add_argument("--keep-current", action="store_true", help="make the build, but leave `current` where it is")
    parser.add_argument("--from-manifest", metavar="FILE", type=Path, help="make that build again, in place of --site")
    # hpctorch starts itself with these, in a Slurm job and in a container.
    parser.add_argument("--job", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--inside", type=Path, help=argparse.SUPPRESS)


def _add_sbatch(commands: Any) -> None:
    summary = "Print a batch script that runs the build, or with --run a training job."
    parser = _add_command(commands, "sbatch", handlers.run_sbatch, summary)
    _add_profile_options(parser)
    kind = parser.add_mutually_exclusive_group()
    kind.add_argument("--portable", action="store_true", help="leave out your paths and inputs, for a shared script")
    kind.add_argument(
        "--run", metavar="COMMAND", type=require_text, help="a job that runs this on each GPU, in place of a build"
    )
    target = parser.add_mutually_exclusive_group()
    target.add_argument(
        "--build", metavar="ID", type=require_text, help="with --run; default: the active or the current one"
    )
    target.add_argument(
        "--venv", metavar="DIR", type=require_text, help="with --run: this venv; default: the active one"
    )
    parser.add_argument(
        "--ranks-by",
        choices=["slurm", "command"],
        help="with --run: who starts the ranks; default: the command if it begins with torchrun or the like",
    )
    parser.add_argument(
        "--rounds",
        metavar="N",
        type=make_number_parser(1),
        help="with --run: continue after the time limit, in at most N jobs",
    )


def _add_status(commands: Any) -> None:
    summary = "Show what a workspace holds, and how its last build is doing."
    parser = _add_command(commands, "status", handlers.run_status, summary)
    _add_json_option(parser)
    _add_workspace_options(parser)


def _add_logs(commands: Any) -> None:
    parser = _add_command(commands, "logs", handlers.run_logs, "Print the full log of the last build.")
    _add_workspace_options(parser)
    parser.add_argument("-f", "--follow", action="store_true", help="keep printing until the build ends")
    parser.add_argument("--path", action="store_true", help="print only where the log is")


def _add_cancel(commands: Any) -> None:
    summary = "Stop a workspace's build. What it has compiled is kept."
    parser = _add_command(commands, "cancel", handlers.run_cancel, summary)
    _add_workspace_options(parser)


def _add_clean(commands: Any) -> None:
    summary = "Remove build trees and temporary files, but no verified build."
    parser = _add_command(commands, "clean", handlers.run_clean, summary)
    _add_workspace_options(parser)
    scope = parser.add_mutually_exclusive_group()
    scope.add_argument("--build", metavar="ID", type=require_text, help="remove this build, and nothing else")
    scope.add_argument("--all", action="store_true", help="also remove the sources, tools and caches")
    scope.add_argument(
        "--store",
        metavar="DAYS",
        type=make_number_parser(0),
        nargs="?",
        const=30,
        help="remove the stored wheels that were not used for 30 days, or DAYS, and nothing else",
    )
    parser.add_argument("--force", action="store_true", help="with --build: even if the build is in use")


def _add_use(commands: Any) -> None:
    summary = "Make an earlier build the current one, and the default module."
    parser = _add_command(commands, "use", handlers.run_use, summary)
    parser.add_argument(
        "id", metavar="ID", type=require_text, help="as `hpctorch status` lists it, or its first characters"
    )
    _add_workspace_options(parser)


def _add_venv(commands: Any) -> None:
    parser = _add_command(commands, "venv", handlers.run_venv, "Make an environment of your own on top of a build.")
    parser.add_argument("folder", metavar="DIR", type=parse_absolute_path)
    parser.add_argument(
        "-r",
        "--requirement",
        metavar="FILE",
        type=parse_absolute_path,
        action="append",
        default=[],
        help="install this file's packages, but not its torch",
    )
    parser.add_argument(
        "--from", dest="earlier", metavar="VENV", type=parse_absolute_path, help="install the packages of that venv"
    )
    parser.add_argument("--kernel", action="store_true", help="add a Jupyter kernel for it")
    _add_workspace_options(parser)
    parser.add_argument("--build", metavar="ID", type=require_text, help="default: the loaded or the current build")


def _add_record(commands: Any) -> None:
    summary = "Write down a venv and its build, in a folder that you can commit."
    parser = _add_command(commands, "record", handlers.run_record, summary)
    parser.add_argument(
        "venv", metavar="VENV", nargs="?", type=parse_absolute_path, help="default: the active one, or ./.venv"
    )
    parser.add_argument(
        "--out", metavar="DIR", type=parse_absolute_path, default="hpctorch-record", help="default: ./hpctorch-record"
    )


def _add_repeat(commands: Any) -> None:
    parser = _add_command(commands, "repeat", handlers.run_repeat, "Make a venv and its build again from their record.")
    parser.add_argument("record", metavar="RECORD", type=parse_absolute_path, help="the folder that `record` wrote")
    parser.add_argument("venv", metavar="VENV", type=parse_absolute_path, help="the venv to make")
    parser.add_argument(
        "--site", metavar=SITE_METAVAR, type=require_text, help="the profile with your paths and your Slurm request"
    )
    parser.add_argument("--set", metavar="KEY=VALUE", action="append", default=[], help="change a profile key")
    parser.add_argument("--workspace", metavar="DIR", type=parse_absolute_path, help="where to build")
    parser.add_argument("--here", action="store_true", help="build on this host, without a job")
    parser.add_argument("--update", action="store_true", help="build with today's modules where the record's are gone")


def _add_verify(commands: Any) -> None:
    parser = _add_command(commands, "verify", handlers.run_verify, "Run a build's checks again, on this node.")
    _add_json_option(parser)
    _add_workspace_options(parser)
    parser.add_argument("--build", metavar="ID", type=require_text, help="default: the loaded or the current build")


def _add_check(commands: Any) -> None:
    summary = "Say in seconds whether a build will work. Fetches the sources and makes the environment first."
    parser = _add_command(commands, "check", handlers.run_check, summary)
    _add_json_option(parser)
    _add_profile_options(parser)
    parser.add_argument("--here", action="store_true", help="as if the build were to run on this host")
    parser.add_argument("--update", action="store_true", help="fetch branches again and update the conda packages")


def _add_explain(commands: Any) -> None:
    parser = _add_command(commands, "explain", handlers.run_explain, "Say why a build, a job or an import failed.")
    _add_json_option(parser)
    parser.add_argument("log", metavar="LOG|-", help="the output of any PyTorch build, job or import")


def _add_doctor(commands: Any) -> None:
    summary = "Show what a torch really loads, and which variables its network needs."
    parser = _add_command(commands, "doctor", handlers.run_doctor, summary)
    _add_json_option(parser)
    parser.add_argument("--python", metavar="PATH", default="python", help="default: the one on PATH")
    parser.add_argument("--container", metavar="IMAGE", help="look inside this Apptainer image")
    parser.add_argument("--export", action="store_true", help="print only shell lines, for eval in a job script")
    parser.add_argument("--nodes", metavar="N", type=make_number_parser(1), help="compare N nodes of an allocation")
    parser.add_argument("--bandwidth", action="store_true", help="with --nodes: time all-reduce across them")
    parser.add_argument("--fabric", choices=FABRIC_CHOICES, help="advise as if this node had that network")
    parser.add_argument("--timeout", metavar="SECONDS", type=float, help="for `import torch`")


def _add_pack(commands: Any) -> None:
    parser = _add_command(
        commands, "pack", handlers.run_pack, "Turn a build's wheels into ones that install elsewhere."
    )
    _add_json_option(parser)
    _add_workspace_options(parser)
    parser.add_argument("--build", metavar="ID", type=require_text, help="default: the current one")
    parser.add_argument("--out", metavar="DIR", type=Path, default=Path("wheelhouse"), help="default: ./wheelhouse")
    parser.add_argument(
        "--bundle", metavar="PATTERN", action="append", default=[], help="bundle a library that would be left out"
    )
    parser.add_argument("--exclude", metavar="PATTERN", action="append", default=[], help="leave a library out")
    parser.add_argument("--patchelf", metavar="PATH", default="", help="default: the workspace's own")
    parser.add_argument("--force", action="store_true", help="replace another build's wheels of the same name")
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)


def _add_site(commands: Any) -> None:
    site = commands.add_parser("site", help="List, show, validate and write profiles.")
    actions = site.add_subparsers(metavar="ACTION", required=True)

    parser = _add_command(actions, "list", handlers.run_site_list, "List the profiles that --site finds by name.")
    _add_json_option(parser)

    summary = "Print a profile with `extends`, --set and its inputs applied, and its secrets hidden."
    parser = _add_command(actions, "show", handlers.run_site_show, summary)
    _add_json_option(parser)
    parser.add_argument("name", metavar=SITE_METAVAR, nargs="?")
    _add_profile_options(parser)

    summary = "Check a profile's keys and values. With --load, also try it on this cluster."
    parser = _add_command(actions, "validate", handlers.run_site_validate, summary)
    _add_json_option(parser)
    parser.add_argument("name", metavar=SITE_METAVAR, nargs="?")
    _add_profile_options(parser)
    parser.add_argument("--load", action="store_true", help="also load the modules, and ask Slurm about the request")

    summary = "Write a profile from the modules, compilers, GPUs and Slurm of this shell."
    parser = _add_command(actions, "new", handlers.run_site_new, summary)
    parser.add_argument("name", metavar="NAME")


def _add_completion(commands: Any) -> None:
    parser = _add_command(commands, "completion", handlers.run_completion, "Print the shell code for tab completion.")
    parser.add_argument("shell", choices=("bash", "zsh", "fish"))
