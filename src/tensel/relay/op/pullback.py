"""The one operator that differentiates all others, by the graph IR's own gradient rules.

    pullback((%x, %w), %g, operator="nn.dense", operand=1, attrs=...)

is the gradient of `sum(nn.dense(%x, %w) * %g)` with respect to `%w`. Its translation translates
the operator, and differentiates the graph operators that result. Those are differentiable in turn.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tensel import relax
from tensel.error import ModelError, UnsupportedError
from tensel.ir.expr import Op
from tensel.ir.node import Node
from tensel.ir.type import TupleType, Type
from tensel.relax import op as R
from tensel.relax.op import terms
from tensel.relax.op.adjoints import pullback as graph_pullback
from tensel.relax.struct_info import TupleStructInfo
from tensel.relay.op.record import Attrs
from tensel.relay.op.table import OPERATORS, CallSite, register, translate


class PullbackAttrs(Attrs):
    operator: str
    operand: int
    attrs: Node | None = None


def _renamed(site: CallSite, value: relax.Expr) -> relax.Expr:
    """`value` with a new variable for each tensor, to tell it from an equal other operand."""
    if isinstance(value.struct_info, TupleStructInfo):
        return site.emit(relax.Tuple(_renamed(site, field) for field in site.fields(value)))
    return site.builder.emit(value)


def _shaped_like(site: CallSite, adjoint: relax.Expr, info: Any) -> relax.Expr:
    """The adjoint with the result's own symbolic dimensions, which `Any` may have hidden."""
    if isinstance(info, TupleStructInfo):
        pairs = zip(site.fields(adjoint), info.fields, strict=True)
        return relax.Tuple(_shaped_like(site, *pair) for pair in pairs)
    return adjoint if adjoint.struct_info == info else site.builder.match_cast(adjoint, info)


def _translate(
    site: CallSite, attrs: PullbackAttrs, operands: relax.Expr, adjoint: relax.Expr
) -> Any:
    builder, args = site.builder, site.fields(operands)
    operand = args[attrs.operand] = _renamed(site, args[attrs.operand])
    with builder._open_sequence() as blocks:
        result = translate(Op.get(attrs.operator), attrs.attrs, builder, args)
    bindings = [binding for block in blocks for binding in block.bindings]
    if any(
        isinstance(b, relax.MatchCast) and terms.is_differentiable(b.struct_info) for b in bindings
    ):
        raise UnsupportedError(f"cannot differentiate {attrs.operator}: data decides its shape")
    for binding in bindings:
        builder.emit_normalized(binding)
    leaves, adjoint = site.tensors(operand), _shaped_like(site, adjoint, result.struct_info)
    values: dict[relax.Expr, relax.Expr] = {each.var: each.value for each in bindings}
    try:
        found = iter(graph_pullback(result, adjoint, leaves, values.get))
    except UnsupportedError as error:
        raise UnsupportedError(f"cannot differentiate {attrs.operator}: {error}") from None

    def gradient_of(value: relax.Expr) -> relax.Expr:
        if isinstance(value, relax.Tuple):
            return relax.Tuple(map(gradient_of, value.fields))
        return R.zeros_like(value) if (share := next(found)) is None else share

    return gradient_of(operand)


def _type_of_operand(attrs: Any, types: Sequence[Type]) -> Type:
    match attrs, types:
        case PullbackAttrs(operand=index), [TupleType(fields=fields), _] if (
            0 <= index < len(fields)
        ):
            return fields[index]
    raise ModelError("takes a tuple of operands and an adjoint, and the index of one operand")


pullback = OPERATORS["pullback"] = replace(
    register("pullback", PullbackAttrs, arity=2)(_translate), type_rule=_type_of_operand
)
