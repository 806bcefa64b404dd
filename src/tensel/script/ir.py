"""The namespace `I`: modules, and what graph functions and loop functions share."""

from __future__ import annotations

import base64
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tensel import ir
from tensel.error import ModelError
from tensel.importing.facades import defined_names
from tensel.importing.lazy import explain_missing
from tensel.ir import GlobalVar
from tensel.ir.dtype import to_numpy
from tensel.script.parsing.decorators import ir_module
from tensel.script.parsing.modules import ATTRS, GLOBAL_INFOS
from tensel.script.parsing.statements import MetaVar as meta_var
from tensel.script.parsing.struct_info import find_vdevice
from tensel.script.parsing.symbols import ACTIVE_PARSER

Op = ir.Op.get
vdevice = ir.VDevice
dummy_global_info = ir.DummyGlobalInfo


def module_attrs(attrs: Mapping[str, Any]) -> None:
    """Sets attributes of the module. Call it in the body of the class."""
    _set_class_member(ATTRS, attrs)


def module_global_infos(global_infos: Mapping[str, Sequence[ir.Node]]) -> None:
    """Gives the module lists such as "vdevice". Call it in the body of the class."""
    _set_class_member(GLOBAL_INFOS, global_infos)


def _set_class_member(member: str, entries: Mapping[str, Any]) -> None:
    """Adds entries to a member of the class whose body called `I.module_...`.

    Python runs a class's body before its decorator, so there is no parser yet to tell.
    """
    if ACTIVE_PARSER.get() is not None:
        raise ModelError(f"I.{member.strip('_')} belongs in the class, outside its functions")
    members = sys._getframe(2).f_locals
    members[member] = {**members.get(member, {}), **entries}


def lookup_vdevice(target_kind: str, device_index: int = 0) -> Any:
    """One of the devices of a kind that the module lists."""
    return find_vdevice(f"{target_kind}:{device_index}")


def array(dtype: str, shape: Sequence[int], data: str) -> np.ndarray:
    """An array from its little-endian bytes in base 64."""
    stored = to_numpy(dtype)
    flat = np.frombuffer(base64.b64decode(data, validate=True), stored.newbyteorder("<"))
    return flat.astype(stored, copy=False).reshape(shape)


def node(key: str, /, **fields: Any) -> ir.Node:
    """Any node, by its type key and its fields."""
    made: ir.Node = ir.make_node(key, **fields)
    return made


__all__ = [
    "GlobalVar",
    "Op",
    "dummy_global_info",
    "ir_module",
    "meta_var",
    "vdevice",
    *defined_names(globals()),
]

explain_missing(__name__)
