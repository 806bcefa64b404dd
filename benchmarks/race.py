"""One model's race: load, compare outputs, then time in turns."""

import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from statistics import fmean, median

import click
import numpy as np

from benchmarks.engines import Engine
from benchmarks.suite import Arrays, Entry
from benchmarks.worker import Outputs, Worker, spawn


def cores() -> int:
    """How many this process may run on."""
    return len(os.sched_getaffinity(0))


@dataclass(frozen=True)
class Result:
    """What was measured of one engine on one model."""

    load_seconds: float
    errors: list[float]  # by seed
    seconds: dict[str, float]  # by case: the median of the rounds' medians

    @property
    def error(self) -> float:
        """On the inputs that are timed."""
        return self.errors[0]

    @property
    def mean_error(self) -> float:
        return fmean(self.errors)


def relative_error(outputs: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> float:
    """The largest error relative to the largest value, in the worst output. NaN propagates."""
    if [(a.shape, a.dtype) for a in outputs] != [(b.shape, b.dtype) for b in expected]:
        return np.inf
    errors = [
        np.abs(a.astype(float) - b).max() / (np.abs(b.astype(float)).max() or 1)
        for a, b in zip(outputs, expected, strict=True)
    ]
    return float(np.max(errors))


def agreed_error(
    outputs: Mapping[str, Outputs], engine: Engine, reference: str, case: str
) -> float:
    """One engine's error against another's outputs. Too large a one ends the benchmark."""
    name = engine.name
    if not (error := relative_error(outputs[name], outputs[reference])) <= engine.tolerance:
        raise click.ClickException(f"{name} differs from {reference} by {error:.1e} at {case}")
    return error


def _compare(
    engines: Sequence[Engine], workers: Sequence[Worker], cases: dict[str, Arrays]
) -> dict[str, float]:
    """Each engine's worst error against the first engine."""
    worst = {worker.name: 0.0 for worker in workers}
    for case, inputs in cases.items():
        outputs = {worker.name: worker.ask("outputs", inputs) for worker in workers}
        for engine in engines:
            error = agreed_error(outputs, engine, engines[0].name, case)
            worst[engine.name] = max(worst[engine.name], error)
    return worst


def take_turns(
    workers: Sequence[Worker], inputs: Arrays, rounds: int, seconds: float
) -> dict[str, float]:
    medians: dict[str, list[float]] = {worker.name: [] for worker in workers}
    for number in range(rounds):
        first = number % len(workers)  # so that drift within a round favours nobody
        for worker in (*workers[first:], *workers[:first]):
            medians[worker.name].append(worker.ask("turn", inputs, seconds))
    return {name: median(times) for name, times in medians.items()}


def race(
    entry: Entry,
    engines: Sequence[Engine],
    *,
    threads: int,
    rounds: int,
    seconds: float,
    together: bool = False,
    seeds: int = 1,
) -> dict[str, Result]:
    """Results by engine. Nothing is timed unless all agree with the first engine's outputs.

    With `together` the engines load on all cores at once, so the times of that mean nothing.
    Errors are measured on the inputs of so many `seeds`, of which the first are timed.
    """
    path = entry.path()
    cases = {case: make() for case, make in entry.cases.items()}
    with ExitStack() as stack:
        loaders = stack.enter_context(ThreadPoolExecutor(cores()))
        workers, loading = [stack.enter_context(spawn(each.name)) for each in engines], {}
        list(loaders.map(lambda worker, each: worker.ask("prepare", each, path), workers, engines))
        for worker, engine in zip(workers, engines, strict=True):
            loading[engine.name] = loaders.submit(worker.ask, "load", engine, path, threads)
            if not together:
                loading[engine.name].result()
        loads = {name: each.result() for name, each in loading.items()}
        others = (
            {case: make(seed) for case, make in entry.cases.items()} for seed in range(1, seeds)
        )
        errors = [_compare(engines, workers, inputs) for inputs in (cases, *others)]
        times = {case: take_turns(workers, cases[case], rounds, seconds) for case in cases}
    return {
        name: Result(
            loads[name],
            [each[name] for each in errors],
            {case: times[case][name] for case in cases},
        )
        for name in loads
    }
