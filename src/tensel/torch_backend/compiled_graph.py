"""The callable that AOTAutograd gets for a forward, a backward or an inference graph.

The graph is compiled at its first call. If the importer refuses some calls, it is cut into parts,
and PyTorch runs those calls between the compiled parts.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any

import torch
from torch._functorch._aot_autograd import descriptors
from torch.fx import GraphModule

from tensel.error import UnsupportedError
from tensel.frontend.torch.arguments import Overlaps
from tensel.frontend.torch.graph import RefusedNodes, placeholders, results
from tensel.frontend.torch.storage import copy_of
from tensel.frontend.torch.symbols import formula_of
from tensel.ir.garbage_collection import collecting_rarely
from tensel.torch_backend import cuts, gpu, parts
from tensel.torch_backend.compiled_part import CallDeclined, CompiledPart
from tensel.torch_backend.plan import Plan, Run

# The results that a forward graph gives the user. The rest are saved for the backward graph, or
# copied into arguments.
_RETURNED = descriptors.PlainAOTOutput, descriptors.IntermediateBaseAOTOutput


class CompiledGraph:
    """`written` has the positions of the mutated arguments.

    `tracked` describes the results that need gradients, which PyTorch never resizes.
    `reported` has the features that a warning has named, and is shared with the other pass.
    """

    def __init__(
        self,
        graph: GraphModule,
        options: Mapping[str, Any],
        reported: set[str],
        *,
        written: Sequence[int] = (),
        tracked: Container[descriptors.AOTOutput] = (),
        is_backward: bool = False,
    ) -> None:
        self._boxed_call = True  # Tells AOTAutograd to pass the arguments as one list.
        self._graph, self._options, self._reported = graph, options, reported
        self._is_backward, self._arguments = is_backward, placeholders(graph)
        self._uses_gpu, target = gpu.uses_gpu(graph), str(options.get("target", "cuda"))
        if self._uses_gpu and not target.startswith("cuda"):
            raise UnsupportedError(f"it has tensors on a GPU, and the target is {target}")
        self._overlaps = Overlaps([x.meta.get("val") for x in self._arguments], written)
        # PyTorch passes overlapping arguments without a common base as their whole storage. In
        # inference mode it may have traced that with another length.
        self._storage_lengths = {
            position: length
            for position, node in enumerate(self._arguments)
            if isinstance(node.meta.get("desc"), descriptors.SyntheticBaseAOTInput)
            and isinstance(length := formula_of(node.meta["val"].numel()), int)
        }
        described = list(zip(results(graph), graph.graph.output_node().meta["desc"], strict=True))
        # For each argument that is written to, its new value.
        changes = (
            x for x, kind in described if isinstance(kind, descriptors.InputMutationAOTOutput)
        )
        self._new_values = {self._arguments[at]: x for at, x in zip(written, changes, strict=True)}
        self._resizable = {
            node for node, kind in described if isinstance(kind, _RETURNED) and kind not in tracked
        }
        self._plan: Plan | None = None

    def __call__(self, args: list[Any]) -> list[Any]:
        self._check(args)
        if self._plan is None:
            self._plan = self._first_plan(args)
        return self._plan.run(args)

    def _check(self, args: Sequence[Any]) -> None:
        if self._uses_gpu and torch.cuda.is_current_stream_capturing():
            raise CallDeclined("PyTorch is capturing a CUDA graph")
        if self._new_values and self._overlaps.found_in(args):
            raise CallDeclined("it writes to an argument that overlaps itself or another")
        if self._storage_lengths and any(
            args[position].numel() != length for position, length in self._storage_lengths.items()
        ):
            raise CallDeclined(
                "it writes to overlapping parts of a storage that was not traced whole"
            )

    @collecting_rarely()
    def _first_plan(self, args: list[Any]) -> Plan:
        if self._is_backward:
            ends = cuts.in_backward_pass(self._graph)
        else:
            ends = cuts.in_update(self._graph, self._new_values.values())
        whole = parts.whole(self._graph)
        compiled, refused = self._compiled(whole), frozenset[str]()
        try:
            (compiled.check_import if ends else compiled.prepare)(args)
        except RefusedNodes as error:
            refused = error.names
            if not self._is_backward and not parts.computes_without(self._graph, refused):
                raise
            self._report(error.features)
        except UnsupportedError as error:
            if not self._is_backward:
                raise
            self._report([str(error)])
            return Plan(self._graph, [whole], [_in_pytorch(whole.graph)])
        if not refused and not ends:
            run = _WithoutWayBack(compiled, whole.graph, self._report)
            return Plan(self._graph, [whole], [run if self._is_backward else compiled])
        pieces = parts.split(self._graph, refused, ends)
        runs = list(map(self._runner, pieces))
        # PyTorch's parts may return views of arguments, which an early write would change.
        return Plan(self._graph, pieces, runs, None if refused else self._new_values)

    def _report(self, features: Sequence[str]) -> None:
        if new := [each for each in features if each not in self._reported]:
            self._reported.update(new)
            whose = "the backward graph" if self._is_backward else "the graph"
            message = f"Tensel leaves part of {whose} to PyTorch: {'; '.join(new)}"
            warnings.warn(message, stacklevel=1)

    def _runner(self, part: parts.Part) -> Run:
        """Once an earlier part has run, there is no way back to the graph that Dynamo captured."""
        if not part.is_compiled:
            return _in_pytorch(part.graph)
        return _WithoutWayBack(self._compiled(part), part.graph, self._report)

    def _compiled(self, part: parts.Part) -> CompiledPart:
        # Dynamo guards the layouts of its own arguments, but not of tangents or saved tensors.
        return CompiledPart(
            part.graph,
            self._options,
            is_guarded=[x.op == "placeholder" and not self._is_backward for x in part.inputs],
            may_freeze=[x.op == "placeholder" and x not in self._new_values for x in part.inputs],
            is_returned=[node in self._resizable for node in part.outputs],
        )


def _in_pytorch(graph: GraphModule) -> Run:
    forward = parts.for_any_strides(graph).forward
    return lambda args: forward(*args)


class _WithoutWayBack:
    """Runs a compiled part, or if it does not compile after all, its ATen operators in PyTorch."""

    def __init__(
        self, compiled: CompiledPart, graph: GraphModule, report: Callable[[Sequence[str]], None]
    ) -> None:
        self._run: Run = compiled
        self._graph, self._report = graph, report

    def __call__(self, args: list[Any]) -> Sequence[Any]:
        try:
            return self._run(args)
        except CallDeclined as declined:
            # Only an error counts: the part's graph may hold the very assumption that has failed.
            declined.retry(parts.for_any_strides(copy_of(self._graph)).forward, args)
            raise declined.__cause__ or declined from None
        except UnsupportedError as error:
            self._report([str(error)])
        self._run = _in_pytorch(self._graph)
        return self._run(args)
