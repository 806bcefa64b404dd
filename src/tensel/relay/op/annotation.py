"""Marks on values. Each gives its operand unchanged: Tensel decides fusion and storage itself."""

from __future__ import annotations

from typing import Any

from tensel import relax
from tensel.relay.op.table import CallSite, operator

__all__ = ["checkpoint", "stop_fusion"]


@operator("annotation.stop_fusion")
def stop_fusion(site: CallSite, data: relax.Expr) -> Any:
    """`data`, which TVM would not fuse with its users."""
    return data


@operator("annotation.checkpoint")
def checkpoint(site: CallSite, data: relax.Expr) -> Any:
    """`data`, which TVM's gradient would compute again and not keep."""
    return data
