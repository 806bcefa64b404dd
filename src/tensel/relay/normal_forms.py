"""Converts between the two ways to share a value: a variable, and a node with several users."""

from __future__ import annotations

from collections import ChainMap
from typing import Any

from tensel.ir.traversal import map_children
from tensel.relay import adt
from tensel.relay import expr as e
from tensel.relay.analysis.scopes import Scopes
from tensel.relay.function import Function
from tensel.relay.simplification import FunctionRewrite, is_movable, without_bindings
from tensel.relay.steps import Steps
from tensel.relay.traversal import Recursion, operands_and_regions, trampoline


class ToANormalForm(FunctionRewrite):
    """Binds every value to a variable, in the order of evaluation, so that no node is shared.

    add(exp(%x), %x)    becomes    let %v = exp(%x); let %v_1 = add(%v, %x); %v_1
    """

    def __init__(self) -> None:
        super().__init__(opt_level=1)

    def rewrite(self, function: Function) -> Any:
        outer_values = Scopes(function).outer_values()

        def block(result: e.Expr, named: ChainMap[e.Expr, e.Expr]) -> Recursion[e.Expr]:
            steps = Steps()
            return steps.then((yield bind(result, steps, named.new_child())))

        def bind(
            node: e.Expr, steps: Steps, named: ChainMap[e.Expr, e.Expr], var: e.Var | None = None
        ) -> Recursion[e.Expr]:
            """The variable or the name for `node`, which is bound to `var` if that is given."""
            if isinstance(node, e.Var | e.GlobalVar | adt.Constructor) or node in named:
                atom = named.get(node, node)
                return atom if var is None else steps.add(atom, var)
            if isinstance(node, e.Let):
                yield bind(node.value, steps, named, node.var)
                named[node] = yield bind(node.body, steps, named, var)
                return named[node]
            new: dict[int, Any] = {}
            operands, regions = operands_and_regions(node)
            for operand in operands:
                new[id(operand)] = yield bind(operand, steps, named)
            for shared in outer_values.get(node, ()):
                yield bind(shared, steps, named)
            bodies = []
            for region in regions:
                bodies.append((yield block(region.parts[0], named)))
            named[node] = steps.add(_with_parts(node, new, bodies), var or "v")
            return named[node]

        return function.replace(body=trampoline(block(function.body, ChainMap())))


def _with_parts(node: e.Expr, operands: dict[int, Any], bodies: list[e.Expr]) -> e.Expr:
    """`node` with new operands, by the ids of the old ones, and a new body for each region."""
    match node:
        case Function():
            return node.replace(body=bodies[0])
        case e.If():
            return e.If(operands[id(node.cond)], bodies[0], bodies[1], node.span)
        case adt.Match():
            clauses = [
                adt.Clause(old.lhs, body) for old, body in zip(node.clauses, bodies, strict=True)
            ]
            return node.replace(data=operands[id(node.data)], clauses=clauses)
    return map_children(node, lambda part: operands.get(id(part), part))


class ToGraphNormalForm(FunctionRewrite):
    """Replaces each variable that is bound to operators, tuples or atoms by its value.

    let %v = exp(%x); add(%v, %v)    becomes    %0 = exp(%x); add(%0, %0)
    """

    def __init__(self) -> None:
        super().__init__(opt_level=1)

    def rewrite(self, function: Function) -> Any:
        return without_bindings(function, lambda let: is_movable(let.value))
