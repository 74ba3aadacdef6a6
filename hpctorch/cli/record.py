"""The handlers of `record` and `repeat`."""

import argparse
import os
import shlex
import sys
from pathlib import Path

from hpctorch.commands.record import record_venv
from hpctorch.commands.repeat import Repetition, repeat_record
from hpctorch.secrets import hide_setting
from hpctorch.site.expand import escape
from hpctorch.workspace.request import Request


def handle_record(arguments: argparse.Namespace) -> None:
    venv = arguments.venv or Path(os.environ.get("HPCTORCH_VENV") or ".venv").absolute()
    print(record_venv(venv, arguments.out))


def handle_repeat(arguments: argparse.Namespace) -> None:
    words = ["hpctorch", "repeat", str(arguments.record), str(arguments.venv)]
    settings = list(arguments.set)
    for setting in settings:
        words += ["--set", hide_setting(setting)]
    if arguments.site:
        words += ["--site", arguments.site]
    if arguments.workspace:
        words += ["--workspace", str(arguments.workspace)]
        settings.append(f"paths.workspace={escape(str(arguments.workspace))}")

    def make_build(request: Request) -> Path:
        # These are slow to import, and often the build is there already.
        from hpctorch.cli.display import open_display
        from hpctorch.commands.build import StoppedFollowing, build_and_locate

        try:
            with open_display() as display:
                return build_and_locate(request, display, here=arguments.here)
        except StoppedFollowing as job:
            print(f"job {job} is still running; repeat the command to go on, or use `hpctorch cancel`", file=sys.stderr)
            raise

    repetition = Repetition(
        record=arguments.record,
        venv=arguments.venv,
        site=arguments.site,
        workspace=arguments.workspace,
        settings=settings,
        update=arguments.update,
        command=shlex.join(words),
    )
    print(repeat_record(repetition, make_build))
