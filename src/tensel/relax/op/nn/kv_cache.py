"""Operators for decoders: masking keys by position, and appending to a key-value cache."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tensel import te, tir
from tensel.relax.op.definition import Operator, Shape, common_dtype, in_domain
from tensel.relax.op.movement.indexing import as_index
from tensel.relax.op.shape_rules import ShapeRules, broadcast_indices, need_least_rank, need_rank
from tensel.relax.op.terms import Term, ops
from tensel.relax.struct_info import Dims
from tensel.tir.expr import IntImm, PrimExpr


class MaskOutside(Operator, name="mask_outside"):
    """Sets the scores outside the columns `first:end` to -inf. Each row has its own bounds.

    The two bounds broadcast to one column of the scores, so no mask of their size is stored.
    """

    operands, like = ("tensor", "tensor", "tensor"), 0

    def result_dtype(self, *operands: str) -> str:
        for bound in operands[1:]:
            in_domain("integers", bound)
        return in_domain("floats", operands[0])

    def check_shapes(self, rules: ShapeRules, scores: te.Tensor, *bounds: te.Tensor) -> None:
        need_least_rank("the scores", scores.shape, 1)
        for bound in bounds:
            rules.broadcast_to(bound.shape, [*scores.shape[:-1], 1])

    def compute(self, shape: Dims, scores: te.Tensor, *bounds: te.Tensor) -> te.Tensor:
        def at(*i: PrimExpr) -> PrimExpr:
            row = [*i[:-1], IntImm("int64", 0)]
            first, end = (as_index(x[broadcast_indices(row, x.shape, shape)]) for x in bounds)
            return tir.Select.of((first <= i[-1]) & (i[-1] < end), scores[i], -math.inf)

        return te.compute(shape, at, "masked")

    def evaluate(self, scores: np.ndarray, first: np.ndarray, end: np.ndarray) -> Any:
        columns = np.arange(scores.shape[-1])
        return np.where((first <= columns) & (columns < end), scores, -np.inf)

    def gradient(self, g: Term, y: Term, scores: Term, first: Term, end: Term) -> Any:
        columns = ops.arange(scores.shape[-1])
        return ops.where((columns >= first.astype("int64")) & (columns < end.astype("int64")), g, 0)


class ExtendCache(Operator, name="extend_cache"):
    """For each sequence of a batch: `kept` past rows, the new rows, then zeros up to `length`.

    The tensors are (batch, head, position, feature). `kept` is clamped to the rows that there are.
    """

    operands = ("tensor", "tensor", "tensor", "prim")
    fixed_rank = 4

    def result_dtype(self, *operands: str) -> str:
        in_domain("integers", operands[2])
        return common_dtype(*operands[:2])

    def result_shape(
        self, rules: ShapeRules, past: te.Tensor, new: te.Tensor, kept: te.Tensor, length: PrimExpr
    ) -> Shape:
        for x in past, new:
            need_rank("a cache", x.shape, 4)
        others = [(*x.shape[:2], x.shape[3]) for x in (new, past)]
        batch, heads, features = rules.same_shape(others[0], others[1], "new and past rows")
        rules.same_shape([batch], kept.shape, "the batch and its lengths")
        rules.require_size(length)
        return batch, heads, length.astype("int64"), features

    def compute(
        self, shape: Dims, past: te.Tensor, new: te.Tensor, kept: te.Tensor, _: PrimExpr
    ) -> te.Tensor:
        def at(b: PrimExpr, h: PrimExpr, t: PrimExpr, f: PrimExpr) -> PrimExpr:
            start = tir.max(tir.min(as_index(kept[b]), past.shape[2]), 0)
            zero = tir.const(0, new.dtype)
            later = tir.if_then_else(t < start + new.shape[2], new[b, h, t - start, f], zero)
            return tir.if_then_else(t < start, past[b, h, t, f], later)

        return te.compute(shape, at, "cache")

    def evaluate(self, past: np.ndarray, new: np.ndarray, kept: np.ndarray, length: int) -> Any:
        cache = np.zeros([*new.shape[:2], length, new.shape[3]], new.dtype)
        for member, count in enumerate(kept.tolist()):
            rows = np.concatenate([past[member, :, : max(count, 0)], new[member]], 1)[:, :length]
            cache[member, :, : rows.shape[1]] = rows
        return cache
