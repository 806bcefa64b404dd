"""Instruments a host function to log the time and sizes of each kernel call, for `tensel profile`.

The log's address is a constant in the generated code. So the runtime needs no support for it, but
such a model serves only one call at a time, in the process that compiled it. On a GPU, the host
function waits for the device before each reading of the clock.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import NamedTuple

import numpy as np

from tensel.backend.host.values import Scalar, Tensor, Value
from tensel.backend.interface import Backend
from tensel.backend.llvm.text import FunctionText, ModuleText, value_type
from tensel.error import UnsupportedError
from tensel.ir import dtype as dtypes
from tensel.ir.module import IRModule
from tensel.ir.span import Span
from tensel.runtime.platform import clocks

# For each argument: a tensor's dimensions, an integer alone, or nothing for any other scalar.
Sizes = tuple[tuple[int, ...], ...]

# The most words in one record. The log has this many spare words at its end, where records that do
# not fit are written and ignored.
_LONGEST_RECORD = 2**16


class Site(NamedTuple):
    """A place where a kernel is called. `module` holds that kernel before it was scheduled."""

    module: IRModule
    kernel: str
    span: Span | None
    ranks: tuple[int, ...]


class Event(NamedTuple):
    """One call of a kernel. `site` is an index into `Tracer.sites`. Times are in nanoseconds."""

    site: int
    start: int
    end: int
    # The bytes that the call copied from a GPU, and to it.
    read: int
    written: int
    sizes: Sizes


class Tracer:
    """Generates the logging code and reads the log, in which each `Event` is a run of words."""

    def __init__(self) -> None:
        self.sites: list[Site] = []
        # The module that is being compiled, as it was at the "fused" stage.
        self.unscheduled = IRModule()
        # Shared with the generated code: the words requested so far, the log's capacity, and its
        # address.
        self._header = (ctypes.c_int64 * 3)()
        self._resize(0)

    def _resize(self, capacity: int) -> None:
        self._log = np.zeros(capacity + _LONGEST_RECORD, np.int64)
        self._header[:] = [0, capacity, self._log.ctypes.data]

    @contextmanager
    def call(
        self,
        text: FunctionText,
        backend: Backend,
        kernel: str,
        span: Span | None,
        args: Sequence[Value],
    ) -> Iterator[None]:
        """Surrounds the code emitted within the `with` block with timing and logging."""
        triple = text.module.target.triple
        text.module.add("trace.clock", clocks.reader_source("trace.clock", triple))
        reserve = text.module.define_once("trace.reserve", lambda: self._write_reserve(text.module))
        backend.wait(text)
        copied_before = backend.copied_bytes(text)
        start = text.assign("call i64 @trace.clock()")
        yield
        backend.wait(text)
        words = [str(len(self.sites)), start, text.assign("call i64 @trace.clock()")]
        for after, before in zip(backend.copied_bytes(text), copied_before, strict=True):
            words.append(text.assign(f"sub i64 {after}, {before}"))
        sizes = [_sizes(text, arg) for arg in args]
        words += (size for each in sizes for size in each)
        if len(words) > _LONGEST_RECORD:
            raise UnsupportedError(f"{kernel!r} has too many arguments to be profiled")
        self.sites.append(Site(self.unscheduled, kernel, span, tuple(map(len, sizes))))
        record = text.assign(f"call ptr {reserve}(i64 {len(words)})")
        for index, word in enumerate(words):
            text.line(f"store i64 {word}, ptr {text.offset(record, 8 * index)}")

    def _write_reserve(self, module: ModuleText) -> None:
        """Defines `trace.reserve(count)`, which returns the address for the next record."""
        text, places = FunctionText(module), _places(self._header)
        used, capacity = (text.assign(f"load i64, ptr {place}") for place in places[:2])
        log = text.assign(f"load ptr, ptr {places[2]}")
        text.line(f"store i64 {text.assign(f'add i64 {used}, %count')}, ptr {places[0]}")
        first = text.assign(f"call i64 @llvm.umin.i64(i64 {used}, i64 {capacity})")
        record = text.assign(f"getelementptr i64, ptr {log}, i64 {first}")
        text.finish("trace.reserve", "ptr", ["i64 %count"], f"ret ptr {record}")

    def record(self, run: Callable[[], object]) -> list[Event]:
        """Returns the kernel calls that `run` makes. If the log overflows, it grows and reruns."""
        while True:
            self._header[0] = 0
            run()
            if (used := self._header[0]) <= self._header[1]:
                return list(self._events(iter(self._log[:used].tolist())))
            self._resize(2 * used)

    def _events(self, words: Iterator[int]) -> Iterator[Event]:
        for site in words:
            (start, end, read, written), ranks = islice(words, 4), self.sites[site].ranks
            sizes = tuple(tuple(next(words) for _ in range(rank)) for rank in ranks)
            yield Event(site, start, end, read, written, sizes)


def _places(words: ctypes.Array[ctypes.c_int64]) -> list[str]:
    """The address of each word, as a constant of LLVM IR."""
    first = ctypes.addressof(words)
    return [f"inttoptr (i64 {first + 8 * index} to ptr)" for index in range(len(words))]


def _sizes(text: FunctionText, value: Value) -> Sequence[str]:
    if isinstance(value, Tensor):
        return value.dims
    if not isinstance(value, Scalar) or not dtypes.is_integer(value.dtype):
        return []
    kind = value_type(value.dtype)
    return [value.operand if kind == "i64" else text.pure(f"sext {kind} {value.operand} to i64")]
