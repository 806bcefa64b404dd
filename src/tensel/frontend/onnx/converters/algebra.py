"""Linear algebra."""

from __future__ import annotations

from tensel.error import ModelError
from tensel.frontend.onnx.files import dtype_of_code
from tensel.frontend.onnx.node import Converter, Node, cast, dtype_of, scalar
from tensel.relax import Expr, op
from tensel.relax.op.statistical import accumulator_of


def _lp_normalization(x: Expr, *, axis: int, p: int, node: Node) -> Expr:
    if p not in (1, 2):
        raise ModelError(f"p must be 1 or 2, not {p}")
    wide = node.emit(cast(x, accumulator_of(dtype_of(x))))
    total = op.sum(op.abs(wide) if p == 1 else op.square(wide), [axis], True)
    norm, zero = total if p == 1 else op.sqrt(total), scalar(0, wide)
    return op.astype(op.where(op.equal(norm, zero), zero, op.divide(wide, norm)), dtype_of(x))


CONVERTERS: dict[str, Converter] = {
    "Einsum": lambda *inputs, equation: op.einsum(inputs, equation),
    "EyeLike": lambda x, *, k, dtype=0: op.eye_like(x, k, dtype_of_code(dtype) if dtype else None),
    "LpNormalization": _lp_normalization,
}
