"""Handles to blocks and loops, and the trace: a record of steps that can be printed or replayed."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from tensel.ir.expr import Op
from tensel.ir.syntax import Code, call, infix, list_of
from tensel.ir.traversal import substitute
from tensel.tir.analysis import variables
from tensel.tir.expr import BinaryOp, IntImm, PrimExpr, Var


@dataclass(frozen=True, eq=False)
class BlockRV:
    """A handle to a block, valid wherever later steps move it. RV is TVM's "random variable"."""

    name: str


@dataclass(frozen=True, eq=False)
class LoopRV:
    """A handle to a loop, valid until a step replaces that loop."""

    var: Var


class Step(NamedTuple):
    """A call of a schedule's method."""

    name: str
    args: tuple[Any, ...]
    keywords: dict[str, Any]
    result: Any


def _handles(value: Any) -> Iterator[Any]:
    """The handles in the result of a step, which is None, one handle or a list of them."""
    if isinstance(value, list | tuple):
        yield from value
    elif value is not None:
        yield value


class Trace:
    """The steps that a schedule has applied. Prints as a Python function `apply_trace(sch)`."""

    def __init__(self, steps: Iterable[Step] = ()) -> None:
        self.insts = list(steps)

    def apply_to_schedule(self, sch: Any, remove_postproc: bool = False) -> None:
        """Replays the steps on another schedule. Symbolic dimensions are matched by name."""
        handles: dict[Any, Any] = {}

        def translate(value: Any) -> Any:
            if isinstance(value, list | tuple):
                return [translate(item) for item in value]
            if isinstance(value, PrimExpr):
                return substitute(value, {var: sch.get_var(var.name) for var in variables(value)})
            return handles[value] if isinstance(value, BlockRV | LoopRV) else value

        for name, args, keywords, result in self.insts:
            named = {keyword: translate(value) for keyword, value in keywords.items()}
            again = getattr(sch, name)(*translate(args), **named)
            handles.update(zip(_handles(result), _handles(again), strict=True))

    def as_python(self) -> list[str]:
        """One line for each step."""
        names: dict[Any, str] = {}

        def show(value: Any) -> str:
            if isinstance(value, list | tuple):
                return f"[{', '.join(map(show, value))}]"
            if isinstance(value, PrimExpr):
                return _expression(value).text
            return names[value] if isinstance(value, BlockRV | LoopRV) else repr(value)

        lines = []
        for name, args, keywords, result in self.insts:
            shown = [*map(show, args), *(f"{key}={show(value)}" for key, value in keywords.items())]
            for handle in _handles(result):
                names[handle] = f"{'b' if isinstance(handle, BlockRV) else 'l'}{len(names)}"
            targets = ", ".join(names[handle] for handle in _handles(result))
            targets += "," * (isinstance(result, list | tuple) and len(result) == 1)
            lines.append(f"{targets}{' = ' * bool(targets)}sch.{name}({', '.join(shown)})")
        return lines

    def __str__(self) -> str:
        body = "".join(f"\n    {line}" for line in self.as_python() or ["pass"])
        return f"from tensel import tir\n\n\ndef apply_trace(sch: tir.Schedule) -> None:{body}"

    def show(self, style: str | None = None, black_format: bool | None = None) -> None:
        print(self)


def _expression(part: Any, is_bare: bool = True) -> Code:
    """Python that builds a size, or a part of one. With `is_bare`, an integer needs no dtype."""
    constructor = f"tir.{type(part).__name__}"
    match part:
        case Var():
            return call("sch.get_var", repr(part.name))
        case IntImm() if is_bare and part.dtype != "bool":
            return Code(str(part.value))
        case BinaryOp(a, b):
            left, right = _expression(a, not isinstance(b, IntImm)), _expression(b)
            is_infix = part.symbol in ("+", "-", "*", "//", "%")
            return infix(left, part.symbol, right) if is_infix else call(constructor, left, right)
        case PrimExpr():
            return call(constructor, *(_expression(getattr(part, f), False) for f in part._fields))
        case tuple():
            return list_of(_expression(item, False) for item in part)
    return Code(repr(part.name if isinstance(part, Op) else part))
