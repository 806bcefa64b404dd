"""Translates the intrinsics of `tir.amx`."""

from __future__ import annotations

from tensel import tir
from tensel.backend.llvm.operands import Operands
from tensel.error import ModelError, UnsupportedError

# The feature that each needs, LLVM's intrinsic, and the operands: a tile, a pointer or a stride.
_INSTRUCTIONS = {
    "amx_configure": ("amx-tile", "ldtilecfg", "p"),
    "amx_release": ("amx-tile", "tilerelease", ""),
    "amx_zero": ("amx-tile", "tilezero", "t"),
    "amx_load": ("amx-tile", "tileloadd64", "tps"),
    "amx_store": ("amx-tile", "tilestored64", "tps"),
    "amx_dot_bytes": ("amx-int8", "tdpbusd", "ttt"),
    "amx_dot_bfloats": ("amx-bf16", "tdpbf16ps", "ttt"),
}


def translate_amx(out: Operands, call: tir.Call) -> str:
    if call.intrinsic == "amx_is_permitted":
        return out.text.assign(f"icmp ne i32 {out.text.call('tensel_may_use_amx')}, 0")
    feature, instruction, kinds = _INSTRUCTIONS[call.intrinsic or ""]
    target = out.text.module.target
    if feature not in target.features:
        raise UnsupportedError(f"{call.intrinsic} needs {feature}, which {target} lacks")

    def operand(kind: str, value: tir.PrimExpr) -> str:
        if kind == "t" and isinstance(value, tir.IntImm) and 0 <= value.value < 8:
            return f"i8 {value.value}"
        if kind == "t" or (kind == "p") != (value.dtype == "handle"):
            raise ModelError(f"{call.intrinsic} has a wrong operand: {value}")
        return out.typed(value if kind == "p" else value.astype("int64"))

    if len(call.args) != len(kinds):
        raise ModelError(f"{call.intrinsic} takes {len(kinds)} operands")
    operands = ", ".join(map(operand, kinds, call.args))
    out.text.line(f"call void @llvm.x86.{instruction}({operands})")
    return "0"
