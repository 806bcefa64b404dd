"""Lays constant weights out in the order that the micro-kernel reads them."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np

from tensel import relax
from tensel.ir.module import IRModule
from tensel.ir.transform import Pass
from tensel.kernels.inner_product import InnerProduct, choose_inner_product
from tensel.kernels.microkernel import choose_tile
from tensel.optimize.rewriter import Rewriter, dtype_of, rank_of
from tensel.relax.expr import memory_of
from tensel.relax.op.convolution import Convolution, Transposed
from tensel.relax.op.definition import operator_of
from tensel.relax.op.index import Take
from tensel.relax.op.linear_algebra import Matmul
from tensel.relax.op.manipulate import permute_dims
from tensel.relax.op.padding import pad
from tensel.relax.op.panels import UnpackPanels, pack_panels
from tensel.relax.op.statistical import accumulator_of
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
        return _TableSharer(packer.apply(), packer).apply()


class _Packer(Rewriter):
    def __init__(self, mod: IRModule, target: Target) -> None:
        super().__init__(mod)
        self._target = target
        self._panels: dict[Hashable, tuple[UnpackPanels, relax.Constant]] = {}
        # The panels of each packed matrix, under the memory of its transpose.
        self.transposes: dict[Hashable, tuple[UnpackPanels, relax.Constant]] = {}

    def rewrite(self, value: relax.Expr) -> relax.Expr:
        match operator_of(value), value:
            case (Matmul() | Convolution()) as operator, relax.Call(
                args=(x, relax.Constant() as w)
            ):
                assert isinstance(value, relax.Call)
                if (inner := self._inner_product(operator, x, w)) is not None:
                    return value.replace(args=self._operands(operator, x, w, inner))
        return value

    def _inner_product(
        self, operator: Matmul | Convolution, x: relax.Expr, weight: relax.Constant
    ) -> InnerProduct | None:
        """None where panels would be of no use."""
        shape, dtype = weight.array.shape, weight.array.dtype.name
        groups = operator.groups if isinstance(operator, Convolution) else 1
        if len(shape) < 2 or shape[-1] // groups < 2:  # A single column is a vector.
            return None
        total = accumulator_of(operator.out_dtype or dtype)
        inner = choose_inner_product(self._target, dtype_of(x) or dtype, dtype, total)
        is_ragged = shape[-2] % inner.group and (groups > 1 or rank_of(x) < 0)
        if inner.right != dtype or is_ragged:  # Weights that must be converted are copied anyway.
            return None
        if isinstance(operator, Convolution) and not operator.is_channels_last:
            return None
        return (
            None if groups > 1 and (isinstance(operator, Transposed) or shape[-2] == 1) else inner
        )

    def _operands(
        self, operator: Matmul | Convolution, x: relax.Expr, w: relax.Constant, inner: InnerProduct
    ) -> list[relax.Expr]:
        *outer, _ = w.array.shape
        if isinstance(operator, Convolution) and operator.groups > 1:
            apart = np.moveaxis(w.array.reshape(*outer, operator.groups, -1), -2, 0)
            order = [*range(1, len(outer) + 1), 0, len(outer) + 1]
            together = permute_dims(self._packed(relax.Constant(apart), 1, inner), order)
            return [x, reshape(together, w.array.shape)]
        if missing := -outer[-1] % inner.group:
            x = pad(x, [0] * (2 * rank_of(x) - 1) + [missing])
        is_window = isinstance(operator, Convolution) and not isinstance(operator, Transposed)
        return [x, self._packed(w, 0 if is_window else len(outer) - 1, inner)]

    def _packed(self, weight: relax.Constant, batches: int, inner: InnerProduct) -> relax.Call:
        array, key = weight.array, (weight, batches, inner)
        if key not in self._panels:
            if missing := -array.shape[-2] % inner.group:
                array = np.pad(array, [(0, 0)] * (array.ndim - 2) + [(0, missing), (0, 0)])
            width = choose_tile(self._target, inner, array.shape[-1]).width
            panels = relax.Constant(pack_panels(array, width, batches, inner.group))
            self._panels[key] = UnpackPanels(array.shape[-1], batches, inner.group > 1), panels
            if array.ndim == 2 and not missing:
                self.transposes[memory_of(array.T)] = self._panels[key]
        unpack, panels = self._panels[key]
        return unpack.call(panels)


class _TableSharer(Rewriter):
    """A language model's embeddings are often its last weights, transposed: one copy serves."""

    def __init__(self, mod: IRModule, packer: _Packer) -> None:
        super().__init__(mod)
        self._transposes = packer.transposes

    def rewrite(self, value: relax.Expr) -> relax.Expr:
        match operator_of(value), value:
            case Take(), relax.Call(args=(relax.Constant(array=table), indices)) as call:
                if (packed := self._transposes.get(memory_of(table))) is not None:
                    return call.replace(args=[permute_dims(packed[0].call(packed[1])), indices])
        return value
