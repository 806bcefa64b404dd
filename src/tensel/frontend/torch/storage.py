"""Makes a graph's views and writes keep their eager meaning through functionalisation.

PyTorch's functionalisation replaces each write by a new value, and its decompositions change the
strides of values. Neither is exact where a program can observe how its tensors lie in memory:

- `as_strided` reads whatever storage its operand has by then.
- `reshape` and `contiguous` may become a view where eager PyTorch made a copy, or the reverse,
  which a later write reveals.
- A write through `expand`, `unfold` or `as_strided`, which may repeat elements, is lost or
  misplaced.

This module rewrites the graph to fix the first two before PyTorch gets it, and refuses the last.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from tensel.error import UnsupportedError
from tensel.frontend.building.axes import inverse_permutation
from tensel.frontend.torch.aliases import (
    RESHAPED_IN_PLACE,
    all_nodes,
    axes_by_stride,
    callee_name,
    example_layout,
    is_dense,
    is_view_or_copy,
    owner_of,
    producer,
    traced,
    view_chain,
    written_by,
)
from tensel.runtime.values.overlap import extent, may_repeat

aten = torch.ops.aten

_NOT_INVERTIBLE = {
    *("as_strided", "broadcast_tensors", "broadcast_to", "expand", "expand_as", "meshgrid"),
    "unfold",
}
_STRIDED_VIEWS = {"as_strided", "as_strided_copy"}
_ON_WHOLE_STORAGE = {"as_strided_scatter", "resize_", "resize_as_"}
_REBINDING = {"as_strided_", "set_"}
_LAYOUT_QUERIES = {"storage_offset", "stride", "sym_storage_offset", "sym_stride"}


class LayoutDependence(NamedTuple):
    """A node whose result, or the effect of a write, depends on the memory layout of `operand`."""

    node: Node
    operand: Node
    # Whether the operand's offset in its storage counts too, and not only its strides.
    counts_offset: bool = False


def copy_of(module: torch.fx.GraphModule) -> torch.fx.GraphModule:
    """A copy of a module with its own graphs, which shares the weights and the traced values."""
    twin = torch.fx.GraphModule(module, copy.deepcopy(module.graph))
    twin.meta.update(module.meta)
    for name, child in list(twin.named_children()):
        if isinstance(child, torch.fx.GraphModule):
            setattr(twin, name, copy_of(child))
    return twin


def may_see_storage(module: torch.fx.GraphModule) -> bool:
    """Whether a layout could change a value, which takes a write or an operator on storage."""
    names = _STRIDED_VIEWS | _ON_WHOLE_STORAGE | _REBINDING | _LAYOUT_QUERIES | RESHAPED_IN_PLACE
    return any(callee_name(node) in names or written_by(node) for node in all_nodes(module))


def follow_storage(module: torch.fx.GraphModule, knows_offsets: bool) -> list[LayoutDependence]:
    """Rewrites a module's graphs in place, and returns where they depend on layouts.

    `knows_offsets` says that the inputs will have the storage offsets that were traced.
    """
    inner = (each for each in module.children() if isinstance(each, torch.fx.GraphModule))
    relying = [each for each in inner if follow_storage(each, knows_offsets=False)]
    graph = module.graph
    writes = [(node, list(view_chain(each))) for node in graph.nodes for each in written_by(node)]
    for _, views in writes:
        _check_write(views)
    found, strided_views = [], []
    for node in graph.nodes:
        name = callee_name(node)
        if name in RESHAPED_IN_PLACE and _is_argument(node):
            raise UnsupportedError(f"{name}, which changes the layout of an argument")
        if name in _REBINDING:
            raise UnsupportedError(f"{name}, which gives a tensor other memory")
        if name in _STRIDED_VIEWS:
            strided_views.append(view := _StridedView.of(node, knows_offsets))
            found.append(LayoutDependence(node, view.base, view.is_absolute))
        elif name in _ON_WHOLE_STORAGE:
            found.append(_whole_storage_dependence(node, knows_offsets))
        elif name in _LAYOUT_QUERIES and node.users:
            found.append(LayoutDependence(node, node.all_input_nodes[0], "offset" in name))
    found += _observable_view_or_copy(graph, writes)
    owners = dict.fromkeys(owner_of(each.operand) for each in found)
    for node in graph.nodes:
        # After a call such as `x.t_()`, the trace lacks the old layout.
        if owners and callee_name(node) in RESHAPED_IN_PLACE and owner_of(node) in owners:
            raise UnsupportedError(f"{callee_name(node)} of a tensor whose layout decides a result")
        if node.op == "get_attr" and getattr(module, node.target, None) in relying:
            found += (
                LayoutDependence(user, x) for user in node.users for x in user.all_input_nodes
            )
    for each in strided_views:
        each.rewrite(must_alias=bool(writes))
    for each in owners:
        _pin_layout(each)
    if owners:
        module.recompile()
    return found


def _is_argument(node: Node) -> bool:
    """Whether a value is an argument itself, perhaps returned by in-place calls, and not a view."""
    while callee_name(node) in RESHAPED_IN_PLACE or written_by(node):
        node = (written_by(node) or node.all_input_nodes)[0]
    return bool(node.op == "placeholder")


def _check_write(views: Sequence[Node]) -> None:
    """Refuses a write that functionalisation gets wrong. `views` is the target's `view_chain`."""
    *through, owner = views
    for name in (callee_name(producer(view)) for view in through):
        if name in _NOT_INVERTIBLE:
            raise UnsupportedError(f"a write through a view that {name} made")
    # Arguments are checked for overlap on each call instead.
    if owner.op != "placeholder" and may_repeat(*example_layout(traced(owner))):
        raise UnsupportedError("a write to a tensor whose elements may overlap")


