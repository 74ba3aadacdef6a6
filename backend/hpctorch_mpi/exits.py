"""Finds out how the program ends. Python tells an exit handler neither of an exception nor of the exit status."""

from __future__ import annotations

import math
import sys
import threading
import time
from types import TracebackType
from typing import Any, NoReturn


class ExitWatcher:
    """Watches for an uncaught exception, and for a `sys.exit` that really ends the program."""

    def __init__(self) -> None:
        self.raised_at = math.inf
        self.status = 0
        self._watch_exceptions()
        self._watch_sys_exit()

    def _watch_exceptions(self) -> None:
        print_exception = sys.excepthook

        def note_exception(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
            print_exception(kind, error, trace)
            is_interactive = hasattr(sys, "ps1") or sys.flags.inspect
            if not is_interactive:
                self.raised_at = time.monotonic()

        sys.excepthook = note_exception

    def _watch_sys_exit(self) -> None:
        watcher = self
        plain_exit = sys.exit

        class Exit(SystemExit):
            def __getattribute__(self, name: str) -> Any:
                value = super().__getattribute__(name)
                # The program may catch this. Only if it does not is the code read with no Python frame left.
                if name == "code" and sys._getframe().f_back is None:
                    watcher.status = value if isinstance(value, int) else 1
                return value

        def watched_exit(status: Any = None, /) -> NoReturn:
            if status in (None, 0) or threading.current_thread() is not threading.main_thread():
                plain_exit(status)
            raise Exit(status)

        sys.exit = watched_exit
