"""Converters of Resize and Upsample, which work out the new sizes and the axes that change."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from tensel import tir
from tensel.error import ModelError
from tensel.frontend.building.node import Converter, Node, dtype_of, has_no_elements, shape_of
from tensel.frontend.building.resizing import scaled_size, truncated_size
from tensel.frontend.building.shape_arithmetic import elements
from tensel.relax import Call, Expr, ShapeExpr, Tuple, const, op
from tensel.relax.expr import static_shape
from tensel.relax.op.movement.manipulate import Concat
from tensel.relax.op.shape_rules import among, normalize_axes
from tensel.relax.op.vision.resampling import Resample
from tensel.relax.struct_info import Dims
from tensel.tir.expr import FloatImm, PrimExpr

# Longer than any real axis, yet a size in bytes below it does not overflow.
_LONGEST = 1 << 56

_POLICIES = {"stretch": None, "not_larger": tir.min, "not_smaller": tir.max}


def _given(vector: Expr | None) -> Expr | None:
    """Before opset 13, an empty vector stands for an omitted input."""
    return None if vector is None or has_no_elements(vector) else vector


def _constant_elements(node: Node, vector: Expr, count: int, what: str) -> list[float | None]:
    """The elements of a float vector, with None for those that are not constants.

    This looks through a concatenation of constants and run-time values.
    """
    node.rules.same_shape([count], shape_of(vector), f"the axes and {what}")
    source = node.builder.lookup_binding(vector) or vector
    joined = source.args[0] if isinstance(source, Call) and source.op is Concat.op else None
    pieces = joined.fields if isinstance(joined, Tuple) else [vector]
    found: list[float | None] = []
    for piece in pieces:
        if (values := elements(piece)) is not None:
            found += [each.value if isinstance(each, FloatImm) else None for each in values.flat]
        elif (shape := static_shape(shape_of(piece))) is not None:
            found += [None] * shape[0]
    return found if len(found) == count else [None] * count


def _sizes_from_scales(
    node: Node, old_sizes: Dims, scales: Expr, known: Sequence[float | None]
) -> list[PrimExpr]:
    """The new sizes. As in ONNX Runtime they are computed in float32, so that 0.7 times 10 is 7."""
    sizes = []
    for position, (old, scale) in enumerate(zip(old_sizes, known, strict=True)):
        if scale is None:
            value = op.take(scales, const(position, "int64"))
            product = op.multiply(value, op.from_scalars([old], [], "float32"))
            size = op.where(op.greater(value, const(0.0)), product, const(-1.0))
            new = node.single(op.astype(size, "int64"), "a size")
            message = f"scale {position} must be above 0 and finite"
            node.rules.require((new >= 0) & (new < _LONGEST), message)
            sizes.append(node.size(new))
            continue
        if not 0 < scale < _LONGEST:
            raise ModelError(f"scale {position} must be above 0 and finite, not {scale}")
        sizes.append(scaled_size(node, old, scale, "float32"))
    return sizes


def _resize(
    x: Expr,
    *inputs: Expr | None,
    mode: str,
    antialias: int = 0,
    axes: Sequence[int] | None = None,
    coordinate_transformation_mode: str = "asymmetric",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    nearest_mode: str = "ceil_to_shrink",
    node: Node,
) -> Expr:
    """The defaults here are the behaviour of opset 10 and Upsample, which lack these attributes."""
    shape, crops = shape_of(x), coordinate_transformation_mode == "tf_crop_and_resize"
    if node.opset < 11:  # There is no input `roi` yet.
        inputs = None, *inputs
    roi, scales, sizes, *_ = map(_given, [*inputs, None, None, None])
    chosen = normalize_axes(axes or range(len(shape)), len(shape))
    old_sizes, count = tuple(shape[axis] for axis in chosen), len(chosen)
    if sizes is not None and scales is None:
        new_sizes = list(node.sizes(node.dims(sizes, "sizes", count)))
        is_exact = True
        is_kept = list(map(node.rules.same, old_sizes, new_sizes))
        ratios = [
            n.astype("float64") / o.astype("float64")
            for o, n in zip(old_sizes, new_sizes, strict=True)
        ]
        policy = among("keep_aspect_ratio_policy", keep_aspect_ratio_policy, _POLICIES)
        if pick := _POLICIES[policy]:
            node.rules.require(
                tir.all(*(old > 0 for old in old_sizes)), "an empty image has no ratio"
            )
            ratios = [reduce(pick, ratios)] * count
            new_sizes = [
                truncated_size(node, ratios[0] * old.astype("float64") + 0.5) for old in old_sizes
            ]
            is_exact, is_kept = False, [False] * count
        scales = op.from_scalars(ratios, [count], "float64")
    elif scales is not None and sizes is None:
        known = _constant_elements(node, scales, count, "the scales")
        new_sizes = _sizes_from_scales(node, old_sizes, scales, known)
        is_exact = all(scale is not None and scale.is_integer() for scale in known)
        is_kept = [scale == 1 for scale in known]
    else:
        raise ModelError("needs either scales or sizes")
    if crops and roi is not None:
        ends = _constant_elements(node, roi, 2 * count, "the region")
        is_kept = [kept and ends[k::count] == [0, 1] for k, kept in enumerate(is_kept)]
    changed = [k for k in range(count) if not is_kept[k]]
    operator = Resample(
        tuple(chosen[k] for k in changed),
        mode,
        coordinate_transformation_mode,
        nearest_mode,
        cubic_coeff_a,
        bool(exclude_outside),
        bool(antialias),
        extrapolation_value,
    )
    operator.result_dtype(dtype_of(x))
    if not changed:
        return x
    size = ShapeExpr(node.rules.simplify(new_sizes[k] for k in changed))
    if crops and roi is not None:
        both = [*changed, *(k + count for k in changed)]
        return operator.call(x, size, _picked(scales, changed), _picked(roi, both))
    if not is_exact:
        return operator.call(x, size, _picked(scales, changed))
    if operator.axes != (2, 3) or len(shape) != 4 or antialias or crops:
        return operator.call(x, size)
    # `resize2d` has a layout attribute, so it can follow the layout of the convolutions around it.
    method = mode.replace("nearest", "nearest_neighbor")
    options = coordinate_transformation_mode, nearest_mode, cubic_coeff_a, exclude_outside
    return op.image.resize2d(x, size, None, "NCHW", method, *options)


def _picked(vector: Expr, positions: Sequence[int]) -> Expr:
    return op.take(vector, const(positions, "int64"), 0, "clip")


def _upsample(x: Expr, scales: Expr | Sequence[float], *, mode: str, node: Node) -> Expr:
    vector = scales if isinstance(scales, Expr) else const(scales, "float32")
    # Early exporters kept writing "bilinear", the name from opset 1.
    method = "linear" if mode == "bilinear" else mode
    inputs = [None, vector] if node.opset >= 11 else [vector]
    return _resize(x, *inputs, mode=method, node=node)


CONVERTERS: dict[str, Converter] = {"Resize": _resize, "Upsample": _upsample}
