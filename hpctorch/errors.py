"""Every fatal error, with its exit code. A message says what to do next."""

import signal


class HpctorchError(Exception):
    exit_code = 1


class UsageError(HpctorchError):
    """The command line or the profile is wrong."""

    exit_code = 2


class BuildError(HpctorchError):
    """A build or a check failed."""


class CommandFailed(BuildError):
    """A program failed; its output is in the log."""


class Diagnosed(BuildError):
    """A failure whose message already has its cause and its fix."""


class WorkspaceBusy(HpctorchError):
    """Another build holds the workspace."""


class Interrupted(KeyboardInterrupt):
    """TERM or HUP, raised so that it unwinds as Ctrl-C does."""

    def __init__(self, number: int) -> None:
        super().__init__(signal.Signals(number).name)
        self.exit_code = 128 + number


def rebuild_error(message: str, exit_code: int) -> HpctorchError:
    """Rebuild the error of a job or a container, so that the command that started it can raise the error again."""
    if exit_code == UsageError.exit_code:
        return UsageError(message)
    return BuildError(message)
