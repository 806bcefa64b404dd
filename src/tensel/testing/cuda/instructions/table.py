"""The table from opcodes to the functions that build their steps."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass, field

from tensel.testing.cuda.fault import Array, Fault, require
from tensel.testing.cuda.instructions.operands import Operands, Reader
from tensel.testing.cuda.threads import Threads

# The step that threads jump to when they are done.
EXIT = -1


@dataclass(slots=True)
class Step:
    """An instruction, ready to run on the active threads.

    `run` returns the steps that they jump to, or None to go on. `gate` says which of them can run
    it now; the others wait. `guard` is the predicate of `@p`.
    """

    run: Callable[[Threads], Array | None]
    gate: Reader | None = None
    guard: Reader | None = None
    exits: bool = False
    text: str = ""
    registers: set[str] = field(default_factory=set)


Builder = Callable[..., Step]
_TABLE: list[tuple[str, Builder]] = []


def instruction(pattern: str) -> Callable[[Builder], Builder]:
    """Registers a builder, which is given the operands and the groups of `pattern`.

    The pattern must match the whole opcode, so that no modifier is silently ignored. A dot in it
    stands for itself.
    """

    def register(builder: Builder) -> Builder:
        _TABLE.append((pattern.replace(".", r"\."), builder))
        return builder

    return register


@functools.cache
def _look_up(opcode: str) -> tuple[Builder, tuple[str | None, ...]]:
    for pattern, builder in _TABLE:
        if found := re.fullmatch(pattern, opcode):
            return builder, found.groups()
    raise Fault(f"unknown instruction {opcode}")


def decode(operands: Operands) -> Step:
    builder, groups = _look_up(operands.instruction.opcode)
    step = builder(operands, *groups)
    step.text, step.registers = operands.instruction.text, operands.registers
    if operands.instruction.guard:
        step.guard, step.exits = operands.reader(operands.instruction.guard, "pred"), False
    return step


def elementwise(o: Operands, function: Callable[..., Array], result: str, *sources: str) -> Step:
    """The step `d = function(a, b, ...)`, given the types of d and of the sources."""
    require(len(o) == 1 + len(sources), f"it takes {1 + len(sources)} operands")
    write = o.writer(o[0], result)
    readers = [o.reader(o[i], type_) for i, type_ in enumerate(sources, 1)]
    return Step(lambda t: write(t, function(*[each(t) for each in readers])))
