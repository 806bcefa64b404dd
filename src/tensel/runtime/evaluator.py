"""Runs programs. It keeps its own stack, so recursion does not depend on Python's limit."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tensel.error import AllocationError, ArgumentError
from tensel.runtime.builtins import BUILTINS
from tensel.runtime.program import Builtin, Close, Invoke, Jump, Load, Program
from tensel.runtime.tensor import convert

_DEEPEST = 1_000_000


@dataclass(frozen=True, eq=False, repr=False)
class Closure:
    """A function of a compiled model, as a value. Python can call it."""

    evaluator: Evaluator
    function: str
    captured: tuple[Any, ...]

    def __call__(self, *args: Any) -> Any:
        return convert(self.evaluator.call(self, args))

    def with_last(self, values: tuple[Any, ...]) -> Closure:
        """The function with its last arguments given."""
        return replace(self, captured=(*values, *self.captured))

    def __repr__(self) -> str:
        return f"<closure of {self.function}>"


BUILTINS["make_closure"] = Closure.with_last


class Evaluator:
    """`native(name, args)` calls those functions of the artifact that are not programs."""

    def __init__(
        self, programs: Mapping[str, Program], native: Callable[[str, Sequence[Any]], Any]
    ) -> None:
        self._programs, self._native = programs, native

    def _is_program(self, callee: Any) -> bool:
        is_ours = isinstance(callee, Closure) and callee.evaluator is self
        return is_ours and callee.function in self._programs

    def _call_out(self, callee: Any, args: Sequence[Any]) -> Any:
        if isinstance(callee, Closure) and callee.evaluator is self:
            return self._native(callee.function, [*args, *callee.captured])
        if not callable(callee):
            raise ArgumentError(f"a {type(callee).__name__} cannot be called")
        return callee(*(convert(arg) if type(arg) is not list else arg for arg in args))

    def _enter(self, callee: Closure, args: Sequence[Any]) -> tuple[Program, list[Any]]:
        program = self._programs[callee.function]
        if (wanted := program.arity - len(callee.captured)) != len(args):
            raise ArgumentError(f"{callee.function!r} takes {wanted} arguments, not {len(args)}")
        registers = [callee, *args, *callee.captured]
        return program, registers + [None] * (program.registers - len(registers))

    def call(self, callee: Closure, args: Sequence[Any]) -> Any:
        if not self._is_program(callee):
            return self._call_out(callee, args)
        (program, registers), position = self._enter(callee, args), 0
        # The calls that wait for a result: where each goes on, and the register that it goes to.
        stack: list[tuple[Program, list[Any], int, int]] = []
        while True:
            step, position = program.instructions[position], position + 1
            if isinstance(step, Builtin):
                operands = [registers[each] for each in step.operands]
                registers[step.target] = BUILTINS[step.name](*step.settings, *operands)
                continue
            if isinstance(step, Load):
                registers[step.target] = step.value
                continue
            if isinstance(step, Close):
                captured = tuple(registers[each] for each in step.captured)
                registers[step.target] = Closure(self, step.function, captured)
                continue
            if isinstance(step, Jump):
                if step.unless is None or not registers[step.unless]:
                    position = step.position
                continue
            if isinstance(step, Invoke):
                callee, args = registers[step.callee], [registers[each] for each in step.operands]
                if self._is_program(callee):
                    if step.target is not None:
                        stack.append((program, registers, position, step.target))
                    if len(stack) > _DEEPEST:
                        raise AllocationError("recursion is too deep")
                    (program, registers), position = self._enter(callee, args), 0
                    continue
                result = self._call_out(callee, args)
                if step.target is not None:
                    registers[step.target] = result
                    continue
            else:
                result = registers[step.operand]
            if not stack:
                return result
            program, registers, position, target = stack.pop()
            registers[target] = result
