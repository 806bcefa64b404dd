"""The base classes of the passes that ask a `Machine`, and of their rewriters."""

from __future__ import annotations

from tensel.ir.module import IRModule
from tensel.ir.transform import Pass
from tensel.optimize.machine import Machine
from tensel.relax.dpl.rules import PatternRewriter


class MachineRewriter(PatternRewriter):
    def __init__(self, mod: IRModule, machine: Machine) -> None:
        super().__init__(mod)
        self.machine = machine


class MachinePass(Pass):
    """A pass for one machine. Subclasses give a `rewriter`, or override `transform`."""

    rewriter: type[MachineRewriter]

    def __init__(self, machine: Machine, name: str | None = None) -> None:
        super().__init__(name)
        self.machine = machine

    def transform(self, module: IRModule) -> IRModule:
        return self.rewriter(module, self.machine).apply()
