"""An engine in a process of its own. It is stopped between requests, since thread pools spin."""

import multiprocessing
import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection
from typing import Any

import click
import numpy as np

from benchmarks.engines import Call, Engine
from benchmarks.suite import Arrays


class _Server:
    """The requests that a worker answers."""

    call: Call

    def load(self, engine: Engine, path: str, threads: int) -> float:
        """The seconds from before the engine's import to a model that is ready to call."""
        start = time.perf_counter()
        self.call = engine.load(path, threads)
        return time.perf_counter() - start

    def outputs(self, inputs: Arrays) -> list[np.ndarray]:
        return [np.array(output) for output in self.call(inputs)]

    def turn(self, inputs: Arrays, seconds: float) -> list[float]:
        """The times of calls, after a warm-up that wakes the pool and refills the caches."""
        self._times(inputs, seconds / 4, at_least=1)
        return self._times(inputs, seconds, at_least=3)

    def _times(self, inputs: Arrays, seconds: float, at_least: int) -> list[float]:
        times: list[float] = []
        deadline = time.perf_counter() + seconds
        while len(times) < at_least or time.perf_counter() < deadline:
            start = time.perf_counter()
            self.call(inputs)
            times.append(time.perf_counter() - start)
        return times


def _serve(connection: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends its workers
    server = _Server()
    while True:
        request, arguments = connection.recv()
        connection.send(getattr(server, request)(*arguments))


class Worker:
    def __init__(self, name: str, pid: int, connection: Connection) -> None:
        self.name, self.pid, self._connection = name, pid, connection

    def ask(self, request: str, *arguments: Any) -> Any:
        """Lets the process run for one method of `_Server`, and returns once it has stopped."""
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
def spawn(name: str) -> Iterator[Worker]:
    """A fresh interpreter, which has imported no engine."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_serve, args=(theirs,), name=name)
    process.start()
    theirs.close()
    try:
        yield Worker(name, process.pid, ours)
    finally:
        process.kill()  # the one signal that ends a stopped process
        process.join()
        ours.close()
