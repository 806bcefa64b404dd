"""Schedules every loop function of a module, for those who want to see or change the result.

A plain compilation leaves this pass out, and schedules each kernel as it compiles it.
"""

from __future__ import annotations

from tensel import relax, tir
from tensel.ir.module import IRModule
from tensel.optimize.machine import Machine
from tensel.optimize.machine_pass import MachinePass


class ScheduleKernels(MachinePass):
    """Applies `Machine.schedule`, and adds the micro-kernels that the results call.

    for i, j in T.grid(n, 64):              for i in T.parallel(n):
        y[i, j] = x[i, j] + b[j]    ->          for j in T.vectorized(64): ...
    """

    def __init__(self, machine: Machine, precision: str = "float32") -> None:
        super().__init__(machine)
        self._precision = precision

    def transform(self, module: IRModule) -> IRModule:
        builder = relax.BlockBuilder(module)
        for name, function in module.definitions:
            if isinstance(function, tir.PrimFunc):
                scheduled = self.machine.schedule(function, builder.add_func, self._precision)
                builder.update_func(name, scheduled)
        return builder.get()
