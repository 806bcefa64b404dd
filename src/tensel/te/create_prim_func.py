"""From tensor expressions to a loop function with one block for each tensor."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from tensel.error import ModelError
from tensel.ir.names import NameSupply
from tensel.ir.structural import exact_key
from tensel.ir.traversal import rewrite, substitute
from tensel.te.rebuilding import rebuilt
from tensel.te.reduction import Reduce
from tensel.te.tensor import ComputeOp, Tensor, producers_first
from tensel.tir.analysis import identity_of, stores, variables
from tensel.tir.buffer import Buffer
from tensel.tir.expr import Var
from tensel.tir.function import PrimFunc
from tensel.tir.stage import Stage, function_of_nests
from tensel.tir.stmt import AssertStmt, Block, BufferStore, Stmt
from tensel.tir.widening import widen_indices


def create_prim_func(
    ops: Iterable[Tensor | Var], index_dtype_override: str | None = None
) -> PrimFunc:
    """A function whose parameters are `ops`, and that computes the tensors among them.

    Every placeholder that they depend on must be among them too. `index_dtype_override`, "int32"
    or "int64", is the dtype for dimensions and indices. Compiled code uses int64 in either case.
    """
    arguments = list(ops)
    if index_dtype_override not in (None, "int32", "int64"):
        raise ModelError(f"indices must be int32 or int64, not {index_dtype_override}")
    if index_dtype_override == "int32":
        arguments = _with_int32_indices(arguments)
    function = function_of(arguments, checks_of(arguments))
    return widen_indices(function) if index_dtype_override == "int64" else function


def checks_of(arguments: Iterable[Tensor | Var]) -> list[AssertStmt]:
    """The distinct checks of these tensors and of all their producers."""
    tensors = producers_first(each for each in arguments if isinstance(each, Tensor))
    found = {exact_key(check.condition): check for tensor in tensors for check in tensor.checks}
    return list(found.values())


def function_of(arguments: Sequence[Tensor | Var], checks: Sequence[AssertStmt] = ()) -> PrimFunc:
    """The function that runs `checks` and then computes the tensors among `arguments`."""
    tensors = producers_first(each for each in arguments if isinstance(each, Tensor))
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
    function = function_of_nests(parameters, list(nests.values()))
    for check in reversed(checks):  # Automatic scheduling looks through checks of the whole body.
        function = function.with_body(check.replace(body=function.body))
    return function


def _with_int32_indices(arguments: list[Tensor | Var]) -> list[Tensor | Var]:
    tensors = [each for each in arguments if isinstance(each, Tensor)]
    sizes = variables([tensor.shape for tensor in tensors])
    narrow = {var: var.replace(dtype="int32") for var in sizes if var.dtype == "int64"}
    copies = rebuilt(
        tensors, {old: new.astype("int64") for old, new in narrow.items()}, narrows=True
    )
    renamed: dict[Any, Any] = {**narrow, **dict(zip(tensors, copies, strict=True))}
    return [renamed.get(each, each) for each in arguments]


def _with_unique_block_names(nest: Stmt, names: NameSupply) -> Stmt:
    """Renames each block after the one buffer that it writes, or else to an unused name."""

    def rename(node: Any) -> Any:
        if not isinstance(node, Block):
            return node
        written = {store.buffer.name for store in stores(node)}
        name = written.pop() if len(written) == 1 else names.fresh(node.name_hint)
        return node.replace(name_hint=name)

    return rewrite(nest, rename)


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
