"""Makes random draws pure, so that loops which contain them can be scheduled.

`rand` gives a new value at each evaluation. Binding replaces it by `rand_at`, a pure function of
the call's RNG key, a number for the call site, and the iteration:

    for i, j: y[i, j] = rand() - rand()   ->   y[i, j] = rand_at(0, i, j) - rand_at(1, i, j)

Any schedule, and any number of threads, then gives the same numbers.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import Any

from tensel.ir import summary
from tensel.ir.node import Node
from tensel.ir.traversal import map_children, rewrite, walk
from tensel.tir.analysis import has_random_draw, variables
from tensel.tir.buffer import Buffer
from tensel.tir.expr import Call, ExprLike, IntImm, PrimExpr, as_expr
from tensel.tir.function import PrimFunc
from tensel.tir.stmt import Allocate, BlockRealize, BufferStore, For, While, sequence


def rand_at(dtype: str, site: int, position: Iterable[ExprLike]) -> Call:
    """A bound draw. Within one run of a kernel, equal arguments give the same number."""
    coordinates = (as_expr(each, "int64") for each in position)
    return Call(dtype, "tir.rand_at", [IntImm("int64", site), *coordinates])


def bound_draws(root: object) -> list[Call]:
    nodes = walk(root, having=summary.DRAW)
    return [node for node in nodes if isinstance(node, Call) and node.intrinsic == "rand_at"]


def is_random(function: PrimFunc) -> bool:
    return has_random_draw(function) or bool(bound_draws(function))


def bind_draws(function: PrimFunc) -> PrimFunc:
    """Replaces each `rand()` by `rand_at(site, *position)`. A node used twice is two draws."""
    if not has_random_draw(function):
        return function
    taken = [
        call.args[0].value for call in bound_draws(function) if isinstance(call.args[0], IntImm)
    ]
    sites = itertools.count(max(taken, default=-1) + 1)

    def visit(node: Any, position: list[PrimExpr]) -> Any:
        if not has_random_draw(node):
            return node
        match node:
            case Call(intrinsic="rand"):
                return rand_at(node.dtype, next(sites), position)
            case For():
                outside = map_children(node.replace(body=sequence()), lambda c: visit(c, position))
                return outside.replace(body=visit(node.body, [*position, node.loop_var]))
            case BlockRealize():
                driving, block = set(variables(node.iter_values)), node.block
                kept = [each for each in position if each not in driving]
                init = visit(block.init, kept + [axis.var for axis in block.spatial_axes])
                body = visit(block.body, kept + [axis.var for axis in block.iter_vars])
                node = node.replace(block=block.replace(init=init, body=body))
            case While():
                turns = Buffer([], "int64", "turns")
                counted = node.replace(
                    body=sequence(node.body, BufferStore(turns, turns[()] + 1, []))
                )
                loop = map_children(counted, lambda child: visit(child, [*position, turns[()]]))
                return Allocate(turns, sequence(BufferStore(turns, 0, []), loop))
        return map_children(node, lambda child: visit(child, position))

    return function.with_body(visit(function.body, []))


def with_independent_draws(root: Node, serial: int) -> Any:
    """`root` with draws that are independent of those of any other `serial`."""

    def move(node: Any) -> Any:
        is_draw = isinstance(node, Call) and node.intrinsic == "rand_at"
        return node.replace(args=[*node.args, IntImm("int64", serial)]) if is_draw else node

    return rewrite(root, move, having=summary.DRAW)
