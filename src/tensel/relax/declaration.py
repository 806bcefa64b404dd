"""Declares a graph function before it is defined, so that it can call itself."""

from __future__ import annotations

from collections.abc import Iterable

from tensel.ir.expr import GlobalVar, StructInfo
from tensel.relax.block_builder import BlockBuilder
from tensel.relax.expr import Expr
from tensel.relax.struct_info import FuncStructInfo, update_struct_info


def declare_func(
    builder: BlockBuilder, name: str, params: Iterable[Expr], result: StructInfo
) -> GlobalVar:
    """An unused name for a pure function, which can be called already."""
    declared = GlobalVar(builder._function_names.fresh(name))
    update_struct_info(declared, FuncStructInfo([each.struct_info for each in params], result))
    return declared
