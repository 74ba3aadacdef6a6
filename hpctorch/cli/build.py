"""build and sbatch."""

from __future__ import annotations

import argparse
import os
import shlex
import sys
from pathlib import Path
from typing import Any

from hpctorch.cli import display, dry_run, options
from hpctorch.errors import UsageError
from hpctorch.plan import batch
from hpctorch.secrets import hide_setting, redact
from hpctorch.steps import contained, history, manifest, submit
from hpctorch.steps.build import StoppedFollowing, build, run_job
from hpctorch.steps.context import Request
from hpctorch.steps.loop import STAGES


def register(commands: Any) -> None:
    parser = options.add_command(commands, "build", handle_build)
    options.add_profile(parser)
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--here", action="store_true", help="build on this host, without a job")
    where.add_argument("--detach", action="store_true", help="submit the job and return")
    parser.add_argument("--dry-run", action="store_true", help="show the plan and do nothing; works on any machine")
    parser.add_argument(
        "--until", metavar="STEP", choices=STAGES, default="verify", help=f"stop after: {', '.join(STAGES)}"
    )
    parser.add_argument("--update", action="store_true", help="follow branches and solve the environment again")
    parser.add_argument("--from-manifest", metavar="FILE", type=Path, help="make that build again, in place of --site")
    parser.add_argument("--job", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--inside", type=Path, help=argparse.SUPPRESS)

    parser = options.add_command(commands, "sbatch", handle_sbatch)
    options.add_profile(parser)
    parser.add_argument("--portable", action="store_true", help="hold no path or input of this user, to be checked in")


def request_of(arguments: argparse.Namespace, until: str) -> Request:
    update, path = getattr(arguments, "update", False), getattr(arguments, "from_manifest", None)
    if path and (arguments.site or arguments.torch):
        raise UsageError("--from-manifest takes the place of --site and --torch")
    recorded = manifest.read(path) if path else None
    profile = (
        manifest.profile_of(recorded, path, options.settings_of(arguments))
        if recorded and path
        else options.profile_of(arguments)
    )
    command = redact(shlex.join(["hpctorch", "build", *options.profile_words(arguments, with_secrets=False)]))
    return Request(
        profile, until, update, command, same_as=manifest.expectations(recorded) if recorded and not update else {}
    )


def handle_build(arguments: argparse.Namespace) -> int:
    """Build, verify and publish PyTorch, through Slurm where the profile says so."""
    if arguments.inside:
        contained.work_inside(arguments.inside, lambda event: print(event, flush=True))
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
        print(f"job {job} runs on: the same command attaches again, and `hpctorch cancel` stops it", file=sys.stderr)
        return 130
    print(result)
    return 0


def handle_sbatch(arguments: argparse.Namespace) -> None:
    """Print a batch script that runs the build."""
    profile = options.profile_of(arguments, remembered=not arguments.portable)
    words = options.profile_words(arguments, with_secrets=True)
    if arguments.portable:
        if secret := [hidden for each in arguments.set if (hidden := hide_setting(each)) != each]:
            raise UsageError(
                f"a portable script is for checking in, and --set {secret[0]} holds a secret;"
                " refer to an environment variable in single quotes, as in '$TOKEN'"
            )
        site, body = profile.site({}), batch.portable_body(words)
    else:
        # Paths on this command line start from here, wherever the script is submitted.
        site, body = profile.site(os.environ), [f"cd {shlex.quote(profile.cwd)} || exit", *submit.own_start(words)]
    print(batch.script(batch.options(site), body, missing=profile.missing), end="")
