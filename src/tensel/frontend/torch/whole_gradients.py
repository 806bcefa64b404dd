"""Restates backward operators as "the gradient of this forward call", which the table then gives.

    y, mean, rstd = native_layer_norm(x, w, b)            y, _, _ = native_layer_norm(x, w, b)
    dx, dw, db = native_layer_norm_backward(       ->     dx, dw, db = backward_of(
        g, x, mean, rstd, w, b)                               layer_norm, [0, 1, 2], g, x, w, b)

PyTorch's backward operators read what its own forward kernels leave behind, such as a norm's
statistics or a pool's indices. Tensel's work those out as they go, so nothing need store them.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import GraphModule, Node

from tensel.frontend.torch.aliases import traced
from tensel.frontend.torch.subgraphs import subgraph

aten = torch.ops.aten


class _Backward(NamedTuple):
    """The names of a backward operator's arguments, as its schema has them."""

    # An argument that is a result of the forward call.
    by_product: str
    # For each result, the argument of the forward call whose gradient it is.
    gradients_of: tuple[str, ...]


_HEADS = "query", "key", "value"
BACKWARD_OPERATORS: dict[Any, _Backward] = {
    aten._fused_rms_norm_backward.default: _Backward("rstd", ("input", "weight")),
    aten._scaled_dot_product_cudnn_attention_backward.default: _Backward("logsumexp", _HEADS),
    aten._scaled_dot_product_efficient_attention_backward.default: _Backward(
        "logsumexp", (*_HEADS, "attn_bias")
    ),
    aten._scaled_dot_product_flash_attention_backward.default: _Backward("logsumexp", _HEADS),
    aten._scaled_dot_product_flash_attention_for_cpu_backward.default: _Backward(
        "logsumexp", _HEADS
    ),
    aten.max_pool2d_with_indices_backward.default: _Backward("indices", ("self",)),
    aten.max_pool3d_with_indices_backward.default: _Backward("indices", ("self",)),
    aten.native_group_norm_backward.default: _Backward("rstd", ("input", "weight", "bias")),
    aten.native_layer_norm_backward.default: _Backward("rstd", ("input", "weight", "bias")),
}


def backward_of(
    forward: GraphModule, wanted: Sequence[int | None], adjoint: torch.Tensor, *operands: Any
) -> list[torch.Tensor | None]:
    """The adjoints of the operands at the positions `wanted`, from that of `forward`'s result.

    This body runs only where PyTorch runs the graph. The importer has a converter of its own.
    """
    leaves = [x.detach().requires_grad_() if i in wanted else x for i, x in enumerate(operands)]
    with torch.enable_grad():
        (result,) = forward(*leaves)
    found = iter(torch.autograd.grad(result, [leaves[i] for i in wanted if i is not None], adjoint))
    return [None if position is None else next(found) for position in wanted]


def restate_gradients(joint: GraphModule) -> None:
    """Rewrites a graph that has both the forward and the backward pass, in place."""
    for node in list(joint.graph.nodes):
        if node.target in BACKWARD_OPERATORS and (forward := _forward_call(node)):
            _restate(joint, node, forward)


def _arguments(node: Node) -> dict[str, Any]:
    """A call's arguments by name. An alias stands for its operand."""
    names = (each.name for each in node.target._schema.arguments)
    given = dict(zip(names, node.args, strict=False)) | node.kwargs
    return {name: _without_aliases(value) for name, value in given.items()}


def _without_aliases(value: Any) -> Any:
    while getattr(value, "target", None) in (aten.alias.default, aten.detach.default):
        value = value.args[0]
    return value


def _forward_call(backward: Node) -> Node | None:
    """The call that a backward call differentiates, if running that again gives the same result."""
    given = _arguments(backward)
    item = given[BACKWARD_OPERATORS[backward.target].by_product]
    if item.target is not operator.getitem or given.get("dropout_p"):
        return None
    forward: Node = item.args[0]
    if str(forward.target) != str(backward.target).replace("_backward", ""):
        return None
    # A user's own `autograd.Function` may give the backward call other tensors.
    shared = ((x, given[name]) for name, x in _arguments(forward).items() if name in given)
    return forward if all(a is b for a, b in shared if _is_tensor(a) or _is_tensor(b)) else None


def _is_tensor(value: Any) -> bool:
    return isinstance(value, Node) and isinstance(traced(value), torch.Tensor)


def _restate(joint: GraphModule, backward: Node, forward: Node) -> None:
    graph, values = joint.graph, traced(backward)
    is_single = isinstance(values, torch.Tensor)
    with graph.inserting_before(backward):
        # Each argument gets an operand of its own, as one tensor may be both key and value.
        own = {}
        for name, value in _arguments(forward).items():
            if _is_tensor(value):
                own[name] = _call(graph, aten.alias.default, (value,), traced(value))
        call = _call(graph, forward.target, (), traced(forward), _arguments(forward) | own)
        names = [each.name for each in forward.target._schema.arguments if not each.kwarg_only]
        call.args = tuple(call.kwargs[name] for name in names if name in call.kwargs)
        call.kwargs = {name: x for name, x in call.kwargs.items() if name not in names}
        result = _call(graph, operator.getitem, (call, 0), traced(forward)[0])
        operands, attribute = call.all_input_nodes, f"{backward.name}_forward"
        setattr(joint, attribute, subgraph(joint, operands, [call, result], [result]))
        read = {0} if is_single else {user.args[1] for user in backward.users}
        wanted = [
            operands.index(own[name]) if index in read else None
            for index, name in enumerate(BACKWARD_OPERATORS[backward.target].gradients_of)
        ]
        args = graph.get_attr(attribute), wanted, backward.args[0], *operands
        restated = _call(graph, backward_of, args, [values] if is_single else values)
    backward.kwargs = {}
    if is_single:
        backward.target, backward.args = operator.getitem, (restated, 0)
    else:
        backward.replace_all_uses_with(restated)
    restated.meta = backward.meta | restated.meta
    for node in result, call, *[backward] * (not is_single):
        graph.erase_node(node)


def _call(graph: torch.fx.Graph, target: Any, args: Any, value: Any, kwargs: Any = None) -> Node:
    node = graph.call_function(target, args, kwargs)
    node.meta["val"] = value
    return node
