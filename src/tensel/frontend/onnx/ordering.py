"""Putting a graph's nodes in an order that can run, and refusing a graph that has none."""

from __future__ import annotations

from graphlib import CycleError, TopologicalSorter

import onnx

from tensel.error import ModelError


def name_of(node: onnx.NodeProto) -> str:
    """What errors call a node."""
    return node.name or " ".join([node.op_type, *node.output[:1]])


def ordered_nodes(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """The nodes, each after those that it reads. A file that is in order keeps its order."""
    nodes = list(graph.node)
    given = {"", *(each.name for each in (*graph.input, *graph.initializer))}
    given.update(each.values.name for each in graph.sparse_initializer)
    producers: dict[str, int] = {}
    for position, node in enumerate(nodes):
        for name in filter(None, node.output):
            if name in given or name in producers:
                raise ModelError(f"the value {name!r} is defined twice")
            producers[name] = position

    def producer(name: str, reader: str) -> list[int]:
        if name not in given and name not in producers:
            raise ModelError(f"{reader} reads {name!r}, which nothing defines")
        return [producers[name]] if name in producers else []

    for output in graph.output:
        producer(output.name or " ", "an output")
    sources = {
        position: [p for name in node.input for p in producer(name, f"node {name_of(node)!r}")]
        for position, node in enumerate(nodes)
    }
    if all(source < position for position, each in sources.items() for source in each):
        return nodes
    try:
        return [nodes[position] for position in TopologicalSorter(sources).static_order()]
    except CycleError as error:
        culprit = name_of(nodes[error.args[1][0]])
        raise ModelError(f"the graph has a cycle through node {culprit!r}") from None
