"""Corrects a graph's traced values where their strides or aliasing differ from eager PyTorch's.

- For an operand that is not contiguous, a few operators, such as `batch_norm`, are traced with
  other result strides than their kernels give. Such calls are run here once, on zeros.
- Dropout that drops nothing returns its operand, but is traced as a copy.
- In a program loaded from a file, each value has a storage of its own and no offset.

The views of a corrected value are then traced again.
"""

from __future__ import annotations

import operator
import warnings
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import optimization_hint
from torch.utils import _pytree as pytree

from tensel.error import UnsupportedError
from tensel.frontend.torch.aliases import (
    CONTIGUOUS,
    RESHAPED_IN_PLACE,
    axes_by_stride,
    callee_name,
    example_layout,
    graph_modules,
    is_dense,
    is_transformed,
    is_view_or_copy,
    storage_id,
    traced,
    written_by,
)
from tensel.runtime.values.overlap import extent

# The functions of these modules have no side effects, so it is safe to run them on zeros.
_PURE = {
    *("_operator", "torch", "torch._C._linalg", "torch._C._nn", "torch._C._special"),
    *("torch._ops.aten", "torch._tensor", "torch.functional", "torch.nn.functional"),
}
# These may return a view of an operand, though their schemas do not say so.
_UNDECLARED_VIEWS = {
    *("alpha_dropout", "atleast_1d", "atleast_2d", "atleast_3d", "broadcast_tensors", "einsum"),
    *("feature_alpha_dropout", "feature_dropout", "meshgrid", "sum_to_size", "type_as"),
}
# These check none of their operands' values, and would take long on a CPU.
_ACCEPT_ZEROS = {
    *("batch_norm", "conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d"),
    *("conv_transpose3d", "convolution", "matmul", "scaled_dot_product_attention"),
}


def retrace(module: torch.fx.GraphModule) -> None:
    """Corrects the traced values of a module's graphs in place, and makes idle dropouts aliases."""
    for each in graph_modules(module):
        _Retracer(each.graph).run()
        each.recompile()


