"""The handler of `sbatch`."""

import argparse
import os
import sys

from hpctorch.cli import options
from hpctorch.commands import sbatch, training
from hpctorch.errors import UsageError
from hpctorch.site.detect import detect_site


def handle_sbatch(arguments: argparse.Namespace) -> None:
    if arguments.run and not arguments.site and os.environ.get("HPCTORCH_BUILD"):
        arguments.site = _detect_site_or_use_local()
    profile = options.load_profile(arguments, with_remembered_inputs=not arguments.portable)
    if arguments.run:
        choice = training.BuildChoice(arguments.workspace, arguments.build, arguments.venv)
        job = training.Training(arguments.run, arguments.ranks_by, arguments.rounds)
        print(training.make_training_script(profile, job, choice, arguments.set), end="")
        return
    if arguments.build or arguments.venv:
        raise UsageError("--build and --venv go only with --run")
    if arguments.ranks_by or arguments.rounds:
        raise UsageError("--ranks-by and --rounds go only with --run")
    words = options.format_profile_options(arguments, with_secrets=True)
    if arguments.portable:
        print(sbatch.make_portable_script(profile, words, arguments.set), end="")
    else:
        print(sbatch.make_build_script(profile, words), end="")


def _detect_site_or_use_local() -> str:
    """Return this machine's site, or else `local`, because a user of someone else's build needs no profile."""
    try:
        return detect_site(os.environ)
    except UsageError:
        print(
            "no profile recognises this machine, so give the job's options with --set slurm.NAME=VALUE",
            file=sys.stderr,
        )
        return "local"
