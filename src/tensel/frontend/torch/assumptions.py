"""Finds what `torch.export` assumed of its example inputs without recording a guard."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch.export.graph_signature import InputKind
from torch.fx import Node
from torch.utils import _pytree as pytree

from tensel.error import UnsupportedError
from tensel.frontend.torch.aliases import (
    CONTIGUOUS,
    all_nodes,
    axes_by_stride,
    callee_name,
    is_dense,
    is_view_or_copy,
    owner_of,
    traced,
    view_source,
)
from tensel.frontend.torch.graph import placeholders
from tensel.frontend.torch.guards import symbols_of, text_of
from tensel.frontend.torch.storage import LayoutDependence
from tensel.frontend.torch.symbols import formula_of
from tensel.ir.traversal import post_order
from tensel.runtime.torch_convention import Layout

# The dtypes that can be PyTorch's default.
_DEFAULT_DTYPES = torch.float16, torch.bfloat16, torch.float32, torch.float64


def declared_inputs(program: Any) -> Iterator[tuple[Any, Node]]:
    """Each placeholder of a program, after its `InputSpec`."""
    return zip(program.graph_signature.input_specs, placeholders(program.graph_module), strict=True)


def user_inputs(program: Any) -> list[Node]:
    """The placeholders of the user's arguments, flattened, without those of the weights."""
    return [node for spec, node in declared_inputs(program) if spec.kind == InputKind.USER_INPUT]


def required_layouts(
    inputs: Sequence[Node], dependences: Sequence[LayoutDependence]
) -> list[Layout]:
    """The inputs that must have the same order of axes in memory as their examples.

    A result inherits strides from its operands, so each dependence on a layout is followed back to
    the inputs, stopping at operators whose results are always contiguous.
    """

    def inherits_from(node: Node) -> list[Node]:
        node = node.meta.get("pinned", node)  # A copy that `follow_storage` has put in its place.
        has_layout = isinstance(traced(node), torch.Tensor | list | tuple)
        return node.all_input_nodes if has_layout and callee_name(node) not in CONTIGUOUS else []

    reached = set(post_order([each.operand for each in dependences], inherits_from))
    placed = {owner_of(each.operand) for each in dependences if each.counts_offset}
    found = []
    for node in inputs:
        if isinstance(value := traced(node), torch.Tensor) and (node in reached or node in placed):
            if not is_dense(value) or (node in placed and value.storage_offset() != 0):
                raise UnsupportedError(
                    f"the program depends on how {node.name!r} lies in memory, and its example was "
                    "a part of a larger tensor: export with a copy"
                )
            found.append(Layout(node.name, tuple(axes_by_stride(value)), node in placed))
    return found


def sizes_other_than_one(program: Any, dependences: Sequence[LayoutDependence]) -> list[str]:
    """Guards that sizes are not 1, where 1 would turn a copy into a view or let `squeeze` drop an
    axis.
    """
    copied = (x.operand for x in dependences if is_view_or_copy(x.node) and not view_source(x.node))
    sizes = [size for each in copied for size in traced(each).shape]
    # The converter of `squeeze` checks this too, but only if the result is used.
    for node in program.graph.nodes:
        if callee_name(node) in ("squeeze", "squeeze_") and (shape := traced(node.args[0]).shape):
            axes = pytree.tree_leaves(node.args[1]) if node.args[1:] else range(len(shape))
            sizes += (shape[axis] for axis in axes)
    known = symbols_of(list(map(traced, user_inputs(program))))
    formulas = (formula_of(size) for size in sizes if not isinstance(formula_of(size), int))
    return [f"{text_of(each)} != 1" for each in formulas if each.free_symbols <= known]


def merged_inputs(program: Any) -> list[tuple[str, str]]:
    """Pairs of arguments, unread and read, that had the same tensor as their example.

    The exported program reads only one argument of such a pair.
    """
    nodes, examples = user_inputs(program), pytree.tree_leaves(program.example_inputs or ())
    pairs = [(n, x) for n, x in zip(nodes, examples, strict=False) if isinstance(x, torch.Tensor)]
    read = {id(example): node for node, example in pairs if node.users}
    return [(n.name, read[id(x)].name) for n, x in pairs if not n.users and id(x) in read]


def default_dtype_of(program: Any) -> torch.dtype:
    """PyTorch's default dtype during the export.

    It shows in any operator that made floats without a float operand or a `dtype` argument.
    """
    for node in all_nodes(program.graph_module):
        is_aten = isinstance(node.target, torch._ops.OpOverload) and node.target.namespace == "aten"
        if is_aten and getattr(traced(node), "dtype", None) in _DEFAULT_DTYPES:
            given = pytree.tree_leaves(torch.fx.map_arg((node.args, node.kwargs), traced))
            if not any(map(_tells_dtype, given)):
                return traced(node).dtype
    return torch.float32


def _tells_dtype(value: Any) -> bool:
    if isinstance(value, torch.Tensor):
        return bool(value.is_floating_point() or value.is_complex())
    return isinstance(value, torch.dtype)


@contextmanager
def tracing_with(default_dtype: torch.dtype) -> Iterator[None]:
    """Sets the default dtype and turns autocast off, while PyTorch traces a program again.

    Decomposing a program traces it, and the caller's own settings must not change the result.
    """
    before = torch.get_default_dtype()
    torch.set_default_dtype(default_dtype)
    try:
        with torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
            yield
    finally:
        torch.set_default_dtype(before)
