"""Instructions for the evaluator, which runs what native code cannot. Operands are registers."""

from __future__ import annotations

from typing import Any, NamedTuple


class Load(NamedTuple):
    target: int
    value: Any


class Builtin(NamedTuple):
    """Applies a function of `runtime.builtins` to some settings, then to the operands."""

    target: int
    name: str
    settings: tuple[Any, ...]
    operands: tuple[int, ...]


class Close(NamedTuple):
    """Makes a value of a function of the artifact, with the values that it captures."""

    target: int
    function: str
    captured: tuple[int, ...]


class Invoke(NamedTuple):
    """Calls a function. Without a target it is a tail call."""

    target: int | None
    callee: int
    operands: tuple[int, ...]


class Jump(NamedTuple):
    """Goes on at a position, unless there is a condition and it holds."""

    position: int
    unless: int | None = None


class Return(NamedTuple):
    operand: int


Instruction = Load | Builtin | Close | Invoke | Jump | Return


class Program(NamedTuple):
    """A function. Its first registers hold itself, its arguments, and what it captured."""

    arity: int
    registers: int
    instructions: tuple[Instruction, ...]
