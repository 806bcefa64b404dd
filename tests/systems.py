"""What tests need of the operating system, in one form for Linux and Windows."""

import ctypes
import mmap
import os
import signal
import sys
import threading
from pathlib import Path


def with_this_module():
    """The environment for a new interpreter that is to import this module."""
    path = [*filter(None, [os.environ.get("PYTHONPATH")]), str(Path(__file__).parent)]
    return os.environ | {"PYTHONPATH": os.pathsep.join(path)}


def allow_one_processor():
    if sys.platform == "win32":
        assert ctypes.windll.kernel32.SetProcessAffinityMask(ctypes.c_void_p(-1), 1)
    else:
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])


def resident():
    """The bytes of this process that are in physical memory."""
    if sys.platform != "win32":
        return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE
    counters = (ctypes.c_size_t * 9)()  # PROCESS_MEMORY_COUNTERS
    query = ctypes.windll.kernel32.K32GetProcessMemoryInfo
    assert query(ctypes.c_void_p(-1), counters, ctypes.sizeof(counters))
    return counters[2]


class Alarm:
    """Raises SIGINT, as Ctrl-C does, after some seconds, and with `repeats` until it is stopped."""

    def __init__(self, handler, seconds, repeats=False):
        signal.signal(signal.SIGINT, handler)
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._ring, args=(seconds, repeats), daemon=True)

    def _ring(self, seconds, repeats):
        while not self._stopped.wait(seconds):
            signal.raise_signal(signal.SIGINT)
            if not repeats:
                return

    def start(self):
        self._thread.start()
        return self

    def stop(self):
        self._stopped.set()
        self._thread.join()
