"""`Body`: an ONNX graph or function, with its nodes in topological order."""

from __future__ import annotations

from collections.abc import Iterable
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

import onnx

from tensel.error import ModelError, UnsupportedError

# The deepest nesting of subgraphs and function calls. Protobuf reads only a few more levels.
DEEPEST = 30


def name_of(node: onnx.NodeProto) -> str:
    """The name of a node in error messages."""
    return node.name or " ".join([node.op_type, *node.output[:1]])


def check_depth(depth: int) -> None:
    if depth > DEEPEST:
        raise UnsupportedError(f"the model nests graphs and functions over {DEEPEST} deep")


class Entry(NamedTuple):
    """A node, and its subgraphs by the name of their attribute."""

    proto: onnx.NodeProto
    graphs: dict[str, Body]

    def reads(self) -> Iterable[str]:
        """The names of the node's inputs, and of the outer values that its subgraphs read."""
        return [*self.proto.input, *(name for body in self.graphs.values() for name in body.free)]


class Body:
    """A graph or function that has been sorted and checked for cycles and duplicate names.

    `free` maps each name that it reads from an outer scope to a description of one reader.
    """

    def __init__(self, proto: onnx.GraphProto | onnx.FunctionProto, depth: int = 0) -> None:
        check_depth(depth)
        self.proto, self.free = proto, dict[str, str]()
        self.initializers: dict[str, onnx.TensorProto | onnx.SparseTensorProto] = {}
        if isinstance(proto, onnx.GraphProto):
            self.initializers |= {each.name: each for each in proto.initializer}
            self.initializers |= {each.values.name: each for each in proto.sparse_initializer}
            self.inputs = [each.name for each in proto.input if each.name not in self.initializers]
            self.outputs = [each.name or " " for each in proto.output]
        else:
            self.inputs, self.outputs = list(proto.input), list(proto.output)
        entries = [
            Entry(node, {a.name: Body(a.g, depth + 1) for a in node.attribute if a.HasField("g")})
            for node in proto.node
        ]
        check_text([*self.inputs, *self.outputs])
        check_text(name for node in proto.node for name in (node.name, node.op_type, *node.output))
        self.entries = self._ordered(entries, {"", *self.inputs, *self.initializers})

    def closed(self) -> Body:
        """Returns the body, after a check that it reads nothing from an outer scope."""
        for name, reader in self.free.items():
            raise ModelError(f"{reader} reads {name!r}, which nothing defines")
        return self

    def _ordered(self, entries: list[Entry], given: set[str]) -> list[Entry]:
        """Sorts the nodes topologically, and fills `free`. Nodes that are in order keep it."""
        producers: dict[str, int] = {}
        for position, entry in enumerate(entries):
            for name in filter(None, entry.proto.output):
                if name in given or name in producers:
                    raise ModelError(f"the value {name!r} is defined twice")
                producers[name] = position
        defined = given | producers.keys()
        self.free |= {name: "an output" for name in self.outputs if name not in defined}
        sources = {}
        for position, entry in enumerate(entries):
            sources[position] = [producers[name] for name in entry.reads() if name in producers]
            for name in entry.reads():
                if name not in defined:
                    self.free.setdefault(name, f"node {name_of(entry.proto)!r}")
        if all(source < position for position, each in sources.items() for source in each):
            return entries
        try:
            return [entries[position] for position in TopologicalSorter(sources).static_order()]
        except CycleError as error:
            culprit = name_of(entries[error.args[1][0]].proto)
            raise ModelError(f"the graph has a cycle through node {culprit!r}") from None


def check_text(names: Iterable[str | bytes]) -> None:
    """Refuses names that are not UTF-8, which protobuf returns as bytes."""
    for name in names:
        if isinstance(name, bytes):
            raise ModelError(f"the model is damaged: the name {name!r} is not UTF-8")
