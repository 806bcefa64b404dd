"""Traversals of Relay programs that do not use Python's stack, so that any depth works.

`post_order` and `rebuild` serve analyses and rewrites that go from the leaves up. An algorithm that
is naturally recursive, such as type inference, is written as a generator and run by `trampoline`:
where it would say `x = visit(part)`, it says `x = yield visit(part)`.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from tensel.ir.node import Node
from tensel.ir.traversal import children, map_children, post_order, walk
from tensel.relay.adt import (
    Clause,
    Constructor,
    Match,
    Pattern,
    PatternConstructor,
    PatternTuple,
    PatternVar,
)
from tensel.relay.expr import Constant, Expr, GlobalVar, If, Let, Var
from tensel.relay.function import Function

T = TypeVar("T")

# The expressions that have no operands, and mean the same in every scope.
ATOMS = Constant, GlobalVar, Constructor

# A call of a recursive function that is written as a generator. The generator yields each call that
# it makes, and is sent that call's result.
Recursion = Generator["Recursion[Any]", Any, T]


def trampoline(call: Recursion[T]) -> T:
    """Runs a recursive generator to its result, keeping the calls in progress in a list."""
    stack: list[Recursion[Any]] = [call]
    result: Any = None
    while stack:
        try:
            stack.append(stack[-1].send(result))
            result = None
        except StopIteration as finished:
            stack.pop()
            result = finished.value
    return result  # type: ignore[no-any-return]


def syntax_children(node: Node) -> list[Node]:
    """The expressions, clauses and patterns directly inside `node`."""
    return [part for part in children(node) if isinstance(part, Expr | Clause | Pattern)]


def rebuild(root: Node, after: Callable[[Any, Any], Node]) -> Any:
    """Rewrites from the leaves up, keeping shared nodes shared.

    `after(old, new)` returns the replacement of `old`. `new` is `old` with its children replaced.
    """
    done: dict[int, Node] = {}
    for node in post_order(root, syntax_children):
        done[id(node)] = after(node, map_children(node, lambda part: done.get(id(part), part)))
    return done[id(root)]


def rebuild_forwarding(root: Node, forwarded: Mapping[Any, Node]) -> Any:
    """Replaces each key of `forwarded` by its value, in which the same replacements are made.

    Raises `KeyError` with a key that is part of its own value.
    """

    def parts(node: Node) -> list[Node]:
        return [forwarded[node]] if node in forwarded else syntax_children(node)

    done: dict[int, Node] = {}
    for node in post_order(root, parts):
        if any(id(part) not in done for part in parts(node)):
            raise KeyError(next(key for key in forwarded if id(key) not in done))
        if node in forwarded:
            done[id(node)] = done[id(forwarded[node])]
        else:
            done[id(node)] = map_children(node, lambda part: done.get(id(part), part))
    return done[id(root)]


def pattern_vars(pattern: Pattern) -> list[Var]:
    """The variables that a pattern binds, from left to right."""
    parts = walk(pattern, lambda part: isinstance(part, PatternConstructor | PatternTuple))
    return [part.var for part in parts if isinstance(part, PatternVar)]


class Region(NamedTuple):
    """The parts of an expression that have a scope of their own, and the variables bound there.

    A function's body, a branch, a clause and the body of a `Let` are regions.
    """

    binds: Sequence[Var]
    parts: Sequence[Expr]


def operands_and_regions(expr: Expr) -> tuple[Sequence[Expr], Sequence[Region]]:
    """The operands that `expr` always computes in its own scope, and its regions."""
    match expr:
        case Function():
            return (), [Region(expr.params, [expr.body])]
        case Let(value=Function()):  # The function may call itself, so it sees the variable.
            return (), [Region([expr.var], [expr.value, expr.body])]
        case Let():
            return [expr.value], [Region([expr.var], [expr.body])]
        case If():
            return [expr.cond], [Region((), [expr.true_branch]), Region((), [expr.false_branch])]
        case Match():
            return [expr.data], [Region(pattern_vars(c.lhs), [c.rhs]) for c in expr.clauses]
    return [part for part in children(expr) if isinstance(part, Expr)], ()


def subexpressions(expr: Expr) -> list[Expr]:
    """The expressions directly inside `expr`, without the variables that it binds."""
    operands, regions = operands_and_regions(expr)
    return [*operands, *(part for region in regions for part in region.parts)]
