"""Converters of `cond`, `while_loop`, `map` and the scans, which become native control flow."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from tensel.frontend.building.control_flow import Iteration, branch, joined, repeat
from tensel.frontend.building.node import shape_of
from tensel.frontend.torch.site import Converter, Operand, Site
from tensel.relax import Expr, ShapeExpr, op
from tensel.tir.expr import PrimExpr, is_constant

Graph = Callable[..., list[Any]]


def _boxed(site: Site, values: Sequence[Any]) -> list[Any]:
    """Wraps integers in tensors, the form in which they leave a branch or are carried by a loop."""
    return [each if isinstance(each, Expr) else site.operand(each, "int64") for each in values]


def _unboxed(site: Site, values: Sequence[Any]) -> list[Any]:
    """Undoes `_boxed` for the values that PyTorch traced as numbers."""
    pairs = zip(values, site.expected, strict=True)
    return [x if isinstance(like, torch.Tensor) else site.number(x) for x, like in pairs]


def _cond(site: Site, test: Operand, then: Graph, otherwise: Graph, args: Sequence[Any]) -> Any:
    def path(graph: Graph) -> Callable[[], list[Any]]:
        return lambda: _boxed(site, graph(*args))

    return _unboxed(site, branch(site, site.truth(test), path(then), path(otherwise)))


def _while_loop(
    site: Site, test: Graph, body: Graph, first: Sequence[Any], shared: Sequence[Any]
) -> list[Any]:
    def holds(values: Sequence[Any]) -> PrimExpr:
        return site.truth(test(*values, *shared)[0])

    def step(_: PrimExpr, carried: list[Any]) -> Iteration:
        values = _unboxed(site, carried)
        site.emit_requirements()
        following = body(*values, *shared)
        return Iteration(_boxed(site, following), (), holds(following))

    return _unboxed(site, repeat(site, None, _boxed(site, first), step, holds(first))[0])


def _scan(
    site: Site, body: Graph, first: Sequence[Expr], sources: Sequence[Expr], shared: Sequence[Any]
) -> list[Any]:
    count = shape_of(sources[0])[0]
    for each in sources[1:]:
        site.rules.equal(shape_of(each)[0], count, "the numbers of rows")

    def step(at: PrimExpr, carried: list[Any]) -> Iteration:
        rows = (op.strided_slice(x, [0], [at], [at + 1], assume_inbound=True) for x in sources)
        found = body(*carried, *(site.emit(op.squeeze(row, [0])) for row in rows), *shared)
        return Iteration(found[: len(first)], found[len(first) :])

    last, collected = repeat(site, count, first, step)
    stacks = (joined(site, each, 0, new_axis=True) for each in collected)
    return [*last, *(op.reshape(x, ShapeExpr([count, *shape_of(x)[1:]])) for x in stacks)]


def _associative_scan(
    site: Site, combine: Graph, sources: Sequence[Expr], shared: Sequence[Any]
) -> list[Any]:
    """Combines the rows in order. The first row is its own result."""
    count = shape_of(sources[0])[0]
    if is_constant(count, 1):
        return list(sources)
    site.rules.require(count > 0, "cannot scan {} rows", count)
    site.emit_requirements()
    heads = [site.emit(op.strided_slice(x, [0], [0], [1], assume_inbound=True)) for x in sources]
    tails = [site.emit(op.strided_slice(x, [0], [1], [count], None, True)) for x in sources]
    first = [site.emit(op.squeeze(each, [0])) for each in heads]
    later = _scan(site, lambda *args: combine(*args) * 2, first, tails, shared)[len(first) :]
    return [op.concat(pair, 0) for pair in zip(heads, later, strict=True)]


CONVERTERS: dict[str, Converter] = {
    "associative_scan": _associative_scan,
    "cond": _cond,
    "map_impl": lambda site, body, sources, shared: _scan(site, body, [], sources, shared),
    "scan": _scan,
    "while_loop": _while_loop,
}
