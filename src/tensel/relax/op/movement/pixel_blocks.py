"""Depth-to-space and space-to-depth, which move data between channels and blocks of pixels."""

from typing import Any

from tensel.relax.expr import Call, Expr
from tensel.relax.op.movement.manipulate import permute_dims
from tensel.relax.op.movement.views import reshape
from tensel.relax.op.shape_rules import ShapeRules, among, need_at_least, need_rank
from tensel.relax.struct_info import Dims, ShapeExpr
from tensel.tir.op import product


def move_pixel_blocks(
    rules: ShapeRules, x: Expr, dims: Dims, size: int, mode: str, layout: str, to_space: bool
) -> Call:
    """Depth-to-space or its inverse, for blocks of `size` by `size`: reshape, permute and reshape.

    `dims` is the shape of `x`, whose axes `layout` names, as "NHWC" does.
    In mode "CRD" the channels of one block are adjacent. In mode "DCR" they are strided.
    """
    need_rank("the images", dims, 4)
    need_at_least("the block size", size, 1)
    # The factors of each axis, outermost first. "i" and "j" are the row and column within a block,
    # so "hi" is a height that includes the rows of each block.
    channels = "ijc" if among("the mode", mode, ("DCR", "CRD")) == "DCR" else "cij"
    deep = [{"N": "n", "C": channels, "H": "h", "W": "w"}[axis] for axis in layout]
    wide = [{"N": "n", "C": "c", "H": "hi", "W": "wj"}[axis] for axis in layout]
    before, after = (deep, wide) if to_space else (wide, deep)
    sizes: dict[str, Any] = dict.fromkeys("ij", size)
    for factors, dim in zip(before, dims, strict=True):
        block = size ** (len(factors) - 1)
        rules.require(dim % block == 0, f"a dimension of {{}} does not fill blocks of {block}", dim)
        sizes[factors.strip("ij")] = dim // block
    source = "".join(before)
    split = reshape(x, ShapeExpr(rules.simplify(sizes[factor] for factor in source)))
    moved = permute_dims(split, map(source.index, "".join(after)))
    joined = (product(sizes[factor] for factor in factors) for factors in after)
    return reshape(moved, ShapeExpr(rules.simplify(joined)))
