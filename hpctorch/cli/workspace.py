"""The handlers of `logs`, `cancel` and `clean`."""

import argparse
import shutil
import sys
import time

from hpctorch.commands.cancel import cancel_build
from hpctorch.commands.clean import clean, prune_store
from hpctorch.errors import BuildError
from hpctorch.workspace.history import choose_store, choose_workspace
from hpctorch.workspace.runs import RunRecord

FOLLOW_SECONDS = 5


def handle_logs(arguments: argparse.Namespace) -> None:
    workspace = choose_workspace(arguments.site, arguments.workspace, may_guess=True)
    run = RunRecord.find_latest(workspace.layout)
    if not run or not run.log.path.exists():
        raise BuildError(f"{workspace.layout.root} has no log yet")
    if arguments.path:
        print(run.log.path)
        return
    with run.log.path.open("rb") as log:
        while True:
            # Ask before copying, so that the build's last lines are not lost.
            keep_following = arguments.follow and workspace.lock.find_holder()
            shutil.copyfileobj(log, sys.stdout.buffer)
            sys.stdout.buffer.flush()
            if not keep_following:
                return
            time.sleep(FOLLOW_SECONDS)


def handle_cancel(arguments: argparse.Namespace) -> None:
    workspace = choose_workspace(arguments.site, arguments.workspace, may_guess=False)
    print(cancel_build(workspace))


def handle_clean(arguments: argparse.Namespace) -> None:
    if arguments.store is not None:
        store = choose_store(arguments.site, arguments.workspace)
        print(prune_store(store, arguments.store))
        return
    workspace = choose_workspace(arguments.site, arguments.workspace, may_guess=False)
    print(clean(workspace, arguments.build, force=arguments.force, everything=arguments.all))
