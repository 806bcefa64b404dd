"""Which back end serves which target."""

from __future__ import annotations

from tensel.backend.cpu.backend import CpuBackend
from tensel.backend.cuda.backend import CudaBackend
from tensel.backend.interface import Backend
from tensel.target import Target


def backend_for(target: Target) -> Backend:
    return CudaBackend(target) if target.gpu else CpuBackend(target)
