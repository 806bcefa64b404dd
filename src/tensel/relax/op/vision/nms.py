"""Greedy non-maximum suppression (NMS).

Boxes are visited by descending score, and each is kept unless it overlaps a box already kept.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensel import te, tir
from tensel.error import ModelError
from tensel.relax.op.definition import Shape
from tensel.relax.op.portable_nest import NestOperator, PortableNest
from tensel.relax.op.selection.sorting_loops import Entry, Heap
from tensel.relax.op.shape_rules import ShapeRules, need_rank
from tensel.relax.op.vision.interpolation import TIR
from tensel.relax.struct_info import Dims
from tensel.tir.expr import PrimExpr


def _holds_for_none(
    nest: PortableNest, count: PrimExpr, holds: Callable[[PrimExpr], PrimExpr], block: int
) -> PrimExpr:
    """Searches `range(count)`. A vectorised loop cannot stop early, so this goes block by block."""
    done, hits = nest.variable("done", 0), nest.variable("hits", tir.const(0, "int32"))
    with nest.repeat_while((done < count) & (hits == 0)):
        start = nest.let("start", done)
        with nest.rows([tir.min(count - start, block)]) as (j,):
            nest.assign(hits, hits + holds(start + j).astype("int32"))
        nest.assign(done, start + block)
    return hits == 0


def _is_better(a: Entry, b: Entry) -> PrimExpr:
    """Whether a box has the higher score. Among equal scores the earlier box is the better."""
    return (a.key > b.key) | (a.key == b.key) & (a.position < b.position)


def _overlaps(xp: Any, a: Sequence[Any], b: Sequence[Any], threshold: Any) -> Any:
    """Whether the intersection over union exceeds `threshold`. Boxes are `_corners_and_area`."""
    height, width = (xp.minimum(a[k + 2], b[k + 2]) - xp.maximum(a[k], b[k]) for k in (0, 1))
    shared = height * width
    return (height > 0) & (width > 0) & (shared / (a[4] + b[4] - shared) > threshold)


class SuppressBoxes(NestOperator, name="suppress_boxes"):
    """For each image and class, the indices of the boxes that NMS keeps, padded with -1.

    Operands: boxes as (image, box, 4), scores as (image, class, box), the most boxes to keep, the
    intersection over union above which a box is suppressed, and optionally a score that boxes must
    exceed. A box is two opposite corners, or with `is_centered` its centre and its size. A box
    whose score is NaN is never kept.
    """

    is_centered: bool

    operands, optional = ("tensor", "tensor", "shape", "tensor", "tensor"), 1
    domain = "floats"
    fixed_dtype = "int64"
    fixed_rank = 3

    def result_shape(
        self, rules: ShapeRules, boxes: te.Tensor, scores: te.Tensor, most: Dims, *limits: te.Tensor
    ) -> Shape:
        need_rank("the scores", scores.shape, 3)
        images, classes, count = scores.shape
        rules.same_shape([images, count, 4], boxes.shape, "the scores and the boxes")
        if len(most) != 1 or any(limit.ndim for limit in limits):
            raise ModelError("the most boxes to keep and the thresholds must be single numbers")
        return images, classes, *most

    def _corners_and_area(self, xp: Any, box: Sequence[Any]) -> list[Any]:
        """Five numbers: the box's lower corner, its upper corner, and its area."""
        if self.is_centered:
            ends = [box[k] + box[k + 2] * side for side in (-0.5, 0.5) for k in (0, 1)]
        else:
            ends = [pick(box[k], box[k + 2]) for pick in (xp.minimum, xp.maximum) for k in (0, 1)]
        return [*ends, (ends[2] - ends[0]) * (ends[3] - ends[1])]

    def write(
        self,
        nest: PortableNest,
        result: te.Tensor,
        boxes: te.Tensor,
        scores: te.Tensor,
        _: Dims,
        *limits: te.Tensor,
        boxes_at_once: int = 1,
    ) -> None:
        images, classes, most = result.shape
        candidates = scores.shape[2]
        iou_threshold, *least_score = limits
        with nest.tasks(images * classes, "task") as task:
            image = nest.let("image", task // classes)
            label = nest.let("class", task % classes)
            with nest.loop(most, "k") as k:
                nest.store(result, [image, label, k], -1)

            # A heap is cheaper than a sort, because only the boxes that are popped get ordered.
            heap, size = Heap(nest, candidates, scores.dtype, _is_better), nest.variable("size", 0)
            with nest.loop(candidates, "box") as position:
                score = nest.let("score", scores[image, label, position])
                with nest.when(score > least_score[0][()] if least_score else ~tir.isnan(score)):
                    heap.put(size, Entry(score, position))
                    nest.assign(size, size + 1)
            heap.heapify(size)

            limit = nest.let("limit", iou_threshold[()])
            # The `_corners_and_area` of each box that is kept.
            kept, total = nest.allocate([5, most], limit.dtype, "kept"), nest.variable("total", 0)
            with nest.repeat_while((size > 0) & (total < most)):
                index, count = heap.pop(size).position, nest.let("count", total)
                nest.assign(size, size - 1)
                given = [boxes[image, index, k] for k in range(4)]
                box = [nest.let("side", each) for each in self._corners_and_area(TIR, given)]

                def overlaps_kept(j: PrimExpr) -> Any:
                    return _overlaps(TIR, box, [kept[k, j] for k in range(5)], limit)

                with nest.when(_holds_for_none(nest, count, overlaps_kept, boxes_at_once)):
                    for row, value in enumerate(box):
                        nest.store(kept, [row, count], value)
                    nest.store(result, [image, label, count], index)
                    nest.assign(total, count + 1)

    def evaluate(
        self, boxes: np.ndarray, scores: np.ndarray, most: tuple[int, ...], *limits: np.ndarray
    ) -> Any:
        threshold, *least = limits
        result = np.full((*scores.shape[:2], *most), -1)
        for image, label in np.ndindex(scores.shape[:2]):
            row = scores[image, label]
            sides = np.array(self._corners_and_area(np, boxes[image].T))
            order = np.argsort(-row, kind="stable")
            order = order[row[order] > least[0] if least else ~np.isnan(row[order])]
            for k in range(most[0]):
                if not order.size:
                    break
                best, rest = order[0], order[1:]
                result[image, label, k] = best
                order = rest[~_overlaps(np, list(sides[:, best]), list(sides[:, rest]), threshold)]
        return result
