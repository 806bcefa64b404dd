"""Writing to a process that may have ended."""

from __future__ import annotations

import signal


def survive_broken_pipes_in_this_thread() -> None:
    """Such a write then raises an error, even if the application has SIGPIPE end the process."""
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGPIPE])
