"""The handler of `build`."""

import argparse
import sys

from hpctorch.cli import options
from hpctorch.cli.display import open_display
from hpctorch.commands import dry_run
from hpctorch.commands.build import StoppedFollowing, build, run_submitted_job
from hpctorch.jobs.container import run_inside
from hpctorch.workspace import history


def handle_build(arguments: argparse.Namespace) -> int:
    if arguments.inside:
        run_inside(arguments.inside, lambda event: print(event, flush=True))
        return 0
    if arguments.dry_run:
        request = options.make_request(arguments, arguments.until)
        print(dry_run.describe(request, here=arguments.here))
        return 0
    try:
        with open_display() as display:
            if arguments.job:
                message = run_submitted_job(arguments.job, display)
            else:
                request = options.make_request(arguments, arguments.until)
                history.remember(request.profile)
                message = build(request, display, here=arguments.here, detach=arguments.detach)
    except StoppedFollowing as job:
        print(f"job {job} is still running; repeat the command to follow it, or use `hpctorch cancel`", file=sys.stderr)
        return 130
    print(message)
    return 0