class _Retracer:
    def __init__(self, graph: torch.fx.Graph) -> None:
        self._calls = [
            node
            for node in graph.nodes
            if callee_name(node) and _storage_ids(traced(node)) and not _is_in_transform(node)
        ]
        self._aliases = {node for node in self._calls if _is_alias(traced(node), node)}
        # For tensors that are reshaped in place, `torch.compile` records only the final layout.
        reshapes = (node for node in self._calls if callee_name(node) in RESHAPED_IN_PLACE)
        reshaped = [x.meta["example_value"] for x in reshapes if "example_value" in x.meta]
        self._unknown = _storage_ids(reshaped)
        # By the identity of each such tensor: its layout as of the call that is being looked at.
        self._earlier: dict[int, Any] = dict.fromkeys(map(id, reshaped))
        self._changed: set[Node] = set()
        self._tried: dict[str, Any] = {}

    def run(self) -> None:
        for node in self._calls:
            _check_rank(node)
            self._replay(node)
            old = self._value(node)
            if (new := self._corrected(node, old)) is not old:
                if self._unknown & _storage_ids([traced(node), new]):
                    raise UnsupportedError(
                        f"a result of {callee_name(node)} that is reshaped in place"
                    )
                node.meta["example_value" if "example_value" in node.meta else "val"] = new
                self._changed.add(node)

    def _value(self, node: Node) -> Any:
        """A node's traced value, without the in-place reshapes that are still to come."""

        def earlier(leaf: Any) -> Any:
            return leaf if (found := self._earlier.get(id(leaf))) is None else found

        value = traced(node)
        has_reshaped = any(id(each) in self._earlier for each in pytree.tree_leaves(value))
        return pytree.tree_map(earlier, value) if has_reshaped else value

    def _replay(self, node: Node) -> None:
        """Traces a call again if it makes, or reshapes, a tensor that is reshaped in place."""
        is_reshape = callee_name(node) in RESHAPED_IN_PLACE
        for position, leaf in enumerate(pytree.tree_leaves(traced(node))):
            if id(leaf) in self._earlier and is_reshape != (self._earlier[id(leaf)] is None):
                again = _traced_again(node, self._value, in_place=is_reshape)
                self._earlier[id(leaf)] = pytree.tree_leaves(again)[position]

    def _corrected(self, node: Node, value: Any) -> Any:
        """The right traced value of a node, which is `value` itself if that needs no correction."""
        operands, target = node.all_input_nodes, node.target
        is_stale = any(each in self._changed for each in operands)
        is_exported = "example_value" not in node.meta and isinstance(target, torch._ops.OpOverload)
        if callee_name(node) == "dropout" and _drops_nothing(*node.args, **node.kwargs):
            node.op, node.target = "call_function", torch.ops.aten.alias.default
            node.args, node.kwargs = (operands[0],), {}
            return traced(operands[0])
        if target is operator.getitem and isinstance(items := traced(operands[0]), list | tuple):
            return items[node.args[1]] if is_stale else value
        returns = target._schema.returns if is_exported else ()
        is_alias = node in self._aliases or any(each.alias_info for each in returns)
        if callee_name(node) in RESHAPED_IN_PLACE:
            return _traced_again(node, traced, in_place=True) if is_exported else value
        if written := written_by(node):
            is_same = (
                is_alias and isinstance(value, torch.Tensor) and "resize" not in callee_name(node)
            )
            return self._value(written[0]) if is_same else value
        may_alias = is_alias or is_view_or_copy(node) or callee_name(node) in _UNDECLARED_VIEWS
        if may_alias and (is_stale or (is_exported and node not in self._aliases)):
            new = _traced_again(node, self._value)
            if _is_alias(new, node) or node in self._aliases:
                return new
        return value if is_alias else self._with_eager_strides(node, value, is_stale)

    def _with_eager_strides(self, node: Node, value: Any, is_stale: bool) -> Any:
        """`value` with the strides that eager PyTorch gives it.

        `is_stale` means an operand changed.
        """
        given = pytree.tree_leaves([*map(self._value, node.all_input_nodes)])
        tensors = [each for each in given if isinstance(each, torch.Tensor)]
        is_plain = all(isinstance(x, torch.SymInt | int | float) or storage_id(x) for x in given)
        is_pure = node.op == "call_method" or getattr(node.target, "__module__", "") in _PURE
        if not (is_plain and is_pure) or callee_name(node) in CONTIGUOUS:
            return value
        if not all(x.is_cpu or x.is_cuda for x in tensors):
            return value
        if not is_stale and all(map(_is_contiguous, tensors)):
            return value
        arguments = torch.fx.map_arg((node.args, node.kwargs), self._value)
        if (key := repr((node.target, _described(arguments)))) not in self._tried:
            self._tried[key] = _orders_in_eager(node, arguments)
        leaves, nesting = pytree.tree_flatten(value)
        if len(orders := self._tried[key]) != len(leaves):
            return value
        new = list(map(_in_order, leaves, orders))
        return value if all(map(operator.is_, new, leaves)) else nesting.unflatten(new)


def _check_rank(node: Node) -> None:
    """Along the axis -1, PyTorch traces `unique_consecutive` with twice its operand's rank."""
    if callee_name(node) == "unique_consecutive":
        result, operand = pytree.tree_leaves(traced(node))[0], traced(node.all_input_nodes[0])
        if result.ndim > max(operand.ndim, 1):
            raise UnsupportedError("unique_consecutive with dim=-1, which PyTorch traces wrongly")


def _storage_ids(value: Any) -> set[int | None]:
    return set(map(storage_id, pytree.tree_leaves(value))) - {None}


def _is_in_transform(node: Node) -> bool:
    """A call inside `vmap` or `torch.func.grad` cannot be made again outside of it."""
    values = [traced(each) for each in (node, *node.all_input_nodes)]
    return any(map(is_transformed, pytree.tree_leaves(values)))


