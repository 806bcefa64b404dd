"""Makes operators of several steps compute 16-bit floats in float32, and round only once."""

from __future__ import annotations

import inspect
from collections.abc import Container
from typing import Any

from tensel.frontend.building.node import Converter, Node, dtype_of, widened
from tensel.ir import dtype as dtypes
from tensel.relax import Expr, op


def rounded_once(
    convert: Converter, *, factors: int = 0, other_outputs: Container[int] = ()
) -> Converter:
    """Wraps a converter: if the first input is a 16-bit float, all such inputs become float32.

    The outputs are rounded back, except those at the positions in `other_outputs`. The first
    `factors` inputs are not widened, because they go to a matmul or a convolution, which widens
    them as it reads when its `out_dtype` is `wide_dtype`.
    """
    signature = inspect.signature(convert)

    def converted(*inputs: Expr | None, node: Node, **attributes: Any) -> Any:
        if "node" in signature.parameters:
            attributes["node"] = node
        if inputs[0] is None or not dtypes.is_half(dtype := dtype_of(node.emit(inputs[0]))):
            return convert(*inputs, **attributes)
        wide = (None if x is None else widened(node, x) for x in inputs[factors:])
        result = convert(*inputs[:factors], *wide, **attributes)
        if isinstance(result, Expr):
            return op.astype(result, dtype)
        outputs = enumerate(result)
        return [x if x is None or at in other_outputs else op.astype(x, dtype) for at, x in outputs]

    # The importer reads the attributes from the signature: those of `convert`, and always `node`.
    parameters = {**signature.parameters, "node": inspect.signature(converted).parameters["node"]}
    ordered = sorted(parameters.values(), key=lambda each: each.kind)
    converted.__signature__ = inspect.Signature(ordered)  # type: ignore[attr-defined]
    return converted


def wide_dtype(factor: Expr) -> str | None:
    """The `out_dtype` that keeps a matmul or a convolution from rounding to a 16-bit float."""
    return "float32" if dtypes.is_half(dtype_of(factor)) else None
