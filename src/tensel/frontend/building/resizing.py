"""The size of an image axis after it is scaled by a float."""

from __future__ import annotations

from tensel import tir
from tensel.frontend.building.node import Node
from tensel.tir.expr import PrimExpr

# A scale with at most this denominator, such as 2 or 3/8, is applied in integer arithmetic, which
# the simplifier can reason about.
LARGEST_EXACT_DENOMINATOR = 256


def scaled_size(node: Node, size: PrimExpr, scale: float, dtype: str) -> PrimExpr:
    """`floor(size * scale)`. A scale that is no simple fraction multiplies in the float `dtype`."""
    numerator, denominator = float(scale).as_integer_ratio()
    if denominator <= LARGEST_EXACT_DENOMINATOR:
        return size * numerator // denominator
    return truncated_size(node, size.astype(dtype) * tir.const(scale, dtype))


def truncated_size(node: Node, size: PrimExpr) -> PrimExpr:
    """A float rounded down, as a constant or a new symbol: nothing can be proved of its formula."""
    (whole,) = node.rules.simplify([size.astype("int64")])
    return whole if isinstance(whole, tir.IntImm) else node.size(whole)