def _is_alias(value: Any, node: Node) -> bool:
    return bool(_storage_ids(value) & _storage_ids([*map(traced, node.all_input_nodes)]))


def _drops_nothing(
    input: Any, p: Any = 0.5, training: Any = True, inplace: Any = False, train: Any = True
) -> bool:
    return p == 0 or training is False or train is False


def _is_contiguous(tensor: torch.Tensor) -> bool:
    return bool(torch.empty_strided(*example_layout(tensor), device="meta").is_contiguous())


def _call(node: Node, args: Any, kwargs: Any) -> Any:
    if node.op == "call_method":
        return getattr(args[0], node.target)(*args[1:], **kwargs)
    return node.target(*args, **kwargs)


def _traced_again(node: Node, value_of: Callable[[Node], Any], in_place: bool = False) -> Any:
    args, kwargs = torch.fx.map_arg((node.args, node.kwargs), value_of)
    mode = pytree.tree_leaves(traced(node))[0].fake_mode
    # Slicing by a number read from a tensor makes a new symbol, but the graph already has its own.
    unbound = mode.shape_env.ignore_fresh_unbacked_symbols() if mode.shape_env else nullcontext()
    try:
        with mode, unbound, enable_python_dispatcher():
            return _call(node, (args[0].detach(), *args[1:]) if in_place else args, kwargs)
    except RuntimeError as error:
        raise UnsupportedError(f"PyTorch cannot trace {callee_name(node)} again: {error}") from None


def _described(value: Any) -> Any:
    return pytree.tree_map_only(
        torch.Tensor, lambda x: (example_layout(x), x.dtype, x.device), value
    )


def _zeros_for(value: Any, is_on_cpu: bool) -> Any:
    if isinstance(value, torch.Tensor):
        layout, device = example_layout(value), "cpu" if is_on_cpu else value.device
        return torch.zeros(extent(*layout), dtype=value.dtype, device=device).as_strided(*layout)
    return optimization_hint(value) if isinstance(value, torch.SymInt) else value


def _orders_in_eager(node: Node, given: Any) -> list[tuple[list[int], list[int]] | None]:
    """Runs a call on zeros like `given`. Returns each dense result's shape and `axes_by_stride`.

    The list is empty if the call fails on zeros, or if it was traced for a GPU that is not there.
    """
    gpus = {x.device.index for x in pytree.tree_leaves(given) if getattr(x, "is_cuda", False)}

    def run(is_on_cpu: bool) -> list[Any]:
        args, kwargs = pytree.tree_map(lambda x: _zeros_for(x, is_on_cpu), given)
        return list(pytree.tree_leaves(_call(node, args, kwargs)))

    try:
        with (
            torch.random.fork_rng(devices=gpus, device_type="cuda"),
            warnings.catch_warnings(action="ignore"),
        ):
            # Where a CPU kernel raises an error on zeros, as `multinomial` does, the GPU's fails an
            # assertion, after which the process cannot use the GPU. So the CPU goes first.
            if gpus and callee_name(node) not in _ACCEPT_ZEROS:
                run(is_on_cpu=True)
            found = run(is_on_cpu=False)
    except (AssertionError, IndexError, RuntimeError, ValueError):
        return []
    return [
        ([*x.shape], axes_by_stride(x)) if storage_id(x) and is_dense(x) else None for x in found
    ]


def _in_order(value: Any, eager: tuple[list[int], list[int]] | None) -> Any:
    """A fake tensor like `value`, with its axes in the memory order that the eager run showed."""
    if eager is None or not storage_id(value) or (sizes := example_layout(value)[0]) != eager[0]:
        return value
    own, wanted = (
        [a for a in order if sizes[a] > 1] for order in (axes_by_stride(value), eager[1])
    )
    if own == wanted or 0 in sizes:
        return value
    with value.fake_mode:
        return torch.empty_permuted(value.shape, eager[1], dtype=value.dtype, device=value.device)