def _observable_view_or_copy(
    graph: torch.fx.Graph, writes: Sequence[tuple[Node, list[Node]]]
) -> list[LayoutDependence]:
    """The calls that choose between a view and a copy, where a later write could reveal which."""
    place = {node: at for at, node in enumerate(graph.nodes)}
    last_write = {views[-1]: place[node] for node, views in writes}
    found = []
    for node in filter(is_view_or_copy, reversed(graph.nodes)) if writes else ():
        operand = node.all_input_nodes[0]
        views, own = list(view_chain(operand)), owner_of(node)
        if max(last_write.get(each, -1) for each in (own, views[-1])) > place[node]:
            # If this copy became a view, the write would also reach the earlier choices.
            last_write[views[-1]] = max(last_write.get(each, -1) for each in (own, views[-1]))
            is_private = all(len(each.users) == 1 and each.op != "placeholder" for each in views)
            if not is_private:
                found.append(LayoutDependence(node, operand))
    return found


class _StridedView(NamedTuple):
    """A call of `as_strided`, restated to begin `start` elements into the dense tensor `base`."""

    node: Node
    base: Node
    sizes: Any
    strides: Any
    start: Any
    is_absolute: bool

    @staticmethod
    def of(node: Node, knows_offsets: bool) -> _StridedView:
        def named(input: Node, size: Any, stride: Any, storage_offset: Any = None) -> Any:
            return input, size, stride, storage_offset

        operand, sizes, strides, offset = named(*node.args, **node.kwargs)
        views = list(view_chain(operand))
        if offset is not None and views[-1].op == "placeholder" and not knows_offsets:
            raise UnsupportedError("as_strided at an offset into an argument's storage")
        *layout, first = torch.fx.map_arg((sizes, strides, offset), traced)
        first = traced(operand).storage_offset() if offset is None else first
        for base in reversed(views):
            value = traced(base)
            start = first - value.storage_offset()
            is_inside = start >= 0 and start + extent(*layout) <= value.numel()
            if not (value.dtype == traced(operand).dtype and is_dense(value) and is_inside):
                continue
            if offset is None and base is operand:
                start = 0
            elif isinstance(offset, Node) and _constant(value.storage_offset()) == 0:
                start = offset
            elif (start := _constant(start)) is None:
                continue
            return _StridedView(node, base, sizes, strides, start, offset is not None)
        raise UnsupportedError("as_strided over gaps or repeats, or beyond its tensor")

    def rewrite(self, must_alias: bool) -> None:
        """Makes the operand a vector, whose layout no decomposition can change."""
        node, call = self.node, self.node.graph.call_function
        with node.graph.inserting_before(node):
            stored = call(aten.permute.default, (self.base, axes_by_stride(traced(self.base))))
            flat = call(aten.view.default if must_alias else aten.reshape.default, (stored, [-1]))
            rest = call(aten.slice.Tensor, (flat, 0, self.start))
        node.op, node.target = "call_function", getattr(aten, callee_name(node)).default
        node.args, node.kwargs = (rest, self.sizes, self.strides), {}


def _constant(size: Any) -> int | None:
    formula = size.node.expr.expand() if isinstance(size, torch.SymInt) else size
    return int(formula) if isinstance(formula, int) or formula.is_Integer else None


def _whole_storage_dependence(node: Node, knows_offsets: bool) -> LayoutDependence:
    """Checks that an operator on a whole storage gets a tensor that covers it."""
    owner = owner_of(operand := node.all_input_nodes[0])
    value, is_resize = traced(operand), callee_name(node).startswith("resize")
    is_given = owner.op == "placeholder" and (is_resize or not knows_offsets)
    # `torch.compile` keeps only the layout that a tensor has after it was resized.
    is_unknown = is_resize and (owner is not operand or "example_value" in node.meta)
    is_whole = value.numel() == traced(owner).numel() and is_dense(value)
    if is_given or is_unknown or not is_whole:
        raise UnsupportedError(f"{callee_name(node)} of a tensor that may share its storage")
    return LayoutDependence(node, operand, counts_offset=True)


def _pin_layout(owner: Node) -> None:
    """Forces a new tensor to have its eager strides, from which those of its views follow."""
    if owner.op == "placeholder" or any(
        callee_name(each).startswith("resize") for each in owner.users
    ):
        return
    sizes, strides = example_layout(value := traced(owner))
    if extent(sizes, strides) != math.prod(sizes):
        raise UnsupportedError(
            f"a result of {callee_name(producer(owner))} whose gaps decide a result"
        )
    order, users, last = axes_by_stride(value), list(owner.users), owner
    back = inverse_permutation(order)
    for target, *args in (aten.permute, order), (aten.contiguous,), (aten.permute, back):
        with owner.graph.inserting_after(last):
            last = owner.graph.call_function(target.default, (last, *args))
    last.meta["pinned"] = owner
    for user in users:
        user.replace_input_with(owner, last)
