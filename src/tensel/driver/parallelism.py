"""How many processes a compilation uses."""

from __future__ import annotations

import os

from tensel import relax
from tensel.backend.interface import Backend
from tensel.backend.kernels.workers import Workers
from tensel.error import ArgumentError
from tensel.ir.module import IRModule
from tensel.runtime.thread_count import thread_count

# A worker takes as long to start as a handful of kernels, which is about what this many calls need.
_CALLS_PER_WORKER = 64
# Beyond this, the graph passes take far longer than the kernels. Each worker needs about 100 MB.
_MOST_PROCESSES = 16


def workers_for(module: IRModule, backend: Backend) -> Workers:
    """Starts as many workers as the module's size repays, and as there are other cores."""
    text = os.environ.get("TENSEL_COMPILE_JOBS") or str(min(thread_count(None), _MOST_PROCESSES))
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentError(f"TENSEL_COMPILE_JOBS must be a positive whole number, not {text!r}")
    graphs = (each for _, each in module.definitions if isinstance(each, relax.Function))
    wanted = sum(len(each.body.bindings) for each in graphs) // _CALLS_PER_WORKER
    return Workers(backend, min(int(text) - 1, wanted))
