"""Converters of cumulative sums and products."""

from __future__ import annotations

from collections.abc import Callable

from tensel.frontend.building.node import Converter, Node
from tensel.relax import Expr, op
from tensel.relax.op.math.scans import LogCumSumExp


def _cumulative(scan: Callable[..., Expr]) -> Converter:
    def convert(x: Expr, axis: Expr, *, exclusive: int, reverse: int, node: Node) -> Expr:
        (chosen,) = node.specialize(node.dims(axis, "the axis", 1), "the axis")
        totals = scan(op.flip(x, chosen) if reverse else x, chosen, exclusive=exclusive)
        return op.flip(totals, chosen) if reverse else totals

    return convert


CONVERTERS: dict[str, Converter] = {
    "CumProd": _cumulative(op.cumprod),
    "CumSum": _cumulative(op.cumsum),
    "LogCumSumExp": lambda x, *, axis: LogCumSumExp(axis, "", False).call(x),
}
