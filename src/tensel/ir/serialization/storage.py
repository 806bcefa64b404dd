"""IR as JSON. Nodes are rows of a table that refer to earlier rows, so nothing recurses on them.

docs/reference/passes.md gives the format. A file of any released version must open for ever:
to change a class's key or fields, raise `VERSION` and translate the older rows in `load_json`.
"""

from __future__ import annotations

import base64
import json
import struct
from typing import Any

import numpy as np

from tensel.error import ModelError, TenselError, UnsupportedError
from tensel.ir import dtype as dtypes
from tensel.ir.expr import Op, RelaxExpr, StructInfo
from tensel.ir.module import RelayDefinable
from tensel.ir.node import NODE_CLASSES, Node
from tensel.ir.serialization.construction import import_dialects
from tensel.ir.serialization.field_types import field_types, fits
from tensel.ir.span import Span
from tensel.ir.traversal import children, nodes_in, post_order
from tensel.ir.type import Structural

FORMAT, VERSION = "tensel.ir", 2

MAX_NODE_DEPTH = 10_000
MAX_LIST_DEPTH = 32
# Struct info is compared and joined as a tree, and shared tuples can make that exponentially large.
MAX_STRUCT_INFO_SIZE = 1_000_000

# The lists that version 2 added. They are empty in older rows.
_SINCE_VERSION_2 = {
    "ir.FuncType": ("type_params", "type_constraints"),
    "ir.IRModule": ("data_types",),
}


def save_json(node: Any) -> str:
    """A module, any other node, or a list of nodes, as text that `load_json` reads back whole."""
    writer = _Writer()
    for part in post_order(_roots(node), _parts):
        writer.add_row(part)
    root = writer.value(node)
    head = f'{{"format": "{FORMAT}", "version": {VERSION}, "root": {json.dumps(root)},\n'
    tables = (
        f'"{name}": [\n' + ",\n".join(map(json.dumps, rows)) + "\n]"
        for name, rows in (("nodes", writer.rows), ("arrays", writer.arrays))
    )
    return head + ",\n".join(tables) + "}\n"


def _roots(value: Any, depth: int = 0) -> list[Node]:
    """A node itself, or the nodes of nested lists. Raises at the limit, before the stack ends."""
    if not isinstance(value, tuple | list):
        return nodes_in(value)
    _check_depth(depth + 1, MAX_LIST_DEPTH, "lists")
    return [node for item in value for node in _roots(item, depth + 1)]


def _extras(node: Node) -> dict[str, Node]:
    """The node's span and struct info, which are stored although they are not fields."""
    info = None if "struct_info_" in node._fields else vars(node).get("struct_info_")
    extras = {"span": node.span, "struct_info": info}
    return {name: value for name, value in extras.items() if value is not None}


def _parts(node: Node) -> list[Node]:
    return [*children(node), *_extras(node).values()]


def _check_depth(depth: int, limit: int, what: str) -> int:
    if depth > limit:
        raise ModelError(f"{what} nest more than {limit} deep, which is the limit of stored IR")
    return depth


def _node_depth(kind: type[Node], deepest_part: int) -> int:
    """The depth of a node, given that of its deepest child. Raises past the limit.

    Relay expressions add nothing: a long Relay program is a deep one, and no code recurses on it.
    """
    return _check_depth(
        deepest_part + (not issubclass(kind, RelayDefinable)), MAX_NODE_DEPTH, "nodes"
    )


