"""The handler of `sbatch`."""

import argparse
import contextlib
import os
import sys
from pathlib import Path

from hpctorch.cli import options
from hpctorch.commands import sbatch, training
from hpctorch.errors import UsageError
from hpctorch.plan.layout import Layout
from hpctorch.site import lookup
from hpctorch.site.detect import detect_site
from hpctorch.workspace import history


def handle_sbatch(arguments: argparse.Namespace) -> None:
    if arguments.run and not arguments.site and os.environ.get("HPCTORCH_BUILD"):
        arguments.site = _choose_site_for_job(Path(os.environ["HPCTORCH_BUILD"]))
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


def _choose_site_for_job(build: Path) -> str:
    """Return this machine's site, or else the one for which this user has made the build.

    The last resort is `local`, because a user of someone else's build needs no profile.
    """
    with contextlib.suppress(UsageError):
        return detect_site(os.environ)
    for site, workspace in history.read().workspaces:
        if Path(workspace) == Layout.around(build).root and site in lookup.find_all_sites(os.environ):
            print(f"the active build is of the site {site}", file=sys.stderr)
            return site
    advice = "give the job's options with --site or with --set slurm.NAME=VALUE"
    print(f"no profile recognises this machine, so {advice}", file=sys.stderr)
    return "local"
