"""Weights as the micro-kernel reads them: the last axis cut into panels, each a dense block."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensel import te
from tensel.error import ModelError
from tensel.relax.op.definition import Operator, Shape
from tensel.relax.op.shape_rules import ShapeRules
from tensel.relax.struct_info import Dims
from tensel.tir.expr import PrimExpr


def pack_panels(weights: np.ndarray, width: int, batches: int = 0) -> np.ndarray:
    """`panels[*batch, j // width, ..., j % width] = weights[*batch, ..., j]`, padded with zeros.

    Without padding it is a view, so the weights are copied once, into the compiled model.
    """
    *outer, columns = weights.shape
    if columns % width:
        weights = np.pad(weights, [(0, 0)] * len(outer) + [(0, -columns % width)])
    return np.moveaxis(weights.reshape(*outer, weights.shape[-1] // width, width), -2, batches)


class UnpackPanels(Operator, name="unpack_panels"):
    """Undoes `pack_panels`. It fuses into the product that reads it, and then costs nothing."""

    columns: int
    batches: int

    def result_shape(self, rules: ShapeRules, panels: te.Tensor) -> Shape:
        if not 0 <= self.batches <= panels.ndim - 2:
            raise ModelError("panels have at least two axes after the batches")
        count, *depths, width = panels.shape[self.batches :]
        rules.require(count * width >= self.columns, "{} columns are too few", count * width)
        return *panels.shape[: self.batches], *depths, self.columns

    def compute(self, shape: Dims, panels: te.Tensor) -> te.Tensor:
        def at(*i: PrimExpr) -> PrimExpr:
            width = panels.shape[-1]
            return panels[*i[: self.batches], i[-1] // width, *i[self.batches : -1], i[-1] % width]

        return te.compute(shape, at, "weights")

    def evaluate(self, panels: np.ndarray) -> Any:
        *outer, count, width = (moved := np.moveaxis(panels, self.batches, -2)).shape
        return moved.reshape(*outer, count * width)[..., : self.columns]
