"""Gives each loop function that has no schedule one for the target."""

from __future__ import annotations

from tensel import kernels, relax, tir
from tensel.ir.module import IRModule
from tensel.ir.transform import Pass
from tensel.target import Target


class ScheduleKernels(Pass):
    """Applies `kernels.schedule`, and adds the micro-kernels that it calls.

    for i, j in T.grid(n, 64):              for i in T.parallel(n):
        y[i, j] = x[i, j] + b[j]    ->          for j in T.vectorized(64): ...

    An attention copies its operands anyway, so it is here that `precision` rounds them.
    """

    def __init__(self, target: Target, precision: str = "float32") -> None:
        super().__init__()
        self._target, self._factors = target, "bfloat16" if precision == "bfloat16" else "float32"

    def transform(self, module: IRModule) -> IRModule:
        builder = relax.BlockBuilder(module)
        for name, function in module.definitions:
            if isinstance(function, tir.PrimFunc):
                fast = kernels.schedule(function, self._target, builder.add_func, self._factors)
                builder.update_func(name, fast)
        return builder.get()
