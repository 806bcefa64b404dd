"""Starting a helper process, and writing to one that may have ended."""

from __future__ import annotations

import signal
import subprocess
import sys
from typing import Any

# The arguments of `Popen` that keep Ctrl-C from the new process, and give it no window.
DETACHED: dict[str, Any] = {"start_new_session": True}
if sys.platform == "win32":
    DETACHED = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP | subprocess.CREATE_NO_WINDOW}


def survive_broken_pipes_in_this_thread() -> None:
    """Such a write then raises an error, even if the application has SIGPIPE end the process."""
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGPIPE])
