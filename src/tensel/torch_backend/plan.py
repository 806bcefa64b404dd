"""Runs the parts of a graph in turn, and frees each value after its last use."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from torch.fx import GraphModule, Node

from tensel.frontend.torch.graph import placeholders, results
from tensel.torch_backend.parts import Part

# Takes the inputs of a part, and gives its outputs.
Run = Callable[[list[Any]], Sequence[Any]]


class _Step(NamedTuple):
    """Runs one part. The numbers are positions among the values of a call."""

    run: Run
    inputs: list[int]
    outputs: list[int]
    # Arguments that no later step reads, each with its new value.
    writes: list[tuple[int, int]]
    # The values that no later step reads, so their memory can be freed.
    dead: list[int]


class Plan:
    """A call's values are its arguments, then the parts' outputs, then the constant results.

    With `new_values`, the plan writes each to its argument as early as it can. It returns the
    argument itself in its place, which leaves AOTAutograd nothing to copy.
    """

    def __init__(
        self,
        graph: GraphModule,
        parts: Sequence[Part],
        runs: Sequence[Run],
        new_values: Mapping[Node, Node] | None = None,
    ) -> None:
        arguments, computed = placeholders(graph), [x for part in parts for x in part.outputs]
        places = {node: place for place, node in enumerate(arguments + computed)}
        self._others, self._results = [None] * len(computed), []
        for result in results(graph):
            if isinstance(result, Node):
                self._results.append(places[result])
            else:
                self._results.append(len(arguments) + len(self._others))
                self._others.append(result)
        last_use = {x: at for at, part in enumerate(parts) for x in (*part.outputs, *part.inputs)}
        self._steps = [
            _Step(run, [places[x] for x in part.inputs], [places[x] for x in part.outputs], [], [])
            for part, run in zip(parts, runs, strict=True)
        ]
        for old, new in (new_values or {}).items():
            step = self._steps[max(last_use.get(old, 0), last_use[new])]
            step.writes.append((places[old], places[new]))
        for node in (
            last_use.keys() - graph.graph.output_node().all_input_nodes - {*(new_values or ())}
        ):
            if last_use[node] < len(parts) - 1:
                self._steps[last_use[node]].dead.append(places[node])

    def run(self, args: list[Any]) -> list[Any]:
        values = args + self._others
        if len(self._steps) > 1:
            args.clear()  # AOTAutograd holds saved tensors only in this list.
        for step in self._steps:
            self._run_step(step, values)
        return [values[place] for place in self._results]

    @staticmethod
    def _run_step(step: _Step, values: list[Any]) -> None:
        found = step.run([values[place] for place in step.inputs])
        for place, value in zip(step.outputs, found, strict=True):
            values[place] = value
        for old, new in step.writes:
            values[new] = values[old].detach().copy_(values[new])
        for place in step.dead:
            values[place] = None
