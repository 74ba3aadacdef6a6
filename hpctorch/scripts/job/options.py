"""Parses the arguments of `hpctorch-job`."""

from __future__ import annotations

import argparse
import os
from typing import Sequence


def parse_count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError("it must be a whole number, 1 or more")
    return int(text)


def parse_arguments(words: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "hpctorch-job",
        description="Run a job's launcher, as in: hpctorch-job srun hpctorch-run python train.py",
        allow_abbrev=False,
    )
    parser.add_argument(
        "--rounds", type=parse_count, metavar="N", help="continue after the time limit, in at most N jobs"
    )
    parser.add_argument("--ranks-per-task", type=parse_count, metavar="N", help="for a command such as torchrun")
    parser.add_argument("--local", metavar="DIR", help="the node-local folder for the copy, or `false` for no copy")
    parser.add_argument("--no-doctor", action="store_true", help="neither check torch nor set the network's variables")
    parser.add_argument("command", nargs=argparse.REMAINDER, help="the launcher and its arguments")
    arguments = parser.parse_args(words)
    if not arguments.command:
        parser.error("the launcher's command is missing")
    if arguments.rounds and "SLURM_JOB_ID" not in os.environ:
        parser.error("--rounds works only inside a Slurm job")
    return arguments
