"""Results that share memory with an argument or with each other, as Tensel's never do."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Callable
from functools import cache
from typing import Any

import torch

from tensel.frontend.torch.graph import placeholders, results


def memory_of(tensor: Any) -> int | None:
    """A number that tensors have in common just if they are views of one storage."""
    is_dense = isinstance(tensor, torch.Tensor) and tensor.layout == torch.strided
    return tensor.untyped_storage()._cdata if is_dense else None


def _owner(node: torch.fx.Node) -> torch.fx.Node:
    """The first node whose value lies in the same memory."""
    while (memory := memory_of(node.meta.get("val"))) and node.args:
        source = node.args[0]
        if node.target is operator.getitem:
            source = source.args[0]  # One of several views, as a split gives.
        if not isinstance(source, torch.fx.Node) or memory_of(source.meta.get("val")) != memory:
            break
        node = source
    return node


def split_views(graph: torch.fx.GraphModule) -> tuple[list[torch.fx.Node], Callable[..., Any]]:
    """The nodes to compute, and a function from the arguments and their values to the results.

    That function takes the shared views in PyTorch, so a write to one shows in the others.
    """
    given, places = results(graph), {node: at for at, node in enumerate(placeholders(graph))}
    counts = Counter(_owner(each) for each in given if isinstance(each, torch.fx.Node))
    tail, computed = torch.fx.Graph(), list[torch.fx.Node]()
    arguments, values = tail.placeholder("arguments"), tail.placeholder("values")

    @cache
    def copied(node: torch.fx.Node) -> torch.fx.Node:
        if node in places:
            return tail.call_function(operator.getitem, (arguments, places[node]))
        is_shared = (owner := _owner(node)) is not node and (owner in places or counts[owner] > 1)
        if is_shared or isinstance(node.meta.get("val"), list | tuple):
            return tail.node_copy(node, copied)
        computed.append(node)
        return tail.call_function(operator.getitem, (values, len(computed) - 1))

    tail.output(list(torch.fx.node.map_arg(given, copied)))
    return computed, torch.fx.GraphModule({}, tail).forward
