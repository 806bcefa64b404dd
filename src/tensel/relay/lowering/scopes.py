"""Where each node of a DAG is computed: once, in the innermost scope that holds all its uses."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce

from tensel.relay.adt import Constructor
from tensel.relay.expr import Constant, Expr, GlobalVar, Let, Var
from tensel.relay.function import Function
from tensel.relay.traversal import post_order, split, subexpressions

# For each `If`, `Match` and `Function`, what its branches or its body take from around it.
Imports = dict[Expr, list[Expr]]


@dataclass(eq=False)
class _Scope:
    """A branch, a clause or a body. A `Let` opens none: its variable joins the scope it is in."""

    owner: Expr
    outer: _Scope | None
    depth: int
    bound: set[Var]


def _common(a: _Scope, b: _Scope) -> _Scope:
    while a is not b:
        a, b = (a, b) if a.depth >= b.depth else (b, a)
        assert a.outer is not None
        a = a.outer
    return a


def _operands(node: Expr) -> list[tuple[Expr, Iterable[Var] | None]]:
    """In order of evaluation. One that has a scope of its own comes with the variables of that."""
    if isinstance(node, Let):
        return [(node.value, None), (node.body, None)]
    operands, regions = split(node)
    return [*((x, None) for x in operands), *((x, r.binds) for r in regions for x in r.parts)]


def operands_first(root: Expr) -> list[Expr]:
    """The variables of an expression and all that it computes, each once."""
    nodes = post_order(root, subexpressions)
    return [node for node in nodes if not isinstance(node, Constant | GlobalVar | Constructor)]


def imports_of(function: Function) -> Imports:
    order = operands_first(function)
    uses: dict[Expr, list[_Scope]] = {node: [] for node in order}
    uses[function].append(_Scope(function, None, 0, set()))
    homes: dict[Expr, _Scope] = {}
    for node in reversed(order):
        if isinstance(node, Var):
            continue
        home = homes[node] = reduce(_common, uses[node])
        if isinstance(node, Let):
            home.bound.add(node.var)
        for operand, bound in _operands(node):
            if operand in uses:
                inner = home if bound is None else _Scope(node, home, home.depth + 1, set(bound))
                uses[operand].append(inner)
    imports: Imports = {}
    for node in order:
        for scope in uses[node]:
            while scope.outer and scope is not homes.get(node) and node not in scope.bound:
                if (taken := imports.setdefault(scope.owner, []))[-1:] == [node]:
                    break
                taken.append(node)
                scope = scope.outer
    return imports
