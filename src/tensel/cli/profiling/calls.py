"""Times each kernel call within a call of a model, as a median over many runs."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass
from statistics import median, median_low
from typing import Any

from tensel.backend.host.tracing import Event, Sizes, Tracer
from tensel.cli.profiling.work import Work, shapes_of, work_of
from tensel.cli.report import seconds_for
from tensel.driver import build
from tensel.ir.span import SequentialSpan, Span
from tensel.runtime import Model

# Enough for a steady median. The logs of more would only fill memory.
_MOST_RUNS = 200


@dataclass(frozen=True)
class KernelCall:
    """One call of a kernel. `seconds` is a median; `start` and `end` are in the median run."""

    kernel: str
    nodes: tuple[str, ...]
    sizes: Sizes
    shapes: str
    work: Work
    seconds: float
    start: float
    end: float
    # If a model for a GPU ran this call on the host: the bytes copied, both ways. Otherwise 0.
    copied: int


@dataclass(frozen=True)
class Profile:
    """The kernel calls of a run. `seconds` is the median time of the whole call from Python."""

    calls: list[KernelCall]
    seconds: float
    runs: int


def compile_traced(
    source: Any, target: str = "host", *, threads: int | None = None, precision: str = "float32"
) -> tuple[Model, Tracer]:
    """A model that logs each call of a kernel, and the reader of that log."""
    tracer = Tracer()
    return build.compile(source, threads, target=target, precision=precision, tracer=tracer), tracer


def take_profile(tracer: Tracer, run: Callable[[], object], budget: float) -> Profile:
    """Calls `run` at least five times, for `budget` seconds after a warm-up."""
    _runs(tracer, run, budget / 5, at_least=1)
    runs = _runs(tracer, run, budget, at_least=5)
    seconds = median_low(each for each, _ in runs)
    events = next(events for each, events in runs if each == seconds)
    # Random draws can lead runs down different paths.
    alike = [others for _, others in runs if _path(others) == _path(events)]
    works: dict[object, Work] = {}
    calls = []
    for position, event in enumerate(events):
        module, kernel, span, _ = tracer.sites[event.site]
        if (key := (module[kernel], event.sizes)) not in works:
            works[key] = work_of(module, kernel, event.sizes)
        typical = median(run[position].end - run[position].start for run in alike) / 1e9
        start, end = ((moment - events[0].start) / 1e9 for moment in (event.start, event.end))
        # A launcher may read a loop's bound from the GPU, but only work on the host writes back.
        copied = event.read + event.written if event.written else 0
        facts = (
            kernel,
            _nodes(span),
            event.sizes,
            shapes_of(module, kernel, event.sizes),
            works[key],
        )
        calls.append(KernelCall(*facts, typical, start, end, copied))
    return Profile(calls, seconds, len(runs))


def _runs(
    tracer: Tracer, run: Callable[[], object], budget: float, at_least: int
) -> list[tuple[float, list[Event]]]:
    runs: list[tuple[float, list[Event]]] = []
    times: list[float] = []
    deadline = time.perf_counter() + budget
    while len(runs) < at_least or (time.perf_counter() < deadline and len(runs) < _MOST_RUNS):
        events = tracer.record(lambda: times.append(seconds_for(run)))
        runs.append((times[-1], events))  # If its log overflowed, the tracer ran it again.
    return runs


def _path(events: list[Event]) -> list[tuple[int, Sizes]]:
    return [(event.site, event.sizes) for event in events]


def _nodes(span: Span | None) -> tuple[str, ...]:
    """The names of the source nodes or lines that a kernel came from."""
    spans = span.spans if isinstance(span, SequentialSpan) else [span] if span else []
    return tuple(dict.fromkeys(s.describe() if s.line else str(s.source_name) for s in spans))
