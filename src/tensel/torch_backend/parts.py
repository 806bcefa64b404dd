"""Cuts an ATen graph into parts, so that PyTorch can run some and Tensel the others."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import NamedTuple

import torch
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import free_symbols

from tensel.frontend.torch.aliases import producer, traced
from tensel.frontend.torch.subgraphs import subgraph
from tensel.frontend.torch.symbols import formula_of, is_symbol

aten = torch.ops.aten
_COPIES = aten.clone.default, aten._unsafe_view.default


class Part(NamedTuple):
    """Consecutive calls as a graph of their own. `inputs` and `outputs` are nodes of the whole."""

    graph: GraphModule
    inputs: list[Node]
    outputs: list[Node]
    is_compiled: bool


def whole(module: GraphModule) -> Part:
    """All calls as one part. It does not return the arguments that the graph passes through."""
    nodes = module.graph.nodes
    inputs = [node for node in nodes if node.op == "placeholder"]
    outputs = [x for x in module.graph.output_node().all_input_nodes if x.op != "placeholder"]
    calls = [node for node in nodes if node.op.startswith("call")]
    return Part(subgraph(module, inputs, calls, outputs), inputs, outputs, True)


def computes_without(module: GraphModule, refused: Collection[str]) -> bool:
    """Whether anything is left to compile."""
    return any(is_compiled for _, is_compiled in _runs(module, refused, ()))


def _runs(
    module: GraphModule, refused: Collection[str], cuts: Collection[Node]
) -> list[tuple[list[Node], bool]]:
    """The nodes of each part, and whether Tensel compiles it."""
    results = set(module.graph.output_node().all_input_nodes)
    calls: dict[Node, list[Node]] = {}  # Each call with those that pick out its results.
    for node in module.graph.nodes:
        if node.op.startswith("call") or (node.op == "get_attr" and node in results):
            calls.setdefault(producer(node), []).append(node)
    runs: list[tuple[list[Node], bool]] = []
    is_cut = True
    for call, nodes in calls.items():
        is_accepted = not any(node.name in refused for node in nodes)
        if is_cut or is_accepted != runs[-1][1]:
            runs.append(([], is_accepted))
        runs[-1][0].extend(nodes)
        is_cut = call in cuts
    if not refused:
        return runs
    return [(nodes, is_accepted and any(map(_computes, nodes))) for nodes, is_accepted in runs]


def split(module: GraphModule, refused: Collection[str], cuts: Collection[Node]) -> list[Part]:
    """The parts in the order in which they run. `refused` names the nodes that PyTorch must run.

    PyTorch also gets each run of calls between those that has nothing to compute.
    """
    results = module.graph.output_node().all_input_nodes
    sizes = {
        formula: node
        for node in reversed(module.graph.nodes)
        if isinstance(traced(node), torch.SymInt) and is_symbol(formula := formula_of(traced(node)))
    }
    known = {node for node in module.graph.nodes if node.op == "placeholder"}
    groups = []
    for nodes, is_compiled in _runs(module, refused, cuts):
        inputs = _operands(nodes)
        if is_compiled:
            # A shape such as (m * n,) does not tell its symbols.
            symbols = sorted(free_symbols([traced(x) for x in nodes + inputs]), key=str)
            inputs += [x for x in map(sizes.get, symbols) if x in known and x not in inputs]
        groups.append((nodes, inputs, is_compiled))
        known.update(nodes)
    read = {*results, *(node for _, inputs, _ in groups for node in inputs)}
    parts = []
    for nodes, inputs, is_compiled in groups:
        outputs = [node for node in nodes if node in read]
        parts.append(Part(subgraph(module, inputs, nodes, outputs), inputs, outputs, is_compiled))
    return parts


def for_any_strides(graph: GraphModule) -> GraphModule:
    """A graph that PyTorch can run on tensors whose strides are not the traced ones."""
    for target in aten.view.default, aten._unsafe_view.default:
        for node in graph.graph.find_nodes(op="call_function", target=target):
            node.target = aten.reshape.default
    graph.recompile()
    return graph


def _computes(node: Node) -> bool:
    """Whether a call does more than view or copy a tensor, or work with sizes."""
    if isinstance(node.target, torch._ops.OpOverload):
        is_tensor = isinstance(traced(node), torch.Tensor | list | tuple)
        return is_tensor and not node.target.is_view and node.target not in _COPIES
    return isinstance(traced(node), list | tuple)


def _operands(nodes: Iterable[Node]) -> list[Node]:
    """What the nodes read, other than each other and the module's attributes."""
    own = dict.fromkeys(nodes)
    read = dict.fromkeys(each for node in own for each in node.all_input_nodes)
    return [each for each in read if each not in own and each.op != "get_attr"]
