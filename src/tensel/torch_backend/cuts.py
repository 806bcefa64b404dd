"""Chooses where to cut a large graph into parts, so that it needs less memory at a time.

A model holds all its inputs and results until it returns. Between parts, some can be freed.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable

import torch
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import optimization_hint

from tensel.frontend.torch.aliases import producer, traced
from tensel.ir.traversal import post_order

# Each part is a model of its own, so more would take longer to compile, for little gain.
_PARTS = 6
_LEAST_BYTES_TO_FREE = 64 << 20


def in_backward_pass(backward: GraphModule) -> list[Node]:
    """The gradients of the early layers then reuse the memory of what the late ones saved."""
    gradients = backward.graph.output_node().all_input_nodes
    inputs = backward.graph.find_nodes(op="placeholder")
    saved = _bytes(x for x in inputs if not x.name.startswith("primals"))
    is_worth_it = min(saved, _bytes(gradients)) >= max(saved // 4, _LEAST_BYTES_TO_FREE)
    return _even_cuts(backward, gradients) if is_worth_it else []


def in_update(module: GraphModule, new_values: Collection[Node]) -> list[Node]:
    """For a graph that only writes to its arguments, as an optimiser's step does.

    Each part's new values can then be written back and freed. This reorders the graph, so that the
    calls for one parameter are together.
    """
    output = module.graph.output_node()
    calls = [node for node in module.graph.nodes if node.op.startswith("call")]
    if _bytes(new_values) < _LEAST_BYTES_TO_FREE or set(output.all_input_nodes) - {*new_values}:
        return []
    if any(node.is_impure() for node in calls) or not set(calls).issuperset(new_values):
        return []
    for node in post_order(output, lambda each: each.all_input_nodes):
        if node.op not in ("placeholder", "output"):
            output.prepend(node)
    module.graph.eliminate_dead_code()
    return _even_cuts(module, new_values)


def _even_cuts(module: GraphModule, results: Collection[Node]) -> list[Node]:
    """The calls after which to cut, so that each part computes about as many bytes of results."""
    share, done, cuts = _bytes(results) // _PARTS, 0, []
    for node in filter(set(results).__contains__, module.graph.nodes):
        if (done := done + _bytes([node])) >= share:
            cuts.append(producer(node))
            done = 0
    return cuts


def _bytes(nodes: Iterable[Node]) -> int:
    tensors = (x for x in map(traced, nodes) if isinstance(x, torch.Tensor))
    return sum(optimization_hint(x.numel(), fallback=0) * x.itemsize for x in tensors)
