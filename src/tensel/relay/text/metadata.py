"""The table after `#[metadata]`, which holds the nodes that the text calls `meta[key][index]`.

Tensel writes the nodes as one list in its stored IR. In a table that TVM wrote, it reads tensors,
integers and symbolic dimensions.
"""

from __future__ import annotations

import base64
import io
import json
from collections.abc import Mapping, Sequence
from typing import Any

from tensel import tir
from tensel.error import ModelError
from tensel.ir.serialization.storage import load_json, save_json
from tensel.relay.expr import Constant
from tensel.relay.param_dict import read_tensor
from tensel.relay.text.tokens import METADATA_HEADER

# The nodes of each type key, such as "relay.Constant".
Metadata = Mapping[str, Sequence[Any]]


def write_metadata(table: Metadata) -> str:
    return f"{METADATA_HEADER}\n{save_json([node for nodes in table.values() for node in nodes])}"


def read_metadata(section: str) -> Metadata:
    text = section.removeprefix(METADATA_HEADER)
    try:
        if "b64ndarrays" in (document := json.loads(text)):
            return _table_from_tvm(document)
        table: dict[str, list[Any]] = {}
        for node in load_json(text):
            table.setdefault(node.type_key, []).append(node)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise ModelError(f"the metadata cannot be read: {error}") from None
    return table


def _table_from_tvm(document: dict[str, Any]) -> Metadata:
    """TVM's JSON is a list of nodes that refer to each other by index. Its root is a map."""
    nodes = document["nodes"]

    def convert(node: dict[str, Any]) -> Any:
        key, fields = node["type_key"], node.get("attrs", {})
        if key == "relay.Constant":
            blob = base64.b64decode(document["b64ndarrays"][int(fields["data"])])
            return Constant(read_tensor(io.BytesIO(blob)))
        if key == "IntImm":
            return tir.IntImm(fields["dtype"], int(fields["value"]))
        if key in ("tir.Var", "tir.SizeVar"):
            name = nodes[int(fields["name"])].get("repr_str", "size")
            return (tir.Var if key == "tir.Var" else tir.SizeVar)(name, fields["dtype"])
        raise ModelError(f"a {key} that TVM wrote is not supported")

    root = nodes[document["root"]]
    return {
        key: [convert(nodes[index]) for index in nodes[array].get("data", ())]
        for key, array in zip(root.get("keys", ()), root.get("data", ()), strict=True)
    }
