"""Weights as the micro-kernel reads them: the last axis cut into panels, each a dense block."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensel import te
from tensel.error import ModelError
from tensel.relax.op.definition import Operator, Shape
from tensel.relax.op.shape_rules import ShapeRules
from tensel.relax.struct_info import Dims


def pack_panels(weights: np.ndarray, width: int) -> np.ndarray:
    """`panels[j // width, ..., j % width] = weights[..., j]`, the last panel padded with zeros.

    Without padding it is a view, so the weights are copied once, into the compiled model.
    """
    *depths, columns = weights.shape
    if columns % width:
        weights = np.pad(weights, [(0, 0)] * len(depths) + [(0, -columns % width)])
    return np.moveaxis(weights.reshape(*depths, weights.shape[-1] // width, width), -2, 0)


class UnpackPanels(Operator, name="unpack_panels"):
    """Undoes `pack_panels`. It fuses into the product that reads it, and then costs nothing."""

    columns: int

    def result_shape(self, rules: ShapeRules, panels: te.Tensor) -> Shape:
        if panels.ndim < 2:
            raise ModelError("panels have at least two axes")
        count, *depths, width = panels.shape
        rules.require(count * width >= self.columns, "{} columns are too few", count * width)
        return *depths, self.columns

    def compute(self, shape: Dims, panels: te.Tensor) -> te.Tensor:
        width = panels.shape[-1]
        return te.compute(
            shape, lambda *i: panels[i[-1] // width, *i[:-1], i[-1] % width], "weights"
        )

    def evaluate(self, panels: np.ndarray) -> Any:
        count, *depths, width = panels.shape
        return np.moveaxis(panels, 0, -2).reshape(*depths, count * width)[..., : self.columns]
