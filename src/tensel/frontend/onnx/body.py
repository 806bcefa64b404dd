"""A graph or a function with its nodes in an order that can run. One that has none is refused."""

from __future__ import annotations

from collections.abc import Iterable
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

import onnx

from tensel.error import ModelError, UnsupportedError

# Graphs within graphs, and calls within calls. Protobuf itself reads only a few more levels.
DEEPEST = 30


def name_of(node: onnx.NodeProto) -> str:
    """What errors call a node."""
    return node.name or " ".join([node.op_type, *node.output[:1]])


def check_depth(depth: int) -> None:
    if depth > DEEPEST:
        raise UnsupportedError(f"the model nests graphs and functions over {DEEPEST} deep")


class Entry(NamedTuple):
    """A node, and the graphs among its attributes."""

    proto: onnx.NodeProto
    graphs: dict[str, Body]

    def reads(self) -> Iterable[str]:
        return [*self.proto.input, *(name for body in self.graphs.values() for name in body.free)]


class Body:
    """`free` has the names that it reads from outside, each with a reader."""

    def __init__(self, proto: onnx.GraphProto | onnx.FunctionProto, depth: int = 0) -> None:
        check_depth(depth)
        self.proto, self.free = proto, dict[str, str]()
        if isinstance(proto, onnx.GraphProto):
            weights = [each.name for each in proto.initializer]
            weights += (each.values.name for each in proto.sparse_initializer)
            skipped = set(weights)
            self.inputs = [each.name for each in proto.input if each.name not in skipped]
            self.outputs = [each.name or " " for each in proto.output]
        else:
            weights, self.inputs, self.outputs = [], list(proto.input), list(proto.output)
        entries = [
            Entry(node, {a.name: Body(a.g, depth + 1) for a in node.attribute if a.HasField("g")})
            for node in proto.node
        ]
        _check_text(self.inputs, self.outputs, entries)
        self.entries = self._ordered(entries, {"", *self.inputs, *weights})

    def closed(self) -> Body:
        """Refuses a body that reads a name from outside."""
        for name, reader in self.free.items():
            raise ModelError(f"{reader} reads {name!r}, which nothing defines")
        return self

    def _ordered(self, entries: list[Entry], given: set[str]) -> list[Entry]:
        """A file that is in order keeps its order."""
        producers: dict[str, int] = {}
        for position, entry in enumerate(entries):
            for name in filter(None, entry.proto.output):
                if name in given or name in producers:
                    raise ModelError(f"the value {name!r} is defined twice")
                producers[name] = position

        def producer(name: str, reader: Entry | None) -> list[int]:
            if name not in given and name not in producers:
                shown = "an output" if reader is None else f"node {name_of(reader.proto)!r}"
                self.free.setdefault(name, shown)
            return [producers[name]] if name in producers else []

        for output in self.outputs:
            producer(output, None)
        sources = {
            position: [p for name in entry.reads() for p in producer(name, entry)]
            for position, entry in enumerate(entries)
        }
        if all(source < position for position, each in sources.items() for source in each):
            return entries
        try:
            return [entries[position] for position in TopologicalSorter(sources).static_order()]
        except CycleError as error:
            culprit = name_of(entries[error.args[1][0]].proto)
            raise ModelError(f"the graph has a cycle through node {culprit!r}") from None


def _check_text(inputs: list[str], outputs: list[str], entries: list[Entry]) -> None:
    nodes = (entry.proto for entry in entries)
    check_text([*inputs, *outputs, *(n for e in nodes for n in (e.name, e.op_type, *e.output))])


def check_text(names: Iterable[str | bytes]) -> None:
    """Protobuf hands over bytes for a name that is not UTF-8."""
    for name in names:
        if isinstance(name, bytes):
            raise ModelError(f"the model is damaged: the name {name!r} is not UTF-8")
