"""Recognises a matrix product in a stage, from its loads alone."""

from __future__ import annotations

from typing import NamedTuple

from tensel import tir
from tensel.ir import dtype as dtypes
from tensel.tir.analysis import loads, variables
from tensel.tir.expr import is_constant
from tensel.tir.stage import Stage


class Contraction(NamedTuple):
    """`result[..., column] = sum over depth of left * right`, where only `right` has the column.

    Only `left` has the rows. Batches are the other axes.
    """

    left: tir.BufferLoad
    right: tir.BufferLoad
    batches: list[tir.IterVar]
    rows: list[tir.IterVar]
    column: tir.IterVar
    depth: tir.IterVar


def as_contraction(stage: Stage) -> Contraction | None:
    term, dtype = stage.value, stage.buffer.dtype
    if len(stage.reduced) != 1 or not stage.spatial or dtypes.is_half(dtype) or dtype == "bool":
        return None
    if not isinstance(stage.store.value, tir.Add) or not isinstance(term, tir.Mul):
        return None
    assert stage.init is not None
    start, (*outer, column), depth = stage.init.value, stage.spatial, stage.reduced[0]
    if getattr(start, "value", None) != 0 or not is_constant(depth.dom.min, 0):
        return None
    for left, right in (term.a, term.b), (term.b, term.a):
        if isinstance(left, tir.BufferLoad) and isinstance(right, tir.BufferLoad):
            in_left, in_right = set(variables(left.indices)), set(variables(right.indices))
            is_plain = not loads([left.indices, right.indices])
            if is_plain and column.var in in_right and column.var not in in_left:
                rows = [axis for axis in outer if axis.var not in in_right]
                batches = [axis for axis in outer if axis.var in in_right]
                return Contraction(left, right, batches, rows, column, depth)
    return None


def is_contraction(stage: Stage) -> bool:
    return as_contraction(stage) is not None
