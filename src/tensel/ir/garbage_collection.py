"""Makes Python look for cyclic garbage less often while IR is being built.

IR has hardly any cycles, and looking for them would take a fifth of the time. The collector belongs
to the whole process, so it is slowed and never turned off: a server whose compilations overlap
still collects, and the application alone decides `gc.isenabled()`.
"""

from __future__ import annotations

import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from tensel.runtime.platform import fork

# The collector's first threshold: net allocations between two collections. Python's default is 700
# or 2,000. The number is unusual, so that it is not mistaken for one set by the application.
_THRESHOLD = 1_000_003


class _Requests:
    """The threshold is raised from the first request of any thread until the last has ended."""

    def __init__(self) -> None:
        self._lock = threading.RLock()  # A finalizer or a signal's handler may compile.
        self._threads: list[int] = []
        self._usual = gc.get_threshold()[0]
        fork.call_in_child(self._forget_other_threads)

    @contextmanager
    def request(self) -> Iterator[None]:
        with self._lock:
            self._threads.append(threading.get_ident())
            if 0 < (current := gc.get_threshold()[0]) < _THRESHOLD:  # 0 means never.
                self._usual = current
                gc.set_threshold(_THRESHOLD)
        try:
            yield
        finally:
            with self._lock:
                self._threads.remove(threading.get_ident())
                self._restore_if_unneeded()

    def _forget_other_threads(self) -> None:
        self._lock = threading.RLock()
        self._threads = [each for each in self._threads if each == threading.get_ident()]
        self._restore_if_unneeded()

    def _restore_if_unneeded(self) -> None:
        """Restores the threshold after the last request, unless the application has changed it."""
        if not self._threads and gc.get_threshold()[0] == _THRESHOLD:
            gc.set_threshold(self._usual)


collecting_rarely = _Requests().request
