"""Keeping Tensel usable in the child of a `fork`, which has only the thread that forked."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable


def call_in_child(handler: Callable[[], object]) -> None:
    """Calls `handler` in the child after every fork."""
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=handler)


def wait_for(lock: threading.Lock) -> None:
    """Makes every fork wait for `lock`, which no thread would be left to release in the child.

    A fork acquires such locks in the reverse of the order in which they were given here.
    """
    if sys.platform != "win32":
        os.register_at_fork(
            before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
        )
