"""The intrinsics of Intel's AMX, which multiplies matrices in eight tile registers.

Each is one instruction. A tile is named by a constant from 0 to 7, and strides count bytes.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from tensel.ir.expr import Op
from tensel.tir.expr import Call, ExprLike, PrimExpr, as_expr

# The most rows of a tile, and the most bytes in each.
TILE_ROWS, ROW_BYTES = 16, 64


def _call(name: str, *operands: ExprLike) -> PrimExpr:
    dtype = "bool" if name == "amx_is_permitted" else "int32"
    return Call(dtype, f"tir.{name}", list(map(as_expr, operands)))


_NAMES = (
    # () asks the operating system, once, whether this process may use the tiles.
    "amx_is_permitted",
    # (address) gives the tiles their shapes, from 64 bytes. () gives the tiles up.
    *("amx_configure", "amx_release"),
    # (tile), and twice (tile, address, stride).
    *("amx_zero", "amx_load", "amx_store"),
    # (sums, left, right) adds a matmul: of uint8 by int8, or of bfloat16.
    *("amx_dot_bytes", "amx_dot_bfloats"),
)
for _name in _NAMES:
    Op.register(f"tir.{_name}")
INTRINSICS: dict[str, Callable[..., PrimExpr]] = {name: partial(_call, name) for name in _NAMES}
