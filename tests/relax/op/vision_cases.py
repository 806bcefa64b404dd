"""Calls of the operators that only ONNX's vision models need."""

from relax.op.case import Case, T, m, n
from relax.op.layer_cases import finite

from tensel.relax import ShapeExpr
from tensel.relax.op.local_response import LocalResponseNorm
from tensel.relax.op.resampling import Resample


def _resample(operator, sizes, *more, dtype="float32"):
    vectors = (T((len(values),), values=values) for values in more)
    x = finite(n + 1, 2, m + 1, dtype=dtype)
    return Case(lambda x, *rest: operator.call(x, ShapeExpr(sizes), *rest), x, *vectors)


VISION = [
    _resample(Resample((-1, 0), "cubic", antialias=True, exclude_outside=True), [3, n]),
    _resample(Resample((2,), "nearest"), [(m + 1) * 3 // 4], [0.75], dtype="int64"),
    _resample(Resample((0,), coordinates="tf_crop_and_resize"), [5], [1], [0.25, 1.25]),
    Case(LocalResponseNorm(1, 4, 0.5, 0.75, 1.0).call, T(values="finite")),
    Case(LocalResponseNorm(0, 11, 0.5, 0.3, 2.0).call, T((m, n), "float16", "finite")),
]
