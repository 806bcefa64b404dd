"""Worker processes that compile kernels, since Python runs only one thread at a time.

A worker is a new interpreter, not a fork, which would be unsafe beside an application's threads. It
imports only Tensel, while the graph passes run, and ends with the compilation. Jobs and results are
pickled through its standard input and output. Workers only save time: whatever one fails to do is
done by the compiling process itself.
"""

from __future__ import annotations

import importlib
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from tensel.backend.interface import Backend
from tensel.backend.kernels.job import Job, write_alone
from tensel.backend.llvm.compiler import LlvmCompiler
from tensel.backend.llvm.text import Failure
from tensel.importing import installation
from tensel.ir.garbage_collection import collecting_rarely
from tensel.runtime.platform import pipes

# The code of a kernel's modules, the failures that it may report, and its callees.
Result = tuple[list[bytes], list[Failure], list[Job]]

_PACKAGES = "tensel", "numpy", "llvmlite", "ml_dtypes"
_PROGRAM = f"import sys; sys.path += sys.argv[2:]; import {__name__} as w; w.main(sys.argv[1])"


class WorkerFailedError(Exception):
    """The worker has ended, or a job raised an error there."""


class Worker:
    def __init__(self, backend: Backend) -> None:
        # `sys.path` may name the current folder, whose files must not stand in for any module. So
        # a worker searches the standard library, and then only where these packages came from.
        packages = (sys.modules[name] for name in _PACKAGES if name in sys.modules)
        path = dict.fromkeys(str(Path(each.__path__[0]).absolute().parent) for each in packages)
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-S", "-c", _PROGRAM, type(backend).__module__, *path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": "", "OPENBLAS_NUM_THREADS": "1"},
            **pipes.DETACHED,  # Ctrl-C is for the compiling process to handle.
        )

    def is_ready(self) -> bool:
        """Waits for the worker's imports, and checks that it runs the same code as this process."""
        with suppress(WorkerFailedError):
            return bool(self._exchange(None) == installation.stamps_at_import())
        return False

    def compile(self, jobs: Sequence[Job], backend: Backend, precision: str) -> list[Result]:
        results: list[Result] = self._exchange((jobs, backend, precision))
        return results

    def _exchange(self, request: object) -> Any:
        requests, replies = self._process.stdin, self._process.stdout
        assert requests is not None and replies is not None
        try:
            if request is not None:
                requests.write(pickle.dumps(request))
                requests.flush()
            return pickle.load(replies)
        except Exception as error:  # Pickling raises errors of many classes.
            raise WorkerFailedError from error

    def end_input(self) -> None:
        """Ends the worker. It also drops any request that is still buffered for a dead one."""
        assert self._process.stdin is not None
        with suppress(OSError):
            self._process.stdin.close()

    def kill(self) -> None:
        self._process.kill()

    def close(self) -> None:
        with suppress(OSError), self._process:  # This closes the pipes, and waits.
            pass


class Workers:
    """Up to `count` workers, which end with the `with` block."""

    def __init__(self, backend: Backend, count: int) -> None:
        self._workers: list[Worker] = []
        self._threads: list[threading.Thread] = []
        with suppress(OSError):
            for _ in range(count if count and _can_start() else 0):
                self._workers.append(Worker(backend))

    @property
    def count(self) -> int:
        return len(self._workers)

    def serve(self, keep_busy: Callable[[Worker], None]) -> None:
        """Calls `keep_busy` once for each worker, on a thread, when that worker is ready."""

        def run(worker: Worker) -> None:
            pipes.survive_broken_pipes_in_this_thread()
            if worker.is_ready() and installation.is_unchanged():
                keep_busy(worker)
            worker.end_input()

        with suppress(RuntimeError):  # The system may refuse another thread.
            for worker in self._workers[len(self._threads) :]:
                (thread := threading.Thread(target=run, args=(worker,))).start()
                self._threads.append(thread)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for worker in self._workers:
            worker.kill()
        for thread in self._threads:
            thread.join()
        for worker in self._workers:
            worker.close()


def _can_start() -> bool:
    """In a frozen or an embedding application, `sys.executable` is that application itself."""
    is_python = Path(sys.executable or "").name.lower().startswith("python")
    return is_python and not hasattr(sys, "frozen") and installation.is_unchanged()


def main(backend_module: str) -> None:
    """The worker's side. Any error ends it, and so does the end of its input."""
    importlib.import_module(backend_module)
    requests, replies = sys.stdin.buffer, sys.stdout.buffer
    sys.stdout = sys.stderr
    reply: Any = installation.stamps_at_import()
    with collecting_rarely():
        while True:
            replies.write(pickle.dumps(reply))
            replies.flush()
            jobs, backend, precision = pickle.load(requests)
            llvm, reply = LlvmCompiler(backend.target), []
            for job in jobs:
                modules, failures, callees = write_alone(job, backend, precision)
                reply.append((llvm.kernel(modules, bool(callees), waits=True), failures, callees))
