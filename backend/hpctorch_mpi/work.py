"""The handles of operations that end later. The C++ glue calls their methods for `dist.Work`."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import Callable, Optional

from hpctorch_mpi.errors import describe_timeout, make_error

# It is called with the text of the error, or with None.
Callback = Callable[[Optional[str]], None]


class Work:
    """An operation that another thread will finish."""

    def __init__(self, description: str, group_name: str) -> None:
        self.description = description
        self.group_name = group_name
        self.error: BaseException | None = None
        self.is_observed = False
        self._callbacks: list[Callback] = []
        self._lock = threading.Lock()
        self._finishing_thread: int | None = None
        self._finished = threading.Event()

    def wait(self, timeout: float) -> None:
        """Wait for the result, or raise the operation's error. A timeout of 0 leaves the limit to the group."""
        self.is_observed = True
        is_in_own_callback = self._finishing_thread == threading.get_ident()
        if not is_in_own_callback and not self._finished.wait(timeout or None):
            raise make_error(self.description, self.group_name, describe_timeout(timeout))
        if self.error is not None:
            raise self.error

    def is_completed(self) -> bool:
        """Tell whether the operation has ended, with or without an error."""
        return self._finished.is_set()

    def is_finishing(self) -> bool:
        """Tell whether the result is there, although callbacks may still be running."""
        return self._finishing_thread is not None

    def is_success(self) -> bool:
        """Tell whether no error has occurred so far."""
        return self.error is None

    def get_source_rank(self) -> int:
        """Return the rank that a message came from."""
        raise RuntimeError("Only a recv has a source rank.")

    def add_callback(self, callback: Callback) -> None:
        """Call a function when the operation ends, or now if it has ended."""
        self.is_observed = True
        with self._lock:
            if self._finishing_thread is None:
                self._callbacks.append(callback)
                return
        callback(self._describe_error())

    def finish(self) -> None:
        """Run the callbacks, and only then wake those who wait. DDP's `join` relies on that order."""
        with self._lock:
            self._finishing_thread = threading.get_ident()
        try:
            while self._callbacks:
                self._callbacks.pop(0)(self._describe_error())
        finally:
            self._finished.set()

    def _describe_error(self) -> str | None:
        if self.error is None:
            return None
        return str(self.error) or repr(self.error)


class Batch(Work):
    """The operations that were started in one coalescing block."""

    def __init__(self, parts: Sequence[Work], group_name: str) -> None:
        super().__init__("batch of operations", group_name)
        self._parts = parts
        self._unfinished = len(parts)
        for part in parts:
            part.add_callback(self._note_finished_part)

    def wait(self, timeout: float) -> None:
        for part in self._parts:
            part.wait(timeout)

    def is_completed(self) -> bool:
        return all(part.is_completed() for part in self._parts)

    def _note_finished_part(self, error: str | None) -> None:
        with self._lock:
            if error is not None:
                self.error = RuntimeError(error)
            self._unfinished -= 1
            is_last = self._unfinished == 0
        if is_last:
            self.finish()
