"""TVM's way to time a function: `time_evaluator`, and its `BenchmarkResult`."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from tensel.error import ArgumentError
from tensel.runtime.registry import get_global_func


class BenchmarkResult:
    """The seconds that a call took in each repeat, and their statistics."""

    def __init__(self, results: Iterable[float]) -> None:
        self.results = tuple(results)
        self.mean, self.std = float(np.mean(self.results)), float(np.std(self.results))
        self.median = float(np.median(self.results))
        self.min, self.max = min(self.results), max(self.results)

    def __repr__(self) -> str:
        fields = ("min", "mean", "median", "max", "std", "results")
        return f"BenchmarkResult({', '.join(f'{key}={vars(self)[key]}' for key in fields)})"

    def __str__(self) -> str:
        columns = ("mean", "median", "max", "min", "std")
        titles = "".join(f"{f'{each} (ms)':>13}" for each in columns)
        figures = "".join(f"{1000 * vars(self)[each]:13.4f}" for each in columns)
        return f"Execution time summary:\n{titles}\n{figures}"


def time_evaluator(
    function: Callable[..., Any],
    number: int = 10,
    repeat: int = 1,
    min_repeat_ms: float = 0,
    *,
    cooldown_interval_ms: float = 0,
    repeats_to_cooldown: int = 1,
    cache_flush_bytes: int = 0,
    f_preproc: str = "",
) -> Callable[..., BenchmarkResult]:
    """A function that times `function` on its arguments, after one call to warm up.

    Each of `repeat` results is the mean of `number` calls, or of as many more as last for
    `min_repeat_ms`. Before each, the global function `f_preproc` gets the arguments, and
    `cache_flush_bytes` of other memory are written.
    """
    if min(number, repeat, repeats_to_cooldown) < 1:
        raise ArgumentError("number, repeat and repeats_to_cooldown must be at least 1")
    prepare = get_global_func(f_preproc) if f_preproc else None

    def evaluate(*args: Any) -> BenchmarkResult:
        function(*args)
        count, results, other_memory = number, [], np.empty(cache_flush_bytes, np.uint8)
        for done in range(1, repeat + 1):
            if prepare:
                prepare(*args)
            other_memory.fill(1)
            while (seconds := _seconds_for(count, function, args)) < min_repeat_ms / 1000:
                # Aim a little past the goal, so that one more try is enough.
                count = math.ceil(count * min(1.2 * min_repeat_ms / 1000 / max(seconds, 1e-9), 100))
            results.append(seconds / count)
            if cooldown_interval_ms and done % repeats_to_cooldown == 0:
                time.sleep(cooldown_interval_ms / 1000)
        return BenchmarkResult(results)

    return evaluate


def _seconds_for(count: int, function: Callable[..., Any], args: tuple[Any, ...]) -> float:
    start = time.perf_counter()
    for _ in range(count):
        function(*args)
    return time.perf_counter() - start
