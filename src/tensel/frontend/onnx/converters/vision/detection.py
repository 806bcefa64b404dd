"""Converters for object detection: pooling of regions, and non-maximum suppression."""

from __future__ import annotations

from collections.abc import Sequence

from tensel import tir
from tensel.frontend.building.indices import nonzero_coordinates, require_true
from tensel.frontend.building.node import (
    Converter,
    Node,
    cast,
    dimension,
    dtype_of,
    has_no_elements,
    shape_of,
)
from tensel.relax import Expr, ShapeExpr, const, op
from tensel.relax.op.shape_rules import among, need_at_least, need_rank
from tensel.relax.op.vision.interpolation import working_dtype
from tensel.relax.op.vision.nms import SuppressBoxes
from tensel.relax.op.vision.roi_pooling import RegionPool, RoiAlign, RoiMaxPool


def _pooled(node: Node, pool: RegionPool, x: Expr, regions: Expr, images: Expr) -> Expr:
    """Applies a region pool, which takes its images with the channels last."""
    need_rank("the images", shape_of(x), 4)
    real = working_dtype(dtype_of(x))
    pixels = op.permute_dims(cast(x, real), [0, 2, 3, 1])
    result = pool.call(pixels, cast(node.emit(regions), real), images)
    return cast(node.emit(op.permute_dims(result, [0, 3, 1, 2])), dtype_of(x))


def _roi_align(
    x: Expr,
    regions: Expr,
    images: Expr,
    *,
    mode: str,
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
    coordinate_transformation_mode: str = "output_half_pixel",
    node: Node,
) -> Expr:
    """Opset 10 has no coordinate mode, and behaves as the default here.

    Later schemas default to "half_pixel".
    """
    among(
        "the coordinate mode", coordinate_transformation_mode, ("half_pixel", "output_half_pixel")
    )
    need_at_least("sampling_ratio", sampling_ratio, 0)
    pool = RoiAlign(
        (output_height, output_width),
        spatial_scale,
        sampling_ratio,
        coordinate_transformation_mode == "half_pixel",
        among("the mode", mode, ("avg", "max")) == "max",
    )
    return _pooled(node, pool, x, regions, images)


def _max_roi_pool(
    x: Expr, regions: Expr, *, pooled_shape: Sequence[int], spatial_scale: float, node: Node
) -> Expr:
    need_rank("the regions", shape_of(regions), 2)
    node.rules.equal(shape_of(regions)[1], 5, "the numbers of a region")
    images = op.astype(op.take(regions, const(0), 1, "clip"), "int64")
    corners = op.strided_slice(regions, [1], [1], [5])
    return _pooled(node, RoiMaxPool(tuple(pooled_shape), spatial_scale), x, corners, images)


def _optional_scalar(node: Node, tensor: Expr | None) -> Expr | None:
    """An input as a scalar, or None if it is omitted or empty."""
    if tensor is None or has_no_elements(tensor):
        return None
    return node.emit(op.reshape(tensor, ShapeExpr([])))


def _non_max_suppression(
    boxes: Expr, scores: Expr, *given: Expr | None, center_point_box: int, node: Node
) -> Expr:
    max_boxes, iou_threshold, score_threshold = (
        _optional_scalar(node, each) for each in (*given, None, None, None)[:3]
    )
    need_rank("the scores", shape_of(scores), 3)
    among("center_point_box", center_point_box, (0, 1))
    iou_threshold = const(0.0) if iou_threshold is None else iou_threshold
    is_valid = op.logical_and(
        op.greater_equal(iou_threshold, const(0.0)), op.less_equal(iou_threshold, const(1.0))
    )
    require_true(node, is_valid, "iou_threshold must be from 0 to 1")
    # Exporters often set a huge limit on the boxes, so size the table by how many can qualify.
    room = dimension(shape_of(scores)[2])
    if score_threshold is not None:
        room = op.max(op.sum(op.astype(op.greater(scores, score_threshold), "int64"), 2))
    limit = op.minimum(const(0, "int64") if max_boxes is None else max_boxes, room)
    (length,) = node.sizes([tir.max(node.single(limit, "a number of boxes"), 0)])
    thresholds = [iou_threshold] if score_threshold is None else [iou_threshold, score_threshold]
    suppress = SuppressBoxes(bool(center_point_box))
    table = node.emit(suppress.call(boxes, scores, ShapeExpr([length]), *thresholds))
    places = op.permute_dims(nonzero_coordinates(node, op.greater_equal(table, const(0, "int64"))))
    chosen = op.expand_dims(op.gather_nd(table, places), 1)
    return op.concat([op.strided_slice(places, [1], [0], [2]), chosen], 1)


CONVERTERS: dict[str, Converter] = {
    "MaxRoiPool": _max_roi_pool,
    "NonMaxSuppression": _non_max_suppression,
    "RoiAlign": _roi_align,
}
