"""Finds and runs the real uv, and asks it which options its commands take."""

from __future__ import annotations

import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from typing import Mapping, NoReturn

# The name of this package's copies, each of which is beside a `uv` that starts it.
PACKAGE = "hpctorch_uv"

_OPTION_IN_HELP = re.compile(r"^  (?:(-\w), |    )(--[\w-]+)( <)?", re.MULTILINE)
_VALUE_IS_REQUIRED = re.compile(r"a value is required for '(--[\w-]+)")


def fail(message: str) -> NoReturn:
    print(f"hpctorch: {message}", file=sys.stderr)
    sys.exit(2)


def warn(message: str) -> None:
    print(f"hpctorch: warning: {message}", file=sys.stderr)


class Uv:
    """The real uv."""

    def __init__(self) -> None:
        folders = [folder for folder in os.get_exec_path() if not Path(folder, PACKAGE).exists()]
        # hpctorch is installed with a uv, which serves a user who has none.
        hpctorch = shutil.which("hpctorch")
        if hpctorch:
            folders.append(str(Path(hpctorch).resolve().parent))
        program = shutil.which("uv", path=os.pathsep.join(folders))
        if program is None:
            print("uv: command not found; install it with `pip install uv`", file=sys.stderr)
            sys.exit(127)
        self.program = program

    def hand_over(self, words: list[str]) -> NoReturn:
        """Replace this process with uv."""
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and uv's children would inherit that
        os.execv(self.program, [self.program, *words])

    def run(self, words: list[str]) -> None:
        """Run uv, and exit with its status if it fails."""
        status = subprocess.call([self.program, *words], close_fds=False)
        if status:
            sys.exit(status)

    def ask(self, *words: str, env: Mapping[str, str] = os.environ) -> subprocess.CompletedProcess[str]:
        """Run uv, and capture its output without colours."""
        env = {**env, "NO_COLOR": "1"}
        return subprocess.run([self.program, *words], capture_output=True, text=True, check=False, env=env)

    def list_options(self, *command: str) -> dict[str, tuple[str, bool]]:
        """Map each spelling of a command's options to the long one, and to whether the option takes a value."""
        options = {}
        for short, name, value in _OPTION_IN_HELP.findall(self.ask(*command, "--help").stdout):
            options[name] = (name, bool(value))
            options[short or name] = (name, bool(value))
        return options

    def describe_unlisted_option(self, command: list[str], spelling: str) -> tuple[str, bool]:
        """Return the name of an option that the help leaves out, such as an alias, and whether it takes a value."""
        complaint = _VALUE_IS_REQUIRED.search(self.ask(*command, spelling, "--help").stderr)
        if complaint:
            return complaint[1], True
        return spelling, False

    def select_options(self, command: str, options: list[str]) -> list[str]:
        """Select the options that a command takes: those in its help, and uv's unlisted global ones."""
        listed = self.list_options(*command.split())
        selected = []
        for option in options:
            if option.partition("=")[0] in listed or self.ask(option, "help").returncode == 0:
                selected.append(option)
        return selected
