"""Lays constant matrices out in the order that the micro-kernel reads them."""

from __future__ import annotations

import numpy as np

from tensel import relax
from tensel.ir import dtype as dtypes
from tensel.ir.module import IRModule
from tensel.ir.transform import Pass
from tensel.kernels.microkernel import choose_tile
from tensel.optimize.rewriter import Rewriter
from tensel.relax.op.definition import operator_of
from tensel.relax.op.linear_algebra import Matmul, PackedMatmul
from tensel.target import Target


class PackWeights(Pass):
    """Cuts the constant right operand of a product into panels as wide as the target's tile.

    y = R.matmul(x, w)     ->    y = R.packed_matmul(x, panels, columns=n)
                                 # panels[j // width, k, j % width] = w[k, j]
    """

    def __init__(self, target: Target) -> None:
        super().__init__()
        self._target = target

    def transform(self, module: IRModule) -> IRModule:
        return _Packer(module, self._target).apply()


def pack_panels(matrix: np.ndarray, width: int) -> np.ndarray:
    """`matrix` as panels of `width` columns, the last padded with zeros.

    Without padding it is a view, so the weights are copied once, into the compiled model.
    """
    depth, columns = matrix.shape
    if columns % width:
        matrix = np.pad(matrix, ((0, 0), (0, -columns % width)))
    return matrix.reshape(depth, matrix.shape[1] // width, width).transpose(1, 0, 2)


class _Packer(Rewriter):
    def __init__(self, mod: IRModule, target: Target) -> None:
        super().__init__(mod)
        self._target = target
        self._panels: dict[relax.Constant, relax.Constant] = {}

    def rewrite(self, value: relax.Expr) -> relax.Expr:
        operator = operator_of(value)
        if type(operator) is not Matmul or not isinstance(value, relax.Call):
            return value
        x, weight = value.args
        if not isinstance(weight, relax.Constant) or weight.array.ndim != 2:
            return value
        dtype, columns = weight.array.dtype.name, weight.array.shape[1]
        # A single column is a vector, and a matrix that must be converted is copied anyway.
        if columns < 2 or dtypes.is_half(dtype) or operator.out_dtype not in ("", dtype):
            return value
        if weight not in self._panels:
            width = choose_tile(self._target, dtype, columns).width
            self._panels[weight] = relax.Constant(pack_panels(weight.array, width))
        return PackedMatmul(operator.out_dtype, columns).call(x, self._panels[weight])
