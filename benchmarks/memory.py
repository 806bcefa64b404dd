"""Resident memory, in bytes, as Linux reports it."""

import mmap
import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_SAMPLE_SECONDS = 0.002


def peak() -> int:
    """The most that this process has held since the last call, or since its start."""
    (kibibytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    Path("/proc/self/clear_refs").write_text("5")
    return int(kibibytes) * 1024


def _family_total() -> int:
    pages, own = 0, os.getpid()
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):  # It has just ended.
            fields = Path("/proc", name, "stat").read_bytes().rpartition(b")")[2].split()
            if own in (int(name), int(fields[1])):
                pages += int(fields[21])
    return pages * mmap.PAGESIZE


@contextmanager
def with_children() -> Iterator[list[int]]:
    """Samples what this process and its children hold together. Shared pages count for each."""
    totals, is_done = [_family_total()], threading.Event()

    def sample() -> None:
        while not is_done.wait(_SAMPLE_SECONDS):
            totals.append(_family_total())

    (sampler := threading.Thread(target=sample)).start()
    try:
        yield totals
    finally:
        is_done.set()
        sampler.join()