class _Writer:
    """Builds the tables of nodes and arrays, children before parents, storing shared ones once."""

    def __init__(self) -> None:
        self.rows: list[dict[str, Any]] = []
        self.arrays: list[dict[str, Any]] = []
        self._row_of: dict[int, int] = {}
        self._depths: list[int] = []

    def add_row(self, node: Node) -> None:
        """Adds a node whose parts have their rows already."""
        if NODE_CLASSES.get(getattr(node, "type_key", "")) is not type(node):
            raise UnsupportedError(f"{type(node).__name__} has no key, so it cannot be stored")
        deepest = max((self._depths[self._row_of[id(part)]] for part in _parts(node)), default=0)
        self._depths.append(_node_depth(type(node), deepest))
        fields = {name: self.value(getattr(node, name)) for name in node._fields}
        extras = {name: self.value(value) for name, value in _extras(node).items()}
        self._row_of[id(node)] = len(self.rows)
        self.rows.append({"type": node.type_key, "fields": fields, **extras})

    def value(self, value: Any, depth: int = 0) -> Any:
        match value:
            case Node():
                return {"node": self._row_of[id(value)]}
            case None | bool() | int() | str():
                return value
            case float():
                return {"float": struct.pack(">d", value).hex()}
            case np.generic() if value.dtype.kind in "biuf":
                return self.value(value.item())
            case tuple() | list():
                _check_depth(depth + 1, MAX_LIST_DEPTH, "lists")
                return [self.value(item, depth + 1) for item in value]
            case np.ndarray():
                if id(value) not in self._row_of:
                    self._row_of[id(value)] = len(self.arrays)
                    self.arrays.append(_array_row(value))
                return {"array": self._row_of[id(value)]}
        raise UnsupportedError(f"stored IR cannot hold a value of type {type(value).__name__}")


def _array_row(array: np.ndarray) -> dict[str, Any]:
    dtype = dtypes.canonical(array.dtype.name)
    native = np.ravel(array.astype(dtypes.to_numpy(dtype), copy=False))
    data = native.view(f"u{array.itemsize}").astype(f"<u{array.itemsize}", copy=False)
    return {"dtype": dtype, "shape": array.shape, "data": base64.b64encode(data.data).decode()}


def load_json(json_str: str | bytes) -> Any:
    """What `save_json` stored. It calls the constructors of node classes, and no other code."""
    try:
        document = json.loads(json_str.lstrip("\ufeff") if isinstance(json_str, str) else json_str)
    except RecursionError:
        raise ModelError(f"not stored IR: it nests more than {MAX_LIST_DEPTH} deep") from None
    except (ValueError, TypeError) as error:
        raise ModelError(f"not JSON: {error}") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ModelError(f'not stored IR: it lacks "format": "{FORMAT}"')
    if type(version := document.get("version")) is not int or version < 1:
        raise ModelError("the stored IR has no valid version")
    if version > VERSION:
        raise UnsupportedError(
            f"the stored IR has version {version}, and this Tensel reads up to {VERSION}"
        )
    import_dialects()
    return _Reader(version).read(document)


def _check_object(row: Any, required: dict[str, type], optional: tuple[str, ...] = ()) -> None:
    """Checks that `row` is an object with the `required` keys and types, and no unknown keys."""
    if not isinstance(row, dict):
        raise ModelError("expected an object")
    for name, kind in required.items():
        if name not in row or not isinstance(row[name], kind):
            raise ModelError(f"{name!r} is missing, or has the wrong type")
    for name in row:
        if name not in required and name not in optional:
            raise ModelError(f"{name!r:.60} is unknown")


