"""Has PyTorch make those results of a forward graph that are views of an argument or a result.

    y = exp(x)                       y = exp(x)
    return y[1:], x.t(), y    ->     return None, None, y, y, x     and then y[1:], x.t() in PyTorch

AOTAutograd makes each such view again on its base, so that gradients flow through it. With symbolic
sizes, it copies the strides and the offset of what the graph returned, so that must be a true view.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torch._functorch._aot_autograd.schemas import OutputType, ViewAndMutationMeta
from torch.fx import GraphModule, Node

from tensel.error import UnsupportedError
from tensel.frontend.torch.aliases import producer, view_chain
from tensel.frontend.torch.graph import placeholders, results
from tensel.frontend.torch.subgraphs import subgraph

_Run = Callable[[list[Any]], list[Any]]


class ReturnedViews:
    """Takes the views out of the graph's results, and appends what they are made of."""

    def __init__(self, module: GraphModule, metadata: ViewAndMutationMeta) -> None:
        self._boxed_call = True  # Tells AOTAutograd to pass the arguments as one list.
        given, chains = results(module), _chains(module, metadata)
        self._count, self._positions = len(given), list(chains)
        if not chains:
            return
        members = {node for chain in chains.values() for x in chain for node in (x, producer(x))}
        calls = [node for node in module.graph.nodes if node in members]
        read = dict.fromkeys(each for node in calls for each in node.all_input_nodes)
        operands = [each for each in read if each not in members]
        self._views = subgraph(module, operands, calls, [given[at] for at in chains])
        output = module.graph.output_node()
        output.args = ((*(None if at in chains else x for at, x in enumerate(given)), *operands),)
        output.meta["desc"] = [*output.meta["desc"], *[None] * len(operands)]
        for node in reversed(calls):
            if not node.users:
                module.graph.erase_node(node)
        module.recompile()

    def around(self, run: _Run) -> _Run:
        """Takes what runs the changed graph, and returns what gives the original results."""
        self._run = run
        return self if self._positions else run

    def __call__(self, args: list[Any]) -> list[Any]:
        found = self._run(args)
        views = self._views.forward(*found[self._count :])
        for position, view in zip(self._positions, views, strict=True):
            found[position] = view
        return found[: self._count]


def _chains(module: GraphModule, metadata: ViewAndMutationMeta) -> dict[int, list[Node]]:
    """By the position of each returned view: the views that lead from it up to its base."""
    tokens, chains = len(metadata.tokens), {}
    first = tokens + metadata.num_mutated_inp_runtime_indices
    arguments, returned = placeholders(module)[tokens:], results(module)[first:]
    for index in metadata.aliased_out_indices:
        info = metadata.output_info[index]
        if info.output_type == OutputType.is_input or info.base_idx is None:
            continue
        if info.output_type == OutputType.alias_of_input:
            base = arguments[info.base_idx]
        elif info.output_type == OutputType.alias_of_intermediate_base_is_user_output:
            base = returned[info.base_idx]
        else:
            base = returned[len(metadata.output_info) + info.base_idx]
        chain, steps = list(view_chain(returned[index])), info.view_meta_sequence
        if base in chain:
            chains[first + index] = chain[: chain.index(base)]
        elif steps is None or any(each.has_symbolic_inputs for each in steps.sequence):
            raise UnsupportedError("a result of symbolic size that views a written argument")
    return {position: chain for position, chain in chains.items() if chain}
