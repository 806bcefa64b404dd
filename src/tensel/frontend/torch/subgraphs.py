"""Copies some nodes of an FX graph into a graph of their own."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch.fx import GraphModule, Node


def subgraph(
    module: GraphModule, inputs: Sequence[Node], nodes: Sequence[Node], outputs: Sequence[Node]
) -> GraphModule:
    """A module that takes `inputs`, runs `nodes` and returns a tuple of `outputs`.

    Attributes that the nodes read, such as constants and branches, need not be listed.
    """
    graph, copies = torch.fx.Graph(), dict[Node, Node]()
    for node in inputs:
        copies[node] = graph.placeholder(node.name)
        copies[node].meta = dict(node.meta)

    def copy_of(node: Node) -> Node:
        if node not in copies and node.op == "get_attr":
            copies[node] = graph.node_copy(node)
        return copies[node]

    for node in nodes:
        copies[node] = graph.node_copy(node, copy_of)
    graph.output(tuple(map(copy_of, outputs)))
    return GraphModule(module, graph)