class _Reader:
    """Rebuilds nodes row by row, validating each, since the file may be corrupt or hostile."""

    def __init__(self, version: int) -> None:
        self._added = _SINCE_VERSION_2 if version < 2 else {}
        self._tables: dict[str, list[Any]] = {"array": [], "node": []}
        self._depths: list[int] = []
        self._deepest_part = 0
        self._sizes: dict[int, int] = {}

    def read(self, document: dict[str, Any]) -> Any:
        place = "the top level"
        try:
            _check_object(
                document, {"root": object, "nodes": list, "arrays": list}, ("format", "version")
            )
            for kind, build in ("array", _read_array), ("node", self._node):
                for index, row in enumerate(document[f"{kind}s"]):
                    place = f"{kind} {index}"
                    self._tables[kind].append(build(row))
            place = "the root"
            root = self._value(document["root"])
        except RecursionError:
            raise ModelError(f"invalid stored IR at {place}: struct info nests too deep") from None
        # A constructor may meet values of the right types that no program gives it.
        except (TenselError, ValueError, TypeError, LookupError, ArithmeticError) as error:
            raise ModelError(f"invalid stored IR at {place}: {error!s:.300}") from None
        return list(root) if isinstance(root, tuple) else root

    def _value(self, stored: Any, depth: int = 0) -> Any:
        if stored is None or isinstance(stored, int | str):
            return stored
        if isinstance(stored, list):
            _check_depth(depth + 1, MAX_LIST_DEPTH, "lists")
            return tuple(self._value(item, depth + 1) for item in stored)
        match list(stored.items()) if isinstance(stored, dict) else None:
            case [("float", str(bits))] if len(raw := bytes.fromhex(bits)) == 8:
                return struct.unpack(">d", raw)[0]
            case [("node" | "array" as kind, int(index))] if not isinstance(index, bool):
                if not 0 <= index < len(self._tables[kind]):
                    raise ModelError(f"it refers to {kind} {index}, which does not come before it")
                if kind == "node":
                    self._deepest_part = max(self._deepest_part, self._depths[index])
                return self._tables[kind][index]
        raise ModelError("a value is none of those that stored IR has")

    def _node(self, row: Any) -> Node:
        _check_object(row, {"type": str, "fields": dict}, ("span", "struct_info"))
        if (kind := NODE_CLASSES.get(row["type"])) is None:
            raise ModelError(f"unknown class {row['type']!r:.60}")
        row["fields"] |= {name: [] for name in self._added.get(row["type"], ())}
        _check_object(row["fields"], dict.fromkeys(kind._fields, object))
        self._deepest_part = 0
        fields = {name: self._value(stored) for name, stored in row["fields"].items()}
        span, info = self._value(row.get("span")), self._value(row.get("struct_info"))
        self._depths.append(_node_depth(kind, self._deepest_part))
        wanted = {
            **field_types(kind.type_key),
            " span": Span | None,
            " struct info": StructInfo | None,
        }
        for name, value in {**fields, " span": span, " struct info": info}.items():
            if not fits(value, wanted[name]):
                raise ModelError(f"the {name.strip()} of a {kind.type_key} has the wrong type")
        node = kind._from_fields(**fields, span=span)
        # A constructor that flattens, as `SeqStmt` does, could double the size with each row.
        for name, value in fields.items():
            if isinstance(value, tuple) and len(value) != len(getattr(node, name) or ()):
                raise ModelError(f"the {name} of a {kind.type_key} is not in its stored form")
        if isinstance(node, RelaxExpr) and not isinstance(node, Op):
            if node.struct_info_ is None and info is not None:
                node._assign(struct_info_=info)
            self._check_tree_size(node.struct_info_)
        self._check_tree_size(node)
        return node

    def _check_tree_size(self, node: Node | None) -> None:
        """Refuses struct info or a type that is too large when expanded into a tree."""
        if isinstance(node, Structural):
            size = 1 + sum(self._sizes.get(id(part), 1) for part in children(node))
            if size > MAX_STRUCT_INFO_SIZE:
                raise ModelError(f"struct info has more than {MAX_STRUCT_INFO_SIZE} parts")
            self._sizes[id(node)] = size


def _read_array(row: Any) -> np.ndarray:
    _check_object(row, {"dtype": str, "shape": list, "data": str})
    parts = dtypes.parse(row["dtype"])
    if parts.lanes != 1 or parts.kind in ("void", "handle"):
        raise ModelError(f"an array cannot have dtype {row['dtype']!r}")
    if not all(type(size) is int and size >= 0 for size in row["shape"]):
        raise ModelError("a shape must hold sizes")
    dtype = dtypes.to_numpy(row["dtype"])
    data = np.frombuffer(base64.b64decode(row["data"], validate=True), f"<u{dtype.itemsize}")
    if parts.kind == "bool" and (data > 1).any():
        raise ModelError("a boolean is neither 0 nor 1")
    return data.astype(f"u{dtype.itemsize}", copy=False).view(dtype).reshape(row["shape"])
