"""Simulates many cores: replays the measured tasks of a model on any number of threads.

The replay follows the pool's dealing and stealing. It knows nothing of shared caches or of memory
bandwidth, so it shows how well the work is cut, and is an upper bound for a real machine.
"""

import heapq
import math
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from statistics import median

import click
import numpy as np

import tensel
from benchmarks import options, report
from benchmarks.suite import ENCODER, SUITE, normal, tokens
from benchmarks.task_log import Loop, Run, TaskLog
from tensel import tir
from tensel.tir.builder import NestBuilder

_CASES = {
    "BERT": tokens(ENCODER, 30522, (1, 128), (8, 128)),
    **{
        name: {
            f"{n}x3x224x224": partial(normal, ["pixel_values"], (n, 3, 224, 224)) for n in (1, 8)
        }
        for name in ("ViT", "ResNet-50")
    },
}
_SIMULATED = 2, 16, 64
_LOOPS, _STEPS = 200, 4096


def replay(claims: np.ndarray, threads: int) -> float:
    """The seconds for some threads, each of which runs its own range and then steals."""
    ranges = [deque(each.tolist()) for each in np.array_split(claims, threads)]
    free, end = [(0.0, thread, 0) for thread in range(threads)], 0.0
    while free:
        now, thread, emptied = heapq.heappop(free)
        while emptied < threads and not ranges[(thread + emptied) % threads]:
            emptied += 1
        if emptied < threads:
            finish = now + ranges[(thread + emptied) % threads].popleft()
            heapq.heappush(free, (finish, thread, emptied))
            end = max(end, finish)
    return end


def simulate(run: Run, threads: int, barrier: float) -> float:
    """`barrier` is what a loop costs two threads. It counts again for each doubling of them."""

    def seconds(loop: Loop) -> float:
        used = max(min(loop.most_threads, threads), 1)
        return replay(loop.claims, used) + barrier * math.ceil(math.log2(used))

    return run.serial + sum(map(seconds, run.loops))


def _medians(calls: list[Callable[[], object]], rounds: int) -> list[float]:
    def seconds(call: Callable[[], object]) -> float:
        start = time.perf_counter()
        call()
        return time.perf_counter() - start

    times = [[[seconds(call) for _ in range(2)][-1] for call in calls] for _ in range(rounds)]
    return list(map(median, zip(*times, strict=True)))


def barrier_seconds() -> float:
    """What two real threads take for a loop of two short tasks, beyond the time of one task."""
    state, nest = tir.Buffer([2, 32], "float32", "state"), NestBuilder()
    with (
        nest.loop(_LOOPS, "loop"),
        nest.loop(2, "task", tir.ForKind.PARALLEL) as task,
        nest.loop(_STEPS, "step"),
    ):
        nest.store(state, [task, 0], state[task, 0] * 0.5 + 1)
    function, array = tir.PrimFunc([state], nest.finish()), np.ones((2, 32), np.float32)
    calls = [partial(tensel.compile(function, threads=each), array) for each in (1, 2)]
    alone, shared = _medians(list(calls), 51)
    return max(shared - alone / 2, 0) / _LOOPS


@click.command()
@options.models(among=_CASES)
@click.option("--rounds", type=click.IntRange(min=1), default=5, help="Runs for each median.")
def scaling(models: list[str], rounds: int) -> None:
    """Simulate the speed-up on 16 and 64 threads, and check the method on two real ones."""
    if report.cores() < 2:
        raise click.ClickException("this needs two cores")
    options.heading([], "1, 2 and simulated")
    log, barrier, rows = TaskLog(), barrier_seconds(), {}
    for model in models:
        compiled = partial(tensel.compile, SUITE[model].path())
        real = [compiled(threads=each) for each in (1, 2)]
        with log.attached():
            logged = {each: compiled(threads=each) for each in (1, *_SIMULATED)}
        for case, make in _CASES[model].items():
            inputs = make()
            alone, shared = _medians([partial(each.run, inputs) for each in real], rounds)
            runs = {n: log.measure(partial(each.run, inputs), rounds) for n, each in logged.items()}
            base = simulate(runs[1], 1, barrier)
            gains = (base / simulate(runs[n], n, barrier) for n in _SIMULATED)
            rows[f"{model} {case}"] = [alone / shared, *gains]
    click.echo(f"A barrier of two threads takes {barrier * 1e6:.2f} us.\n")
    heading = ["Speed-up over one thread", "2, real", *(f"{n}, simulated" for n in _SIMULATED)]
    click.echo(report.figures(heading, rows, ".1f"))
