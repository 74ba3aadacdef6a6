"""build and sbatch."""

import argparse
import os
import shlex
import sys
from pathlib import Path
from typing import Any

from hpctorch.cli import display, options
from hpctorch.commands import dry_run, sbatch, training
from hpctorch.commands.build import StoppedFollowing, build, run_job
from hpctorch.errors import UsageError
from hpctorch.jobs.container import run_inside
from hpctorch.jobs.loop import STAGES
from hpctorch.secrets import redact
from hpctorch.site.detect import this_site
from hpctorch.workspace import from_manifest, history
from hpctorch.workspace.request import Pinned, Request


def register(commands: Any) -> None:
    parser = options.add_command(commands, "build", handle_build)
    options.add_profile(parser)
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--here", action="store_true", help="build on this host, without a job")
    where.add_argument("--detach", action="store_true", help="submit the job and return")
    parser.add_argument("--dry-run", action="store_true", help="show the plan and do nothing; works on any machine")
    steps = ", ".join(STAGES)
    parser.add_argument("--until", metavar="STEP", choices=STAGES, default="verify", help=f"stop after: {steps}")
    parser.add_argument("--update", action="store_true", help="fetch branches again and update the conda packages")
    parser.add_argument("--keep-current", action="store_true", help="make the build, but leave `current` where it is")
    parser.add_argument("--from-manifest", metavar="FILE", type=Path, help="make that build again, in place of --site")
    parser.add_argument("--job", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--inside", type=Path, help=argparse.SUPPRESS)

    parser = options.add_command(commands, "sbatch", handle_sbatch)
    options.add_profile(parser)
    kind = parser.add_mutually_exclusive_group()
    kind.add_argument("--portable", action="store_true", help="leave out your paths and inputs, for a shared script")
    kind.add_argument(
        "--run", metavar="COMMAND", type=options.name, help="a job that runs this on each GPU, in place of a build"
    )
    on = parser.add_mutually_exclusive_group()
    on.add_argument(
        "--build", metavar="ID", type=options.name, help="with --run; default: the active or the current one"
    )
    on.add_argument("--venv", metavar="DIR", type=options.name, help="with --run: this venv; default: the active one")


def request_of(arguments: argparse.Namespace, until: str) -> Request:
    update, path = getattr(arguments, "update", False), getattr(arguments, "from_manifest", None)
    if path and (arguments.site or arguments.torch or arguments.prebuilt):
        raise UsageError("--from-manifest takes the place of --site, --torch and --prebuilt")
    if path:
        recorded = from_manifest.read(path)
        profile = from_manifest.profile_of(recorded, path, options.settings_of(arguments))
    else:
        profile = options.profile_of(arguments)
    command = redact(shlex.join(["hpctorch", "build", *options.profile_words(arguments, with_secrets=False)]))
    same_as = from_manifest.pinned(recorded) if path and not update else Pinned()
    return Request(
        profile, until, update, command, same_as=same_as, keep_current=getattr(arguments, "keep_current", False)
    )


def handle_build(arguments: argparse.Namespace) -> int:
    """Build and verify PyTorch, as a Slurm job if the profile has a slurm section."""
    if arguments.inside:
        run_inside(arguments.inside, lambda event: print(event, flush=True))
        return 0
    if arguments.dry_run:
        print(dry_run.describe(request_of(arguments, arguments.until), here=arguments.here))
        return 0
    try:
        with display.opened() as shown:
            if arguments.job:
                result = run_job(arguments.job, shown)
            else:
                request = request_of(arguments, arguments.until)
                history.remember(request.profile)
                result = build(request, shown, here=arguments.here, detach=arguments.detach)
    except StoppedFollowing as job:
        print(f"job {job} is still running; repeat the command to follow it, or use `hpctorch cancel`", file=sys.stderr)
        return 130
    print(result)
    return 0


def handle_sbatch(arguments: argparse.Namespace) -> None:
    """Print a batch script that runs the build, or with --run a training job."""
    if arguments.run and not arguments.site and os.environ.get("HPCTORCH_BUILD"):
        try:
            arguments.site = this_site(os.environ)
        except UsageError:  # a user of someone else's build needs no profile
            arguments.site = "local"
            print(
                "no profile recognises this machine, so give the job's options with --set slurm.NAME=VALUE",
                file=sys.stderr,
            )
    profile = options.profile_of(arguments, remembered=not arguments.portable)
    if arguments.run:
        choice = training.Choice(arguments.workspace, arguments.build, arguments.venv)
        print(training.script(profile, arguments.run, choice, arguments.set), end="")
        return
    if arguments.build or arguments.venv:
        raise UsageError("--build and --venv go only with --run")
    words = options.profile_words(arguments, with_secrets=True)
    if arguments.portable:
        print(sbatch.portable_script(profile, words, arguments.set), end="")
    else:
        print(sbatch.script(profile, words), end="")
