"""`tensel run --check`: the outputs against a reference's, and the node where they part."""

from __future__ import annotations

import bisect
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import click
from onnx import TensorProto

from tensel.cli import references
from tensel.cli.differences import Difference, difference
from tensel.frontend.onnx.body import Body, Entry, name_of
from tensel.frontend.onnx.source import Source

# Compiles the model with some further outputs, and runs it.
Rerun = Callable[[Sequence[str]], Mapping[str, Any]]

_TOLERANCE = 1e-4
_COARSE: dict[int, float] = {TensorProto.FLOAT16: 2e-2, TensorProto.BFLOAT16: 1e-1}


def check(
    path: Path,
    inputs: Mapping[str, Any],
    outputs: Mapping[str, Any],
    rerun: Rerun,
    reference: str,
    tolerance: float | None,
) -> str:
    """A line that says that the outputs agree. Otherwise the error says where they do not.

    Only then is the model compiled again, since a tensor that is an output cannot be fused away.
    """
    source = Source(path)
    limit = _default_tolerance(source) if tolerance is None else tolerance
    wanted = references.evaluate(reference, path, inputs, list(outputs))
    errors = {name: difference(name, outputs[name], wanted[name]) for name in outputs}
    if not (wrong := [name for name, each in errors.items() if each.error > limit]):
        largest = max(errors.values()).error
        return f"The outputs agree with {reference}: the error is {largest:.1e}, within {limit:g}."
    lines = [f"the outputs differ from {reference} by more than {limit:g}:"]
    lines += (f"  {errors[name].text}" for name in wrong)
    click.echo("Looking for the first node that differs.", err=True)
    nodes = _leading_to(source.main, wrong)
    try:
        wanted = references.evaluate(reference, path, inputs, _names(nodes, wrong))
        lines += _culprit(nodes, wrong, rerun, wanted, limit)
    except RuntimeError as error:
        lines.append(f"The tensors inside could not be compared: {error}")
    raise click.ClickException("\n".join(lines))


def _culprit(
    nodes: Sequence[Entry],
    wrong: Sequence[str],
    rerun: Rerun,
    wanted: Mapping[str, Any],
    limit: float,
) -> list[str]:
    def faults(found: Mapping[str, Any], names: Iterable[str]) -> list[Difference]:
        differences = (difference(name, found[name], wanted[name]) for name in names)
        return [each for each in differences if each.error > limit]

    everything = rerun(_names(nodes))
    for node in nodes:
        if differing := faults(everything, _names([node])):
            return [f"The first node that differs is {_title(node)}:", f"  {max(differing).text}"]
    if faults(everything, wrong):
        return ["No node differs: those outputs are inputs or initializers."]

    def is_mended(last: int) -> bool:
        return not faults(rerun(_names(nodes[: last + 1])), wrong)

    node = nodes[bisect.bisect(range(len(nodes) - 1), False, key=is_mended)]
    return [
        "Every node agrees when its result is an output, so the difference comes from fusing them.",
        f"It goes away once the results up to {_title(node)} are outputs.",
    ]


def _leading_to(graph: Body, names: Iterable[str]) -> list[Entry]:
    needed, nodes = set(names), []
    for node in reversed(graph.entries):
        if needed.intersection(node.proto.output):
            nodes.append(node)
            needed.update(filter(None, node.reads()))
    return nodes[::-1]


def _names(nodes: Iterable[Entry], others: Iterable[str] = ()) -> list[str]:
    names = (name for node in nodes for name in node.proto.output if name)
    return list(dict.fromkeys([*names, *others]))


def _title(node: Entry) -> str:
    return repr(name_of(node.proto)) + (f" ({node.proto.op_type})" if node.proto.name else "")


def _default_tolerance(source: Source) -> float:
    """That of the coarsest float among the inputs, the weights and the casts."""
    graph = source.model.graph
    codes = {value.type.tensor_type.elem_type for value in graph.input}
    codes.update(tensor.data_type for tensor in graph.initializer)
    codes.update(each.i for node in graph.node for each in node.attribute if each.name == "to")
    return max((_COARSE.get(code, _TOLERANCE) for code in codes), default=_TOLERANCE)
