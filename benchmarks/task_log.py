"""Logs the time of every task of a model's parallel loops, by standing in for the thread pool."""

import ctypes
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple
from unittest import mock

import numpy as np

from tensel.runtime.native import loader
from tensel.runtime.platform import clocks, system

# As in the pool: the cycles that are worth a thread, and that a thread claims at a time.
_CYCLES_PER_THREAD, _CYCLES_PER_CLAIM = 8192, 2048
_WORDS = 1 << 24

# A loop's record is its count, its cost, and the clock before its first claim and after each one.
_RECORDER = f"""
@log = global ptr null

define internal void @note(i64 %word) {{
  %at = load ptr, ptr @log
  store i64 %word, ptr %at
  %next = getelementptr i64, ptr %at, i64 1
  store ptr %next, ptr @log
  ret void
}}

define i32 @record(ptr %context, ptr %body, ptr %closure, i64 %count, i64 %cost) {{
start:
  %positive = call i64 @llvm.smax.i64(i64 %cost, i64 1)
  %fitting = udiv i64 {_CYCLES_PER_CLAIM}, %positive
  %grain = call i64 @llvm.umax.i64(i64 %fitting, i64 1)
  call void @note(i64 %count)
  call void @note(i64 %positive)
  br label %time
time:
  %first = phi i64 [ 0, %start ], [ %last, %run ]
  %now = call i64 @clock()
  call void @note(i64 %now)
  %remains = icmp slt i64 %first, %count
  br i1 %remains, label %run, label %done
run:
  %beyond = add i64 %first, %grain
  %last = call i64 @llvm.smin.i64(i64 %beyond, i64 %count)
  call i32 %body(ptr %context, ptr %closure, i64 %first, i64 %last)
  br label %time
done:
  ret i32 0
}}

{clocks.reader_source("clock", system.host_triple())}
"""


class Loop(NamedTuple):
    """A parallel loop: the most threads that the pool would give it, and each claim's seconds."""

    most_threads: int
    claims: np.ndarray


class Run(NamedTuple):
    loops: list[Loop]
    # The seconds outside all parallel loops, Python's included.
    serial: float


class TaskLog:
    def __init__(self) -> None:
        self._support = loader.support_code()
        self._code = loader.link_library([loader.compile_support(_RECORDER)], ["record", "log"], {})
        self._cursor = ctypes.c_int64.from_address(self._code["log"])
        self._words = np.ones(_WORDS, np.int64)

    @contextmanager
    def attached(self) -> Iterator[None]:
        """A model that is loaded in this block runs all its tasks on one thread, into the log."""
        with mock.patch.dict(self._support.addresses, tensel_parallel=self._code["record"]):
            yield

    def _once(self, call: Callable[[], object]) -> Run:
        self._cursor.value, start = self._words.ctypes.data, time.perf_counter()
        call()
        serial = time.perf_counter() - start
        words, loops = self._words[: (self._cursor.value - self._words.ctypes.data) // 8], []
        while len(words):
            count, cost = words[:2].tolist()
            end = 3 + -(-count // max(_CYCLES_PER_CLAIM // cost, 1))
            claims, words = np.diff(words[2:end]) / 1e9, words[end:]
            loops.append(Loop(count // max(_CYCLES_PER_THREAD // cost, 1), claims))
            serial -= claims.sum()
        return Run(loops, serial)

    def measure(self, call: Callable[[], object], repeats: int) -> Run:
        """The median time of each claim and of the rest, so that no interruption counts."""
        self._once(call)
        runs = [self._once(call) for _ in range(repeats)]
        loops = [
            Loop(each[0].most_threads, np.median([loop.claims for loop in each], 0))
            for each in zip(*(run.loops for run in runs), strict=True)
        ]
        return Run(loops, float(np.median([run.serial for run in runs])))
