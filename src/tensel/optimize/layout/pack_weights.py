"""Packs constant weights into panels, in the order that the micro-kernel reads them."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np

from tensel import relax
from tensel.ir.module import IRModule
from tensel.optimize.machine import Machine, PanelLayout
from tensel.optimize.machine_pass import MachinePass, MachineRewriter
from tensel.relax.dpl import is_const, is_op, wildcard
from tensel.relax.dpl.constructors import is_operator
from tensel.relax.dpl.match import Match
from tensel.relax.dpl.rules import PatternRewriter, rule
from tensel.relax.expr import memory_of
from tensel.relax.op.internal.packed_weights import UnpackPanels, pack_panels
from tensel.relax.op.linalg.matmuls import Matmul
from tensel.relax.op.math.reductions import accumulator_of
from tensel.relax.op.movement.manipulate import permute_dims
from tensel.relax.op.movement.views import reshape
from tensel.relax.op.nn.channels_last_convolution import has_narrow_groups
from tensel.relax.op.nn.convolution import Convolution, Transposed
from tensel.relax.op.nn.padding import pad
from tensel.relax.rewriting.rewriter import dtype_of, rank_of

_x, _constant = wildcard(), is_const()
_with_weights = is_operator(Matmul, Convolution)(_x, _constant)


class PackWeights(MachinePass):
    """Packs matmul and convolution weights into panels as wide as the target's register tile.

    y = R.matmul(x, w)      ->      y = R.matmul(x, R.unpack_panels(panels, columns=n))
    """

    def transform(self, module: IRModule) -> IRModule:
        packer = _Packer(module, self.machine)
        return _TableSharer(packer.apply(), packer).apply()


class _Packer(MachineRewriter):
    def __init__(self, mod: IRModule, machine: Machine) -> None:
        super().__init__(mod, machine)
        self._panels: dict[Hashable, tuple[UnpackPanels, relax.Constant]] = {}
        # The panels of each packed matrix, keyed by `memory_of` the matrix's transpose.
        self.transposes: dict[Hashable, tuple[UnpackPanels, relax.Constant]] = {}

    @rule(_with_weights)
    def _pack(self, call: relax.Call, match: Match) -> relax.Expr | None:
        operator, x, weights = match.operator(_with_weights), match[_x], match[_constant]
        if (layout := self._layout(operator, x, weights)) is None:
            return None
        return call.replace(args=self._operands(operator, x, weights, layout))

    def _layout(
        self, operator: Matmul | Convolution, x: relax.Expr, weight: relax.Constant
    ) -> PanelLayout | None:
        """How to pack the weights, or None where packing would gain nothing."""
        shape, dtype = weight.array.shape, weight.array.dtype.name
        groups = operator.groups if isinstance(operator, Convolution) else 1
        if len(shape) < 2 or shape[-1] // groups < 2:  # A single column is a vector.
            return None
        accumulator = accumulator_of(operator.out_dtype or dtype)
        layout = self.machine.panel_layout(
            dtype_of(x) or dtype, dtype, accumulator, shape[-1] // groups
        )
        # A depth that is no multiple of `layout.group` needs the input's last axis padded.
        if layout is None or (shape[-2] % layout.group and (groups > 1 or rank_of(x) < 0)):
            return None
        if isinstance(operator, Convolution) and not operator.is_channels_last:
            return None
        if groups > 1 and (
            isinstance(operator, Transposed) or has_narrow_groups(groups, *shape[-2:])
        ):
            return None
        return layout

    def _operands(
        self, operator: Matmul | Convolution, x: relax.Expr, w: relax.Constant, layout: PanelLayout
    ) -> list[relax.Expr]:
        """The input, padded if need be, and an expression that unpacks the packed weights."""
        *outer, _ = w.array.shape
        if isinstance(operator, Convolution) and operator.groups > 1:
            by_group = np.moveaxis(w.array.reshape(*outer, operator.groups, -1), -2, 0)
            order = [*range(1, len(outer) + 1), 0, len(outer) + 1]
            unpacked = permute_dims(self._packed(relax.Constant(by_group), 1, layout), order)
            return [x, reshape(unpacked, w.array.shape)]
        if missing := -outer[-1] % layout.group:
            x = pad(x, [0] * (2 * rank_of(x) - 1) + [missing])
        reduces_over_taps = not isinstance(operator, Matmul | Transposed)
        return [x, self._packed(w, 0 if reduces_over_taps else len(outer) - 1, layout)]

    def _packed(self, weight: relax.Constant, batches: int, layout: PanelLayout) -> relax.Call:
        """A call that unpacks the weight's panels. The first `batches` axes are packed apart."""
        array, key = weight.array, (weight, batches, layout)
        if key not in self._panels:
            if missing := -array.shape[-2] % layout.group:
                array = np.pad(array, [(0, 0)] * (array.ndim - 2) + [(0, missing), (0, 0)])
            panels = relax.Constant(pack_panels(array, layout.width, batches, layout.group))
            self._panels[key] = UnpackPanels(array.shape[-1], batches, layout.group > 1), panels
            if array.ndim == 2 and not missing:
                self.transposes[memory_of(array.T)] = self._panels[key]
        unpack, panels = self._panels[key]
        return unpack.call(panels)


class _TableSharer(PatternRewriter):
    """Reads tied embeddings from the packed weights of the last matmul, to keep one copy."""

    def __init__(self, mod: IRModule, packer: _Packer) -> None:
        super().__init__(mod)
        self._transposes = packer.transposes

    @rule(is_op("relax.take")(_constant, _x))
    def _take_from_panels(self, call: relax.Call, match: Match) -> relax.Expr | None:
        if (packed := self._transposes.get(memory_of(match.array(_constant)))) is None:
            return None
        unpack, panels = packed
        return call.replace(args=[permute_dims(unpack.call(panels)), match[_x]])
