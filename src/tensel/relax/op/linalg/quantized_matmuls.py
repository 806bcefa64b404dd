"""Matmuls of quantised operands, each as one operator.

Their `decompose` is the definition in plain operators. `UseIntegerMatmuls` and `KeepWeightsSmall`
replace them by forms that multiply the codes without widening them first.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tensel import te
from tensel.relax.expr import Expr
from tensel.relax.op.definition import Operator, Shape, in_domain
from tensel.relax.op.linalg.matmuls import Matmul, matmul
from tensel.relax.op.math.arithmetic import astype, subtract
from tensel.relax.op.math.quantization import Dequantize
from tensel.relax.op.movement.manipulate import permute_dims
from tensel.relax.op.shape_rules import ShapeRules, need_at_least, need_rank


class IntegerMatmul(Operator, name="integer_matmul"):
    """`(a - a_zero_point) @ (b - b_zero_point)` in int32. The operands come in that order.

    A zero point broadcasts to its matrix, and is the same all along the contracted axis.
    """

    operands = ("tensor", "tensor", "tensor", "tensor")

    def result_dtype(self, *operands: str) -> str:
        in_domain("integers", *operands[:2])
        in_domain("integers", *operands[2:])
        return "int32"

    def result_shape(self, rules: ShapeRules, *args: te.Tensor) -> Shape:
        a, a_zero_point, b, b_zero_point = args
        need_at_least("the rank of each matrix", min(a.ndim, b.ndim), 2)
        rules.broadcast_to(a_zero_point.shape, [*a.shape[:-1], 1])
        rules.broadcast_to(b_zero_point.shape, [*b.shape[:-2], 1, b.shape[-1]])
        return Matmul("").result_shape(rules, a, b)

    def decompose(self, builder: Any, *args: Expr) -> Expr:
        a, a_zero_point, b, b_zero_point = (astype(each, "int32") for each in args)
        return matmul(subtract(a, a_zero_point), subtract(b, b_zero_point))

    def evaluate(self, *arrays: np.ndarray) -> Any:
        a, a_zero_point, b, b_zero_point = (each.astype(np.int32) for each in arrays)
        return (a - a_zero_point) @ (b - b_zero_point)


class BlockQuantizedLinear(Operator, name="block_quantized_linear"):
    """`x @ weights.T`, from x and the weights' codes (outputs, inputs), scales and zero points.

    Each `block_size` consecutive codes of a row share a scale and a zero point.
    """

    block_size: int
    # Whether a machine may round x to 8 bits, in blocks, to use its integer instructions.
    may_round_input: bool = False

    operands = ("tensor", "tensor", "tensor", "tensor")

    def dequantizer(self, dtype: str) -> Dequantize:
        return Dequantize(axis=1, out_dtype=dtype, block_size=self.block_size)

    def result_dtype(self, *operands: str) -> str:
        dtype = in_domain("floats", operands[0])
        self.dequantizer(dtype or "float32").result_dtype(*operands[1:])
        return dtype

    def result_shape(self, rules: ShapeRules, x: te.Tensor, *weights: te.Tensor) -> Shape:
        need_rank("the quantised weights", weights[0].shape, 2)
        self.dequantizer(x.dtype).check_shapes(rules, *weights)
        return Matmul("").result_shape(rules, x, te.Tensor(weights[0].shape[::-1], x.dtype))

    def decompose(self, builder: Any, x: Expr, *weights: Expr) -> Expr:
        dtype = x.struct_info.dtype  # type: ignore[attr-defined]
        return matmul(x, permute_dims(self.dequantizer(dtype).call(*weights)))

    def evaluate(self, x: np.ndarray, *weights: np.ndarray) -> Any:
        decoded = self.dequantizer(x.dtype.name).evaluate(*weights)
        return Matmul("").evaluate(x, np.asarray(decoded).astype(x.dtype).T)
