"""Calls of the operators that only ONNX's vision models need."""

from relax.op.case import Case, T, m, n
from relax.op.layer_cases import finite

from tensel.relax import ShapeExpr
from tensel.relax.op.movement.dynamic_pad import Reframe
from tensel.relax.op.nn.local_response_norm import LocalResponseNorm
from tensel.relax.op.vision.grid_sampling import SamplePoints
from tensel.relax.op.vision.nms import SuppressBoxes
from tensel.relax.op.vision.resampling import Resample
from tensel.relax.op.vision.resampling_taps import ResampleTaps
from tensel.relax.op.vision.roi_pooling import RoiAlign, RoiMaxPool


def _resample(operator, sizes, *more, dtype="float32"):
    vectors = (T((len(values),), values=values) for values in more)
    x = finite(n + 1, 2, m + 1, dtype=dtype)
    return Case(lambda x, *rest: operator.call(x, ShapeExpr(sizes), *rest), x, *vectors)


def _sample(method, outside, dtype="float32"):
    operator, points = SamplePoints(method, outside), T((n, m), values="finite")
    x = finite(n, 2, (m + 1) * 2, dtype=dtype)
    return Case(lambda x, *at: operator.call(x, ShapeExpr([m + 1, 2]), at), x, points, points)


def _regions(operator):
    operands = T((2, 3, m + 1, m), values="finite"), T((n, 4), values=range(-3, 12))
    return Case(operator.call, *operands, T((n,), "int64", range(2)))


def _suppress(is_centered, thresholds):
    def build(boxes, scores, *limits):
        return SuppressBoxes(is_centered).call(boxes, scores, ShapeExpr([m * 2]), *limits)

    limits = [T((), values=range(1)), T((), values="finite")][:thresholds]
    return Case(build, T((n, m * 9, 4), values=range(9)), T((n, 2, m * 9)), *limits)


VISION = [
    _sample("linear", "zeros"),
    _sample("cubic", "symmetric"),
    _sample("nearest", "reflect", "int8"),
    _regions(RoiAlign((2, 3), 0.5, 0, True, False)),
    _regions(RoiAlign((2, 1), 0.5, 2, False, True)),
    _regions(RoiMaxPool((2, 4), 0.5)),
    _suppress(False, 1),
    _suppress(True, 2),
    Case(lambda x, fill: Reframe().call(x, fill, ShapeExpr([m, n + 2]), [n - 2, 1]), T(), T(())),
    _resample(Resample((-1, 0), "cubic", antialias=True, exclude_outside=True), [3, n]),
    _resample(Resample((2,), "nearest"), [(m + 1) * 3 // 4], [0.75], dtype="int64"),
    _resample(Resample((0,), coordinates="tf_crop_and_resize"), [5], [1], [0.25, 1.25]),
    Case(
        lambda scale: ResampleTaps((0,), "lanczos", antialias=True).call(
            ShapeExpr([m + 1, (m + 1) * 3 // 4]), scale
        ),
        T((1,), values=[0.75]),
    ),
    Case(LocalResponseNorm(1, 4, 0.5, 0.75, 1.0).call, T(values="finite")),
    Case(LocalResponseNorm(0, 11, 0.5, 0.3, 2.0).call, T((m, n), "float16", "finite")),
]
