"""Timing calls, and printing what was timed."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable


def seconds_for(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def call_times(call: Callable[[], object], budget: float, at_least: int) -> list[float]:
    """Calls for `budget` seconds, `at_least` times or more. Returns the time of each call."""
    times: list[float] = []
    deadline = time.perf_counter() + budget
    while len(times) < at_least or time.perf_counter() < deadline:
        times.append(seconds_for(call))
    return times


def median_time(call: Callable[[], object], budget: float) -> tuple[float, int]:
    """Calls for `budget` seconds, five times or more. Returns the median time and the count."""
    times = call_times(call, budget, at_least=5)
    return statistics.median(times), len(times)


def duration(seconds: float) -> str:
    """Formats a time to three significant figures, in us, ms or s."""
    for unit, scale in ("us", 1e6), ("ms", 1e3):
        if seconds * scale < 999.5:
            return f"{seconds * scale:.3g} {unit}"
    return f"{seconds:.3g} s"


def printable(name: str) -> str:
    """The name, escaped if it has control characters, which must not reach the terminal."""
    return name if name.isprintable() else repr(name)
