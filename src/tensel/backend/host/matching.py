"""Writes the run-time checks of values against struct info.

For `x: Tensor((n, 2 * n))`, the code reads `n` from the first dimension, where the symbol appears
alone, and checks that the second dimension equals `2 * n`.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from tensel import relax, tir
from tensel.backend.host.values import Scalar, Shape, Tensor, Value
from tensel.backend.llvm.arithmetic import Arithmetic
from tensel.error import ModelError
from tensel.relax.op.shape_rules import as_template
from tensel.relax.signature import describe
from tensel.relax.struct_info import dims_of
from tensel.tir.expr import PrimExpr
from tensel.tir.notation import format_expr

# Where a value is at run time: an LLVM operand, or a register of the evaluator.
Location = TypeVar("Location", str, int)


class Constraint(NamedTuple, Generic[Location]):
    """A dimension, value or shape that must equal what is `found`. `place` names that in errors."""

    pattern: Any
    found: Location
    place: str


def define_symbols(
    constraints: Sequence[Constraint[Location]], known: dict[Any, Location]
) -> dict[PrimExpr, str]:
    """Adds each new symbol that stands alone to `known`. Returns the place that defines each."""
    origins: dict[PrimExpr, str] = {}
    for pattern, found, place in constraints:
        if isinstance(pattern, tir.Var) and pattern not in known:
            known[pattern], origins[pattern] = found, place
    return origins


def mismatch_template(
    pattern: PrimExpr | relax.Var, place: str, origins: Mapping[PrimExpr, str]
) -> str:
    """The error message for finding `{0}` where `pattern` evaluates to `{1}`.

    `origins` names the place from which each symbol was read.
    """
    if isinstance(pattern, tir.IntImm | relax.Var):
        return f"{place} must be {{1}}, not {{0}}"
    if pattern in origins:
        symbol = as_template(repr(format_expr(pattern)))
        return f"{place} is {{0}}, but {origins[pattern]} is {{1}}, and both are {symbol}"
    return f"{place} must be {as_template(format_expr(pattern))} = {{1}}, not {{0}}"


def match(
    arithmetic: Arithmetic,
    named: Iterable[tuple[str, Value, relax.StructInfo]],
    shapes: Mapping[relax.Var, Value],
) -> None:
    """Checks each (name, value, struct info), and defines any new symbols in `arithmetic`.

    `shapes` holds the values of the variables that struct info may name as a tensor's shape. Kind,
    rank and dtype are checked at compile time.
    """
    constraints: list[Constraint[str]] = []

    def constrain(name: str, value: Value, info: relax.StructInfo) -> None:
        match value, info:
            case tuple(), relax.TupleStructInfo() if len(value) == len(info.fields):
                for index, (field, wanted) in enumerate(zip(value, info.fields, strict=True)):
                    constrain(f"field {index} of {name}", field, wanted)
            case Scalar(), relax.PrimStructInfo() if value.dtype == info.dtype:
                if info.value is not None:
                    constraints.append(Constraint(info.value, value.operand, as_template(name)))
            case Tensor() | Shape(), _ if _has_kind_of(value, info):
                dims: Sequence[PrimExpr] = dims_of(info) or ()
                if isinstance(info, relax.TensorStructInfo) and isinstance(info.shape, relax.Var):
                    held = shapes[info.shape]
                    assert isinstance(held, Shape)
                    dims = arithmetic.given_sizes(held.dims)
                for axis, (dim, operand) in enumerate(zip(dims, value.dims, strict=False)):
                    place = f"dimension {axis} of {as_template(name)}"
                    constraints.append(Constraint(dim, operand, place))
            case _ if not isinstance(info, relax.ObjectStructInfo):
                raise ModelError(f"{name} can never be {describe(info)}")

    for each in named:
        constrain(*each)
    origins = define_symbols(constraints, arithmetic.names)
    for pattern, operand, place in constraints:
        if (wanted := arithmetic.size(pattern)) != operand:
            found, expected = (arithmetic.given(each, pattern.dtype) for each in (operand, wanted))
            template = mismatch_template(pattern, place, origins)
            arithmetic.require(found == expected, template, found, expected)


def _has_kind_of(value: Tensor | Shape, info: relax.StructInfo) -> bool:
    """Whether a value has the kind, and any rank and dtype, that the struct info gives."""
    ranks = -1, len(value.dims)
    if isinstance(value, Shape):
        return isinstance(info, relax.ShapeStructInfo) and info.ndim in ranks
    dtypes = "", value.dtype
    return isinstance(info, relax.TensorStructInfo) and info.ndim in ranks and info.dtype in dtypes
