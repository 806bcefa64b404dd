"""`cond` and `while_loop`, as native control flow."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from tensel.frontend.building.control import Step, branch, repeat
from tensel.frontend.torch.site import Converter, Operand, Site
from tensel.relax import Expr
from tensel.tir.expr import PrimExpr

Graph = Callable[..., list[Any]]


def _boxed(site: Site, values: Sequence[Any]) -> list[Any]:
    """Integers cross a branch, or go round a loop, as tensors."""
    return [each if isinstance(each, Expr) else site.operand(each, "int64") for each in values]


def _unboxed(site: Site, values: Sequence[Any]) -> list[Any]:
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

    def step(_: PrimExpr, carried: list[Any]) -> Step:
        values = _unboxed(site, carried)
        site.emit_requirements()
        following = body(*values, *shared)
        return Step(_boxed(site, following), (), holds(following))

    return _unboxed(site, repeat(site, None, _boxed(site, first), step, holds(first))[0])


CONVERTERS: dict[str, Converter] = {"cond": _cond, "while_loop": _while_loop}
