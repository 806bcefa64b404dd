"""From tensor expressions to a loop function with one block for each tensor."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import Any

from tensel.error import ModelError
from tensel.ir.names import NameSupply
from tensel.ir.traversal import post_order, rewrite, substitute
from tensel.te.reduction import Reduce
from tensel.te.tensor import ComputeOp, ExternOp, Tensor
from tensel.tir.analysis import identity_of, stores
from tensel.tir.buffer import Buffer
from tensel.tir.expr import Var
from tensel.tir.function import PrimFunc
from tensel.tir.stage import Stage, function_of_nests
from tensel.tir.stmt import Block, BufferStore, Stmt


def create_prim_func(ops: Iterable[Tensor | Var]) -> PrimFunc:
    """A function whose parameters are `ops`, and that computes the tensors among them.

    Every placeholder that they depend on must be among them too.
    """
    arguments = list(ops)
    tensors = _producers_first([each for each in arguments if isinstance(each, Tensor)])
    given = Counter(arguments)
    for argument, count in given.items():
        if count > 1:
            raise ModelError(f"{argument.name!r} is a parameter twice")
    names = NameSupply(["root"], separator="_")
    buffers = {t: Buffer(t.shape, t.dtype, names.fresh(t.name)) for t in tensors}
    nests: dict[int, Stmt] = {}
    for tensor in tensors:
        if tensor.op is None and tensor not in given:
            raise ModelError(f"the placeholder {tensor.name!r} is used but is not a parameter")
        if isinstance(tensor.op, ComputeOp):
            nests[id(tensor.op)] = _stage(tensor.op, buffers[tensor], buffers).loop_nest()
        elif tensor.op is not None and id(tensor.op) not in nests:
            nest = substitute(tensor.op.body, buffers)
            nests[id(tensor.op)] = _with_unique_block_names(nest, names)
    parameters = [buffers[each] if isinstance(each, Tensor) else each for each in arguments]
    return function_of_nests(parameters, list(nests.values()))


def _with_unique_block_names(nest: Stmt, names: NameSupply) -> Stmt:
    """Renames each block after the one buffer that it writes, or else to an unused name."""

    def rename(node: Any) -> Any:
        if not isinstance(node, Block):
            return node
        written = {store.buffer.name for store in stores(node)}
        name = written.pop() if len(written) == 1 else names.fresh(node.name_hint)
        return node.replace(name_hint=name)

    return rewrite(nest, rename)


def _producers_first(outputs: list[Tensor]) -> list[Tensor]:
    """`outputs` and all the tensors that they depend on, in topological order."""
    ordered: dict[Tensor, None] = {}
    for tensor in post_order(outputs, lambda each: each.op.input_tensors if each.op else ()):
        defined_together = tensor.op.outputs if isinstance(tensor.op, ExternOp) else [tensor]
        ordered.update(dict.fromkeys(defined_together))
    return list(ordered)


def _stage(op: ComputeOp, buffer: Buffer, buffers: dict[Tensor, Buffer]) -> Stage:
    # Tensors may share a reduction axis, but each block defines variables of its own.
    old_axes = op.axis + op.reduce_axis
    renamed: dict[Any, Any] = {a.var: Var(f"v_{a.var.name}", a.dtype) for a in old_axes}
    renamed.update((tensor, buffers[tensor]) for tensor in op.input_tensors)
    axes, value = substitute((old_axes, op.value), renamed)
    indices, init = [axis.var for axis in axes[: len(op.axis)]], None
    if isinstance(value, Reduce) and not value.axis:
        starts_at_identity = value.init == identity_of(value.combine, value.dtype)
        value = value.source if starts_at_identity else value.combine(value.init, value.source)
    elif isinstance(value, Reduce):
        init = BufferStore(buffer, value.init, indices)
        value = value.combine(buffer[indices], value.source)
    return Stage(buffer.name, axes, BufferStore(buffer, value, indices), init, op.attrs)
