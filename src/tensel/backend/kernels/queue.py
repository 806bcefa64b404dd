"""Gets the object code of a module's kernels: from the cache, from workers, or by compiling here.

Each kernel is an object file of its own, for a GPU with a module of PTX, and is looked up before it
is scheduled. So the cache serves any model that has a layer of the same kind.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from dataclasses import astuple
from typing import NamedTuple

from tensel.backend.interface import Backend
from tensel.backend.kernels.job import Job, write_alone
from tensel.backend.kernels.workers import Worker, WorkerFailedError, Workers
from tensel.backend.llvm.compiler import LlvmCompiler, ObjectCache
from tensel.backend.llvm.text import Failure
from tensel.ir.traversal import post_order, walk
from tensel.reporting import progress

# A worker takes up to this many jobs at once, since each exchange with it waits for this thread.
_LARGEST_BATCH = 4


_Modules = Sequence[bytes | Future[bytes]]


class _Code(NamedTuple):
    modules: _Modules
    failures: list[Failure]
    callee_keys: list[str]


class KernelQueue:
    """Workers start on the jobs as soon as they are added. `finish` does the rest."""

    def __init__(
        self,
        backend: Backend,
        precision: str,
        llvm: LlvmCompiler,
        cache: ObjectCache | None,
        workers: Workers,
    ) -> None:
        self._backend, self._precision = backend, precision
        self._llvm, self._cache, self._workers = llvm, cache, workers
        self._added: dict[str, None] = {}
        self._known: set[str] = set()
        self._done: dict[str, _Code] = {}
        self._cached: set[str] = set()
        # The condition guards all of the state, and signals a change of the two below.
        self._changed = threading.Condition()
        self._waiting: deque[Job] = deque()
        self._with_workers = 0

    def add(self, jobs: Iterable[Job]) -> None:
        """The largest go first, so that all cores finish together."""
        new = {job.key: job for job in jobs if job.key not in self._added}
        self._added.update(dict.fromkeys(new))
        with self._changed:
            self._enqueue(sorted(new.values(), key=lambda job: sum(1 for _ in walk(job.function))))
        self._workers.serve(self._serve)

    def _enqueue(self, jobs: Iterable[Job]) -> None:
        for job in jobs:
            if job.key not in self._known and not self._load(job.key):
                self._known.add(job.key)
                self._waiting.appendleft(job)
        self._changed.notify_all()

    def _cache_key(self, key: str) -> str:
        assert self._cache is not None
        return self._cache.key_of(astuple(self._backend.target), self._precision, key)

    def _load(self, key: str) -> bool:
        """Takes a kernel from the cache, if that has it and all that it calls."""
        if self._cache is None or (found := self._cache.get(self._cache_key(key))) is None:
            return False
        code, (failures, callees) = found
        if not all(each in self._known or self._load(each) for each in callees):
            return False
        self._done[key] = _Code(code, [Failure(*each) for each in failures], callees)
        self._known.add(key)
        self._cached.add(key)
        return True

    def _record(
        self, job: Job, code: _Modules, failures: list[Failure], callees: list[Job]
    ) -> None:
        self._done[job.key] = _Code(code, failures, [each.key for each in callees])
        self._enqueue(callees)

    def _serve(self, worker: Worker) -> None:
        """Runs on a thread of its own, and keeps one worker busy while there are jobs."""
        while True:
            with self._changed:
                share = len(self._waiting) // (_LARGEST_BATCH * (self._workers.count + 1))
                count = min(max(share, 1), _LARGEST_BATCH, len(self._waiting))
                if not (batch := [self._waiting.popleft() for _ in range(count)]):
                    return
                self._with_workers += 1
            try:
                results = worker.compile(batch, self._backend, self._precision)
            except WorkerFailedError:
                results = None
            with self._changed:
                self._with_workers -= 1
                if results is None:  # If a job is at fault, `finish` will raise its error.
                    self._waiting.extendleft(batch)
                    self._changed.notify_all()
                    return
                for job, result in zip(batch, results, strict=True):
                    self._record(job, *result)

    def finish(self) -> tuple[dict[str, list[bytes]], list[Failure]]:
        """The code by key, in an order that timing cannot change, and its possible failures."""
        while job := self._next():
            progress.step(f"kernel {len(self._done) + 1} of {len(self._known)}")
            modules, failures, callees = write_alone(job, self._backend, self._precision)
            # With workers, the other cores are busy. Without, LLVM runs on one of them.
            code = self._llvm.kernel(modules, bool(callees), waits=self._workers.count > 0)
            with self._changed:
                self._record(job, code, failures, callees)
        keys = post_order(list(self._added), lambda key: self._done[key].callee_keys, str)
        objects = {key: list(map(_finished, self._done[key].modules)) for key in keys}
        if self._cache is not None:
            new = (key for key in keys if key not in self._cached)
            self._cache.put({self._cache_key(k): (objects[k], self._done[k][1:]) for k in new})
        failures = [failure for key in keys for failure in self._done[key].failures]
        return objects, list(dict.fromkeys(failures))

    def _next(self) -> Job | None:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or not self._with_workers)
            return self._waiting.popleft() if self._waiting else None


def _finished(code: bytes | Future[bytes]) -> bytes:
    return code if isinstance(code, bytes) else code.result()
