"""The command line: parse the arguments, call the command, and print its result.

Imports are slow on a parallel file system, so this module and `parser` import nothing heavy. `handlers` imports a
command's libraries only when that command runs.
"""

from __future__ import annotations

import os
import signal
import sys
from collections.abc import Sequence
from types import FrameType

from hpctorch.cli import completion
from hpctorch.cli.parser import make_parser
from hpctorch.errors import HpctorchError, Interrupted
from hpctorch.secrets import redact


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command that the arguments name, and return its exit code."""
    parser = make_parser()
    completion.complete_if_asked(parser)
    arguments = parser.parse_args(argv)
    _install_signal_handlers()
    try:
        code: int = arguments.handle(arguments) or 0
        sys.stdout.flush()
    except BrokenPipeError:
        # Python flushes stdout again at exit, which would print a second error.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except (HpctorchError, OSError) as error:
        print(f"hpctorch: {redact(str(error))}", file=sys.stderr)
        return getattr(error, "exit_code", 1)
    except KeyboardInterrupt as interruption:
        print("hpctorch: interrupted", file=sys.stderr)
        return getattr(interruption, "exit_code", 128 + signal.SIGINT)
    return code


def _install_signal_handlers() -> None:
    """Treat SIGTERM and SIGHUP like Ctrl-C. A signal that is ignored, as under nohup, stays ignored."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, _raise_interrupted)


def _raise_interrupted(number: int, frame: FrameType | None) -> None:
    signal.signal(number, signal.SIG_IGN)  # a second signal must not cut the clean-up short
    raise Interrupted(number)
