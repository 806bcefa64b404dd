"""Lays constant weights out in the order that the micro-kernel reads them."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np

from tensel import relax
from tensel.ir import dtype as dtypes
from tensel.ir.module import IRModule
from tensel.ir.transform import Pass
from tensel.kernels.microkernel import choose_tile
from tensel.optimize.rewriter import Rewriter
from tensel.relax.op.convolution import Convolution, Transposed
from tensel.relax.op.definition import operator_of
from tensel.relax.op.index import Take
from tensel.relax.op.linear_algebra import Matmul
from tensel.relax.op.manipulate import permute_dims
from tensel.relax.op.panels import UnpackPanels, pack_panels
from tensel.relax.op.views import reshape
from tensel.target import Target


class PackWeights(Pass):
    """Cuts the weights of products and convolutions into panels as wide as the target's tile.

    y = R.matmul(x, w)      ->      y = R.matmul(x, R.unpack_panels(panels, columns=n))
    """

    def __init__(self, target: Target) -> None:
        super().__init__()
        self._target = target

    def transform(self, module: IRModule) -> IRModule:
        packer = _Packer(module, self._target)
        return _TableSharer(packer.apply(), packer.transposes).apply()


def _memory_of(array: np.ndarray) -> Hashable:
    return array.ctypes.data, array.shape, array.strides, array.dtype


class _Packer(Rewriter):
    def __init__(self, mod: IRModule, target: Target) -> None:
        super().__init__(mod)
        self._target = target
        self._panels: dict[tuple[relax.Constant, int], relax.Constant] = {}
        # The panels of each packed matrix, under the memory of its transpose.
        self.transposes: dict[Hashable, relax.Constant] = {}

    def rewrite(self, value: relax.Expr) -> relax.Expr:
        operator = operator_of(value)
        if not isinstance(operator, Matmul | Convolution) or not isinstance(value, relax.Call):
            return value
        x, weight = value.args
        if not isinstance(weight, relax.Constant) or weight.array.ndim < 2:
            return value
        dtype, (*outer, columns) = weight.array.dtype.name, weight.array.shape
        # Weights that must be converted are copied anyway.
        if dtypes.is_half(dtype) or operator.out_dtype not in ("", dtype):
            return value
        groups = 1
        if isinstance(operator, Convolution):
            groups, is_transposed = operator.groups, isinstance(operator, Transposed)
            if not operator.is_channels_last or (groups > 1 and (is_transposed or outer[-1] == 1)):
                return value
        if columns // groups < 2:  # A single column is a vector.
            return value
        if groups == 1:
            is_window = isinstance(operator, Convolution) and not is_transposed
            return value.replace(args=[x, self._packed(weight, 0 if is_window else len(outer) - 1)])
        apart = np.moveaxis(weight.array.reshape(*outer, groups, -1), -2, 0)
        order = [*range(1, len(outer) + 1), 0, len(outer) + 1]
        together = permute_dims(self._packed(relax.Constant(apart), 1), order)
        return value.replace(args=[x, reshape(together, weight.array.shape)])

    def _packed(self, weight: relax.Constant, batches: int) -> relax.Call:
        columns = weight.array.shape[-1]
        if (weight, batches) not in self._panels:
            width = choose_tile(self._target, weight.array.dtype.name, columns).width
            self._panels[weight, batches] = relax.Constant(
                pack_panels(weight.array, width, batches)
            )
            if weight.array.ndim == 2:
                self.transposes[_memory_of(weight.array.T)] = self._panels[weight, batches]
        return UnpackPanels(columns, batches).call(self._panels[weight, batches])


class _TableSharer(Rewriter):
    """A language model's embeddings are often its last weights, transposed: one copy serves."""

    def __init__(self, mod: IRModule, transposes: dict[Hashable, relax.Constant]) -> None:
        super().__init__(mod)
        self._transposes = transposes

    def rewrite(self, value: relax.Expr) -> relax.Expr:
        match operator_of(value), value:
            case Take(), relax.Call(args=(relax.Constant(array=table), indices)) as call:
                if (panels := self._transposes.get(_memory_of(table))) is not None:
                    weights = UnpackPanels(len(table), 0).call(panels)
                    return call.replace(args=[permute_dims(weights), indices])
        return value
