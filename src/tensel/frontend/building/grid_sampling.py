"""Grid sampling: interpolating images at the points of a grid."""

from __future__ import annotations

from tensel.frontend.building.axes import reshaped
from tensel.frontend.building.node import Node, cast, dtype_of, shape_of
from tensel.ir import dtype as dtypes
from tensel.relax import Expr, ShapeExpr, const, op
from tensel.relax.op.shape_rules import among, need_rank
from tensel.relax.op.vision.grid_sampling import SamplePoints
from tensel.relax.op.vision.interpolation import working_dtype
from tensel.tir.op import product


def grid_sample(
    node: Node, x: Expr, grid: Expr, method: str, padding: str, align_corners: bool
) -> Expr:
    """Samples the images `x` at the points of `grid`.

    A point's coordinates run from -1 to 1 over the image, and start with that of the last axis.
    """
    batch, channels, *sizes = shape_of(x)
    rank, counts = len(sizes), shape_of(grid)[1:-1]
    dtype, real = dtype_of(x), working_dtype(dtype_of(grid))
    need_rank("the grid", shape_of(grid), rank + 2)
    node.rules.same_shape([batch, *counts, rank], shape_of(grid), "the images and grid")
    mirror = "reflect" if align_corners else "symmetric"
    paddings = {"zeros": "zeros", "border": "edge", "reflection": mirror}
    sample = SamplePoints(method, paddings[among("padding_mode", padding, paddings)])
    rows = cast(node.emit(reshaped(grid, batch, product(counts), rank)), real)
    points = []
    for axis, size in enumerate(sizes):
        doubled = op.add(op.take(rows, const(rank - 1 - axis), 2, "clip"), const(1, real))
        span = op.from_scalars([size - 1 if align_corners else size], [], real)
        scaled = op.subtract(op.multiply(doubled, span), const(0 if align_corners else 1, real))
        points.append(op.multiply(scaled, const(0.5, real)))
    if sample.method != "nearest" and not dtypes.is_float(dtype):
        x = cast(x, working_dtype(dtype))
    values = sample.call(reshaped(x, batch, channels, product(sizes)), ShapeExpr(sizes), points)
    return reshaped(cast(node.emit(values), dtype), batch, channels, *counts)
