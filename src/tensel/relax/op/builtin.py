"""`R.builtin`: a tensor for a kernel to fill, and a marker for passes."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensel.importing.facades import defined_names
from tensel.relax.expr import Call, Expr
from tensel.relax.op.movement.views import View
from tensel.relax.op.program import allocation
from tensel.relax.op.shape_rules import as_shape


def alloc_tensor(
    shape: Any, dtype: str | Expr, runtime_device_index: Any, storage_scope: str | Expr = "global"
) -> Call:
    """A new tensor of zeros."""
    operands = as_shape(shape), allocation.as_dtype(dtype), runtime_device_index, storage_scope
    return allocation.AllocTensor().call(*operands)


class _StopLiftParams(View, name="builtin.stop_lift_params"):
    like = 0

    def evaluate(self, x: np.ndarray) -> Any:
        return x


def stop_lift_params(x: Expr) -> Call:
    """Returns `x`, and marks where the preprocessing of weights ends."""
    return _StopLiftParams().call(x)


__all__ = defined_names(globals())
