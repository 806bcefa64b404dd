"""Loop functions that a converter writes itself, for what is no graph operator."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tensel.frontend.building.node import Node
from tensel.relax import Expr
from tensel.relax.te_call import KernelScope


def emit_kernel(node: Node, name: str, compute: Callable[..., Any], *args: Expr) -> Expr:
    """As `BlockBuilder.emit_te`. Like a user's, the kernel has its indices proved or checked."""
    scope = KernelScope()
    operands = [scope.convert(node.builder.normalize_argument(node.emit(arg))) for arg in args]
    kernel = scope.trace(lambda: compute(*operands))
    callee = node.builder.add_func(kernel.function, name)
    node.program.functions[callee] = kernel.function
    node.emit_requirements()
    return node.builder.emit(kernel.call(callee, scope.args).replace(span=node.span))
