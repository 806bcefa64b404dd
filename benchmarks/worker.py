"""An engine in a process of its own. It is stopped between requests, since thread pools spin."""

import ctypes
import multiprocessing
import os
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from multiprocessing.connection import Connection
from statistics import median
from typing import Any

import click
import numpy as np

from benchmarks import memory
from benchmarks.engines import Call, Engine
from benchmarks.suite import Arrays

Outputs = list[np.ndarray]


def _as_array(output: Any) -> np.ndarray:
    """A classifier's list of dicts becomes the matrix of their values."""
    if isinstance(output, list):
        return np.array([[row[label] for label in sorted(row)] for row in output])
    return np.array(output)


class _Server:
    """The requests that a worker answers."""

    call: Call

    def __init__(self) -> None:
        self._prepared: list[Any] = []

    def prepare(self, engine: Engine, path: str) -> None:
        """Does the untimed part of `load` ahead of it."""
        self._prepared = [engine.prepare(path)]

    def load(self, engine: Engine, path: str, threads: int) -> float:
        """The seconds from before the engine's import to a model that is ready to call."""
        source = self._prepared.pop() if self._prepared else engine.prepare(path)
        start = time.perf_counter()
        self.call = engine.load(source, engine.threads or threads)
        return time.perf_counter() - start

    def outputs(self, inputs: Arrays) -> Outputs:
        return [_as_array(output) for output in self.call(inputs)]

    def turn(self, inputs: Arrays, seconds: float) -> float:
        """The median time of a call, after a warm-up that wakes the pool and refills the caches."""
        self._times(inputs, seconds / 4, at_least=1)
        return median(self._times(inputs, seconds, at_least=3))

    def first_result(
        self, engine: Engine, path: str, threads: int, inputs: Arrays
    ) -> tuple[float, Outputs]:
        seconds = self.load(engine, path, threads)
        start = time.perf_counter()
        outputs = list(self.call(inputs))
        return seconds + time.perf_counter() - start, outputs

    def peaks(
        self, engine: Engine, path: str, threads: int, cases: Sequence[Arrays]
    ) -> tuple[tuple[int, int], Outputs]:
        """The peak memory up to a loaded model, and then over three calls of each case."""
        self.load(engine, path, threads)
        loading = memory.peak()
        for inputs in cases:
            self._times(inputs, 0, at_least=3)
        return (loading, memory.peak()), self.outputs(cases[0])

    def peak_so_far(self) -> int:
        return memory.peak()

    def growth(
        self, engine: Engine, path: str, threads: int, small: Arrays, inputs: Arrays
    ) -> tuple[int, Outputs]:
        """The peak memory that a call adds to that of a model that has run on `small`."""
        self.load(engine, path, threads)
        self.call(small)
        ctypes.CDLL(None).malloc_trim(0)  # or the call could hide in what the compiler has freed
        _, before = memory.peak(), memory.peak()
        outputs = list(self.call(inputs))
        return memory.peak() - before, outputs

    def limit(self, threads: int) -> float:
        """The machine's float32 operations for each second."""
        from tensel.cli.profiling.limits import arithmetic

        return arithmetic(threads).best_rate(seconds=0.5)

    def bandwidth(self, threads: int) -> float:
        """The bytes that the machine reads from main memory each second."""
        from tensel.cli.profiling.limits import memory

        return memory(threads).best_rate(seconds=0.5)

    def _times(self, inputs: Arrays, seconds: float, at_least: int) -> list[float]:
        if hasattr(self.call, "times"):  # A program that has its own clock.
            return self.call.times(inputs, seconds, at_least)
        times: list[float] = []
        deadline = time.perf_counter() + seconds
        while len(times) < at_least or time.perf_counter() < deadline:
            start = time.perf_counter()
            self.call(inputs)
            times.append(time.perf_counter() - start)
        return times


def _serve(connection: Connection, make_server: Callable[[], object]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends its workers
    server = make_server()
    while True:
        request, arguments = connection.recv()
        connection.send(getattr(server, request)(*arguments))


class Worker:
    def __init__(self, name: str, pid: int, connection: Connection) -> None:
        self.name, self.pid, self._connection = name, pid, connection

    def ask(self, request: str, *arguments: Any) -> Any:
        """Lets the process run for one method of its server, and returns once it has stopped."""
        os.kill(self.pid, signal.SIGCONT)
        try:
            self._connection.send((request, arguments))
            answer = self._connection.recv()
        except (EOFError, ConnectionError):
            raise click.ClickException(f"{self.name} died during {request!r}") from None
        os.kill(self.pid, signal.SIGSTOP)
        os.waitid(os.P_PID, self.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        return answer


@contextmanager
def spawn(name: str, server: Callable[[], object] = _Server) -> Iterator[Worker]:
    """A fresh interpreter, which has imported no engine. It answers with a `server`'s methods."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_serve, args=(theirs, server), name=name)
    process.start()
    theirs.close()
    try:
        yield Worker(name, process.pid, ours)
    finally:
        process.kill()  # the one signal that ends a stopped process
        process.join()
        ours.close()
