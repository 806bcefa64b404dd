"""Which back end serves which target."""

from __future__ import annotations

from tensel.backend.cpu.backend import CpuBackend
from tensel.backend.interface import Backend
from tensel.target import Target


def backend_for(target: Target) -> Backend:
    if not target.gpu:
        return CpuBackend(target)
    from tensel.backend.cuda.backend import CudaBackend  # Most programs never need it.

    return CudaBackend(target)
