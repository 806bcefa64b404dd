"""Reverse-mode differentiation of one call, and of a nested expression of operators."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tensel.error import UnsupportedError
from tensel.ir.traversal import post_order
from tensel.relax.expr import (
    Call,
    Expr,
    Tuple,
    TupleGetItem,
)
from tensel.relax.op.definition import Operator, definition_of, fields_of
from tensel.relax.op.terms import (
    Term,
    as_expression,
    as_operand,
    fields_of_tuple,
    is_differentiable,
    operands_of,
    or_zeros,
    with_struct_info,
)
from tensel.relax.struct_info import (
    TupleStructInfo,
)


def partials(call: Call, result: Expr, adjoint: Any) -> list[Any]:
    """For each operand of a call, its share of the adjoint of the call's `result`.

    A share is a term, a list for a tuple, None for zeros, or `NotImplemented` if it has no rule.
    """
    operator = definition_of(call)
    shares = [NotImplemented] * len(call.args)
    if not is_differentiable(result.struct_info):
        return [None] * len(call.args)
    if isinstance(operator, Operator):
        operands = list(map(as_operand, call.args))
        found = operator.gradient(adjoint, as_operand(result), *operands)
        if found is NotImplemented:
            found = _through_decomposition(operator, call, adjoint)
        found = found if isinstance(found, list | tuple) else [found]
        shares[: len(found)] = found[: len(shares)]
    return list(map(_fitted, shares, call.args))


def _fitted(share: Any, operand: Expr) -> Any:
    """A share in the dtype of its operand. What holds no floats has none."""
    if not is_differentiable(operand.struct_info):
        return None
    if isinstance(share, list):
        return list(map(_fitted, share, fields_of_tuple(operand)))
    return share.astype(Term(operand).dtype) if isinstance(share, Term) else share


def _through_decomposition(operator: Operator, call: Call, adjoint: Any) -> Any:
    is_tuple = [isinstance(arg.struct_info, TupleStructInfo) for arg in call.args]
    args = [
        Tuple(fields_of_tuple(x)) if each else x
        for x, each in zip(call.args, is_tuple, strict=True)
    ]
    if (parts := operator.decompose(None, *args)) is None:
        return NotImplemented
    groups = [list(x.fields) if isinstance(x, Tuple) else [x] for x in args]
    found = iter(_pullback(parts, adjoint, [leaf for group in groups for leaf in group]))
    shares = [[next(found) for _ in group] for group in groups]
    return [share if each else share[0] for share, each in zip(shares, is_tuple, strict=True)]


def no_rule(call: Call, position: int) -> UnsupportedError:
    name = getattr(call.op, "name", "this call").removeprefix("relax.")
    return UnsupportedError(f"{name} has no gradient with respect to its operand {position}")


def added(a: Any, b: Any, add: Callable[[Term, Term], Term] = Term.__add__) -> Any:
    """The sum of two adjoints."""
    if a is None or b is None:
        return b if a is None else a
    if isinstance(a, list):
        return [added(*pair, add) for pair in zip(a, b, strict=True)]
    return add(a, b)


def in_field(item: TupleGetItem, adjoint: Any) -> list[Any]:
    """The adjoint of a tuple, from that of one field."""
    count = len(fields_of(item.tuple_value.struct_info))
    return [adjoint if index == item.index else None for index in range(count)]


# Gives the value that is bound to a variable, or None.
Lookup = Callable[[Expr], Expr | None]


def _pullback(
    root: Expr, adjoint: Any, leaves: Sequence[Expr], lookup: Lookup = lambda _: None
) -> list[Any]:
    given = {id(leaf) for leaf in leaves}

    def sources(expr: Expr) -> Sequence[Expr]:
        if id(expr) in given:
            return ()
        return operands_of(expr) if (bound := lookup(expr)) is None else [bound]

    order = post_order(with_struct_info(root), sources)
    varying = {id(leaf) for leaf in leaves if is_differentiable(leaf.struct_info)}
    for expr in order:
        if id(expr) not in given and is_differentiable(expr.struct_info):
            varying.update([id(expr)] * any(id(each) in varying for each in sources(expr)))
    adjoints = {id(root): adjoint}
    for expr in reversed(order):
        if id(expr) in given or id(expr) not in varying or (own := adjoints.get(id(expr))) is None:
            continue
        if isinstance(expr, Call):
            shares = partials(expr, expr, own)
        elif isinstance(expr, TupleGetItem):
            shares = [in_field(expr, own)]
        else:
            shares = own if isinstance(expr, Tuple) else [own]
        for position, (operand, share) in enumerate(zip(sources(expr), shares, strict=True)):
            if id(operand) in varying:
                if share is NotImplemented:
                    raise no_rule(expr, position)
                adjoints[id(operand)] = added(adjoints.get(id(operand)), share)
    return [adjoints.pop(id(leaf), None) for leaf in leaves]


def adjoints_of(root: Term, adjoint: Term, leaves: Sequence[Term]) -> list[Any]:
    """`pullback`, on terms."""
    return _pullback(root.expr, adjoint, [leaf.expr for leaf in leaves])


def pullback(
    root: Expr, adjoint: Expr, leaves: Sequence[Expr], lookup: Lookup = lambda _: None
) -> list[Expr | None]:
    """The adjoint of each leaf of a nested expression of operators, from that of its root.

    Each is a nested expression, or None for zeros. A leaf that is listed twice gets all of its
    adjoint the first time. `lookup` leads through the variables of an expression that is bound.
    """
    found = _pullback(root, as_operand(with_struct_info(adjoint)), leaves, lookup)
    return [
        None if share is None else as_expression(or_zeros(share, as_operand(leaf)))
        for share, leaf in zip(found, leaves, strict=True)
    ]
