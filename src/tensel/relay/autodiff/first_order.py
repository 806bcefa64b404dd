"""Differentiates a DAG of operators, tuples and branches, by a walk from users to operands.

    fn (%x) { exp(%x) }    gives    %0 = exp(%x); (%0, (pullback((%x,), ones_like(%0), ...),))

The adjoints of an `If` come from a second `If` on the same condition. Its branches compute the
values of the first one's again, because those do not outlive their branch.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from tensel.ir.traversal import map_children, post_order
from tensel.ir.type import TupleType, Type
from tensel.relay import expr as e
from tensel.relay import op
from tensel.relay.analysis.scopes import Scopes
from tensel.relay.autodiff.adjoints import (
    Path,
    at_path,
    float_paths,
    has_floats,
    operand_adjoints,
    seeded_paths,
)
from tensel.relay.function import Function
from tensel.relay.traversal import Recursion, subexpressions, trampoline

# The adjoint of each tensor in a value. One that is missing is zero.
_Adjoint = dict[Path, e.Expr]


def first_order_gradient(function: Function, all_fields: bool) -> e.Expr:
    """The tuple of a typed function's result and the gradients of its parameters."""
    body, walk = function.body, _Backpropagation(function)
    paths = seeded_paths(body.checked_type, all_fields)
    seed: _Adjoint = {path: op.ones_like(at_path(body, path)) for path in paths}
    values = {node: node for node in post_order([body, *function.params], subexpressions)}
    return e.Tuple([body, trampoline(walk.gradients(body, seed, function.params, values))])


def _joined(adjoint: _Adjoint, value: e.Expr, t: Type, path: Path = ()) -> e.Expr:
    """An adjoint as one expression of the type `t`, which is that of `value`."""
    if isinstance(t, TupleType):
        return e.Tuple(_joined(adjoint, value, f, (*path, i)) for i, f in enumerate(t.fields))
    return adjoint[path] if path in adjoint else op.zeros_like(at_path(value, path))


def _split(adjoint: e.Expr, t: Type) -> _Adjoint:
    return {path: at_path(adjoint, path) for path in float_paths(t)}


def _field(adjoint: _Adjoint, index: int) -> _Adjoint:
    return {path[1:]: share for path, share in adjoint.items() if path[0] == index}


def _copies(branch: e.Expr, outer: Mapping[e.Expr, e.Expr]) -> dict[e.Expr, e.Expr]:
    """A new node for each one that a branch computes. `outer` has those for what it is given."""
    values: dict[Any, e.Expr] = dict(outer)
    for node in post_order(branch, lambda node: () if node in outer else subexpressions(node)):
        if isinstance(node, e.Constant):
            values[node] = node
        elif node not in outer:
            values[node] = map_children(
                node, lambda part: values[part] if isinstance(part, e.Expr) else part
            ).replace()
            values[node]._assign(_checked_type_=node.checked_type)
    return values


class _Backpropagation:
    def __init__(self, function: Function) -> None:
        scopes = Scopes(function)
        self._outer_values = scopes.outer_values()
        # The nodes that hold floats which depend on a parameter.
        self._varying: set[e.Expr] = set()
        for node in scopes.order[:-1]:
            depends = isinstance(node, e.Var) or not self._varying.isdisjoint(subexpressions(node))
            if depends and has_floats(node.checked_type):
                self._varying.add(node)

    def _operands(self, node: e.Expr) -> Sequence[e.Expr]:
        return self._outer_values.get(node, ()) if isinstance(node, e.If) else subexpressions(node)

    def gradients(
        self,
        result: e.Expr,
        seed: _Adjoint,
        inputs: Sequence[e.Expr],
        values: Mapping[e.Expr, e.Expr],
    ) -> Recursion[e.Tuple]:
        """The tuple of the adjoints of `inputs`, if that of `result` is `seed`.

        `values` has the expression that stands for each node in the code being written.
        """
        adjoints: dict[e.Expr, _Adjoint] = defaultdict(dict, {result: dict(seed)})
        given = set(inputs)

        def varying_operands(node: e.Expr) -> list[e.Expr]:
            return [] if node in given else [x for x in self._operands(node) if x in self._varying]

        for node in reversed(post_order(result, varying_operands)):
            if adjoints[node] and varying_operands(node):
                for operand, shares in (yield from self._shares(node, adjoints[node], values)):
                    total = adjoints[operand]
                    for path, share in shares.items():
                        total[path] = op.add(total[path], share) if path in total else share
        return e.Tuple(_joined(adjoints[x], values[x], x.checked_type) for x in inputs)

    def _shares(
        self, node: e.Expr, adjoint: _Adjoint, values: Mapping[e.Expr, e.Expr]
    ) -> Recursion[list[tuple[e.Expr, _Adjoint]]]:
        """What a node adds to the adjoint of each of its operands."""
        if isinstance(node, e.Tuple):
            return [(field, _field(adjoint, index)) for index, field in enumerate(node.fields)]
        if isinstance(node, e.TupleGetItem):
            return [(node.tuple_value, {(node.index, *p): share for p, share in adjoint.items()})]
        operands = self._operands(node)
        wanted = [index for index, operand in enumerate(operands) if operand in self._varying]
        varying = [operands[index] for index in wanted]
        if isinstance(node, e.If):
            branches = []
            for branch in node.true_branch, node.false_branch:
                copies = _copies(branch, {operand: values[operand] for operand in operands})
                branches.append((yield self.gradients(branch, adjoint, varying, copies)))
            chosen = e.If(values[node.cond], branches[0], branches[1])
            shares = [at_path(chosen, (index,)) for index in range(len(varying))]
        else:
            call = values[node]
            assert isinstance(call, e.Call)
            shares = operand_adjoints(call, _joined(adjoint, call, node.checked_type), wanted)
        return [
            (x, _split(share, x.checked_type)) for x, share in zip(varying, shares, strict=True)
        ]
