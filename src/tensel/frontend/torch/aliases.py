"""Alias analysis of an FX graph that still has views and in-place writes, and queries of layouts.

Such a graph comes from `torch.compile`, where it calls Python functions and methods, or from
`torch.export`, where it calls ATen operators. The analysis reads the fake tensors that PyTorch
traced: values alias if their fake tensors share a storage.
"""

from __future__ import annotations

import inspect
import operator
from collections.abc import Iterator
from typing import Any

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import optimization_hint
from torch.utils import _pytree as pytree

from tensel.error import UnsupportedError

_ASSIGNMENTS = {
    *("setitem", "iadd", "iand", "ifloordiv", "ilshift", "imatmul", "imod", "imul", "ior"),
    *("ipow", "irshift", "isub", "itruediv", "ixor"),
}
# These change a tensor's sizes or strides in place, and none of its elements.
RESHAPED_IN_PLACE = {"squeeze_", "swapaxes_", "swapdims_", "t_", "transpose_", "unsqueeze_"}
_NOT_WRITES = {*RESHAPED_IN_PLACE, "and_", "or_", "not_", "detach_", "requires_grad_"}
# These return a view or a copy, depending on the strides of the operand.
_VIEW_OR_COPY = {"contiguous", "flatten", "ravel", "reshape", "reshape_as"}
# These return contiguous results, whatever the strides of their operands.
CONTIGUOUS = {
    *("addmm", "bmm", "contiguous", "embedding", "layer_norm", "linear", "log_softmax", "mm"),
    *("new_empty", "new_full", "new_ones", "new_zeros", "softmax"),
}


def graph_modules(module: torch.nn.Module) -> list[torch.fx.GraphModule]:
    """A traced module and its subgraphs, such as branches and loop bodies, at any depth."""
    return [each for each in module.modules() if isinstance(each, torch.fx.GraphModule)]


def all_nodes(module: torch.nn.Module) -> Iterator[Node]:
    """The nodes of a traced module and of all its subgraphs."""
    return (node for each in graph_modules(module) for node in each.graph.nodes)


def traced(node: Node) -> Any:
    """A node's value as PyTorch traced it. A tensor is a fake one: it has a layout but no data."""
    return node.meta.get("example_value", node.meta.get("val"))


def callee_name(node: Node) -> str:
    """The bare name of what a node calls, such as "add_", or "" if it is not a call."""
    if not node.op.startswith("call"):
        return ""
    target = getattr(node.target, "overloadpacket", node.target)
    name = target if isinstance(target, str) else getattr(target, "__name__", "")
    return name[2:-2] if name.startswith("__") else name


def is_transformed(value: Any) -> bool:
    """Whether it is a tensor inside `vmap` or `torch.func.grad`, which wraps an ordinary one."""
    return torch.is_tensor(value) and bool(torch._C._functorch.is_functorch_wrapped_tensor(value))


def storage_id(tensor: Any) -> int | None:
    """A number that identifies a tensor's storage, or None for anything but a strided tensor."""
    while is_transformed(tensor):
        tensor = torch._C._functorch.get_unwrapped(tensor)
    is_dense = isinstance(tensor, torch.Tensor) and tensor.layout == torch.strided
    return tensor.untyped_storage()._cdata if is_dense else None


def written_by(node: Node) -> list[Node]:
    """The operands whose elements a node changes."""
    name, target = callee_name(node), node.target
    if not name or name in _NOT_WRITES:
        return []
    if isinstance(target, torch._ops.OpOverload):
        formals = target._schema.arguments
        given = dict(zip((each.name for each in formals), node.args, strict=False)) | node.kwargs
        found = [given.get(each.name) for each in formals if each.is_write]
    elif name.endswith("_") or name in _ASSIGNMENTS or _is_inplace(node):
        found = [node.args[0]] if node.args else node.all_input_nodes[:1]
    else:
        found = [node.kwargs.get("out")]
    nodes = (each for each in pytree.tree_leaves(found) if isinstance(each, Node))
    return [each for each in nodes if isinstance(traced(each), torch.Tensor)]


def _is_inplace(node: Node) -> bool:
    """Whether it is a call such as `F.relu(x, True)`."""
    if inspect.isfunction(node.target) and "inplace" in node.target.__code__.co_varnames:
        bound = inspect.signature(node.target).bind(*node.args, **node.kwargs)
        return bool(bound.arguments.get("inplace"))
    return False


def is_view_or_copy(node: Node) -> bool:
    """Whether the strides of the operand decide if the call returns a view or a copy."""
    is_reordering = callee_name(node) == "to" and node.kwargs.get("memory_format") is not None
    return is_reordering or callee_name(node) in _VIEW_OR_COPY


def producer(node: Node) -> Node:
    """The call that made a value, which may be one of several results."""
    source = node.args[0] if node.target is operator.getitem else None
    is_item = isinstance(source, Node) and isinstance(traced(source), list | tuple)
    return producer(source) if is_item else node


def view_source(node: Node) -> Node | None:
    """The operand whose storage a node's value shares, if there is one."""
    call = producer(node)
    if (memory := storage_id(value := traced(node))) is None:
        return None
    operands = call.all_input_nodes
    for each in operands:
        if traced(each) is value:
            return each
    found = [each for each in operands if storage_id(traced(each)) == memory]
    if len(found) > 1 and call is not node:
        raise UnsupportedError(f"{callee_name(call)} of tensors that share memory")
    return found[0] if found else None


def view_chain(node: Node) -> Iterator[Node]:
    """Yields a node, the node that it is a view of, and so on up to the owner of the storage."""
    current: Node | None = node
    while current is not None:
        yield current
        current = view_source(current)


def owner_of(node: Node) -> Node:
    """The node that allocated, or received as an argument, the storage of a node's value."""
    *_, owner = view_chain(node)
    return owner


def example_layout(tensor: torch.Tensor) -> tuple[list[int], list[int]]:
    """A tensor's sizes and strides for the example input. Reading them adds no guard."""
    return [*map(optimization_hint, tensor.shape)], [*map(optimization_hint, tensor.stride())]


def axes_by_stride(tensor: torch.Tensor) -> list[int]:
    """The axes from outermost to innermost in memory. Axes of size 1 alone cause no reordering."""
    sizes, strides = example_layout(tensor)
    order = sorted(range(tensor.ndim), key=lambda axis: -strides[axis])
    long = [axis for axis in order if sizes[axis] != 1]
    return sorted(order) if long == sorted(long) else order


def is_dense(tensor: torch.Tensor) -> bool:
    """Whether a tensor's elements fill a range of memory without gaps or overlap.

    May add guards.
    """
    expected = 1
    for axis in reversed(axes_by_stride(tensor)):
        if tensor.shape[axis] != 1 and tensor.stride(axis) != expected:
            return bool(tensor.numel() == 0)
        expected = expected * tensor.shape[axis]
    return True
