"""Tensors that a statement or a loop function of the user's computes, with TVM's interface."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tensel.arith import Analyzer
from tensel.error import ModelError
from tensel.ir.traversal import substitute
from tensel.te import tensor
from tensel.te.tensor import Tensor
from tensel.tir.analysis import stores
from tensel.tir.expr import PrimExpr
from tensel.tir.function import PrimFunc
from tensel.tir.stage import root_block
from tensel.tir.stmt import Allocate, Evaluate, Stmt


def extern(
    shape: Any,
    inputs: Sequence[Tensor],
    fcompute: Callable[[list[Tensor], list[Tensor]], Stmt | PrimExpr],
    name: str = "extern",
    dtype: str | Sequence[str] | None = None,
    *,
    tag: str = "",
) -> Any:
    """A tensor that the statement `fcompute(inputs, outputs)` fills. `tag` has no effect.

    For a list of shapes, the result is a list of tensors. They have the inputs' dtype by default.
    """
    is_list = isinstance(shape, tuple | list) and any(isinstance(s, Iterable) for s in shape)
    shapes = list(shape) if is_list else [shape]
    if dtype is None:
        if len({each.dtype for each in inputs}) != 1:
            raise ModelError(f"{name} needs a dtype, as its inputs do not share one")
        dtype = inputs[0].dtype
    dtypes = [dtype] * len(shapes) if isinstance(dtype, str) else dtype
    if len(dtypes) != len(shapes):
        raise ModelError(f"{name} has {len(shapes)} shapes but {len(dtypes)} dtypes")

    def write(*outputs: Tensor) -> Stmt:
        body = fcompute(list(inputs), list(outputs))
        if not isinstance(body, Stmt | PrimExpr):
            raise ModelError(f"the function of {name} must return a statement, not {body!r}")
        if any(store.buffer in inputs for store in stores(body)):
            raise ModelError(f"{name} may not write to its inputs")
        return body if isinstance(body, Stmt) else Evaluate(body)

    results = tensor.extern(zip(shapes, dtypes, strict=True), write, name)
    return results[0] if len(results) == 1 else results


def extern_primfunc(
    input_tensors: Sequence[Tensor], primfunc: PrimFunc, name: str = "extern"
) -> Any:
    """The buffers that a loop function writes, when the others are `input_tensors`."""
    written = {store.buffer for store in stores(primfunc.body)}
    sources = [buffer for buffer in primfunc.buffers if buffer not in written]
    targets = [buffer for buffer in primfunc.buffers if buffer in written]
    given, wanted = ([(x.dtype, x.ndim) for x in side] for side in (input_tensors, sources))
    if given != wanted:
        raise ModelError(f"the function's inputs have the dtypes and ranks {wanted}, not {given}")
    dims = [
        pair
        for buffer, source in zip(sources, input_tensors, strict=True)
        for pair in zip(buffer.shape, source.shape, strict=True)
    ]
    symbols = set(primfunc.shape_vars)
    sizes: dict[Any, Any] = {own: dim.astype(own.dtype) for own, dim in dims if own in symbols}
    for own, dim in dims:
        if not Analyzer().can_prove_equal(substitute(own, sizes), dim.astype(own.dtype)):
            raise ModelError(f"the function needs a dimension of {own}, but got {dim}")

    def write(inputs: list[Tensor], outputs: list[Tensor]) -> Stmt:
        root = root_block(primfunc)
        body = root.body
        for buffer in root.alloc_buffers:
            body = Allocate(buffer, body)
        buffers = zip(sources + targets, inputs + outputs, strict=True)
        return substitute(body, sizes | dict(buffers))

    shapes = [substitute(buffer.shape, sizes) for buffer in targets]
    return extern(shapes, input_tensors, write, name, [buffer.dtype for buffer in targets])
