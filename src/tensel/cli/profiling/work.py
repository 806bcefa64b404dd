"""Estimates a kernel's arithmetic operations and memory traffic from its unscheduled loops."""

from __future__ import annotations

import math
from collections import defaultdict
from typing import Any, NamedTuple

from tensel import tir
from tensel.arith import Analyzer
from tensel.backend.host.function import written_arguments
from tensel.backend.host.tracing import Sizes
from tensel.ir import dtype as dtypes
from tensel.ir.expr import GlobalVar
from tensel.ir.module import IRModule
from tensel.ir.node import Node
from tensel.ir.traversal import children, substitute, walk
from tensel.stages.contraction import is_contraction
from tensel.tir.analysis import loads
from tensel.tir.expr import BinaryOp, PrimExpr
from tensel.tir.op import FLOAT_FUNCTIONS
from tensel.tir.stage import stages_of


class Work(NamedTuple):
    operations: int
    bytes: int
    # Whether the operations are those of a quantised matmul, which have a limit of their own.
    is_integer: bool = False


def work_of(module: IRModule, kernel: str, sizes: Sizes) -> Work:
    """Counts operations on data, and bytes of the arguments.

    An argument counts once at most, and only in part if the kernel accesses fewer elements than it
    has, as a lookup in an embedding table does.
    """
    function, count = module[kernel], _WorkCounter(module)
    pairs = list(zip(function.arguments, sizes, strict=True))
    for argument, numbers in pairs:
        slots = argument.shape if isinstance(argument, tir.Buffer) else [argument]
        for slot, number in zip(slots, numbers, strict=False):
            count.bind(slot, tir.const(number, "int64"))
    count.statement(function.body, 1)
    moved = sum(
        min(math.prod(dims), count.accesses[argument]) * dtypes.itemsize(argument.dtype)
        for argument, dims in pairs
        if isinstance(argument, tir.Buffer)
    )
    stages = stages_of(function) or ()
    is_integer = any(is_contraction(x) and x.buffer.dtype == "int32" for x in stages)
    return Work(count.operations, int(moved), is_integer)


def shapes_of(module: IRModule, kernel: str, sizes: Sizes) -> str:
    """The shapes of the tensors that a call reads and writes, such as `8x64, 64 -> 8x64`."""
    function = module[kernel]
    written = written_arguments(function, module)
    sides: tuple[list[str], list[str]] = [], []
    for position, (argument, dims) in enumerate(zip(function.arguments, sizes, strict=True)):
        if isinstance(argument, tir.Buffer) and (dims or position in written):
            sides[position in written].append("x".join(map(str, dims)) or "scalar")
    return " -> ".join(map(", ".join, sides)).strip()


class _WorkCounter:
    """Counts operations and buffer accesses, multiplied by the extents of the enclosing loops.

    An extent that depends on outer loop variables is evaluated at their midpoints. An extent that
    is still unknown counts as 1.
    """

    def __init__(self, module: IRModule) -> None:
        self.operations = 0
        self.accesses: dict[tir.Buffer, float] = defaultdict(int)
        self._module, self._analyzer = module, Analyzer()
        self._known: dict[Any, Any] = {}

    def _number(self, expr: PrimExpr) -> int | None:
        if not dtypes.is_integer(expr.dtype):
            return None
        value = self._analyzer.simplify(substitute(expr, self._known))
        return value.value if isinstance(value, tir.IntImm) else None

    def bind(self, var: Node, value: PrimExpr) -> None:
        if isinstance(var, tir.Var) and (number := self._number(value)) is not None:
            self._known[var] = tir.const(number, var.dtype)

    def statement(self, stmt: Node, times: int) -> None:
        match stmt:
            case tir.For():
                self.bind(stmt.loop_var, stmt.min + stmt.extent // 2)
                extent = self._number(stmt.extent)
                times *= 1 if extent is None else max(extent, 0)
            case tir.IfThenElse(else_case=None) if _is_nan_test(stmt.condition):
                return
            case tir.LetStmt():
                self.bind(stmt.var, stmt.value)
            case tir.BlockRealize():
                for var, value in stmt.bindings.items():
                    self.bind(var, value)
            case tir.BufferStore():
                self.accesses[stmt.buffer] += times * dtypes.lanes(stmt.value.dtype)
        for part in children(stmt):
            if isinstance(part, tir.Stmt):
                self.statement(part, times)
            elif isinstance(part, PrimExpr):
                for node in walk(part):
                    self._expression(node, times)

    def _expression(self, node: Node, times: int) -> None:
        if isinstance(node, tir.BufferLoad):
            self.accesses[node.buffer] += times * dtypes.lanes(node.dtype)
        elif isinstance(node, tir.Call) and isinstance(node.op, GlobalVar):
            callee = self._module[node.op]
            for param, arg in zip(callee.arguments, node.args, strict=False):
                self.bind(param, arg)
                if isinstance(param, tir.Buffer):
                    self.accesses.update((each.buffer, math.inf) for each in loads(arg)[:1])
            self.statement(callee.body, times)
        elif isinstance(node, BinaryOp | tir.Call) and _is_arithmetic(node):
            self.operations += times * dtypes.lanes(node.dtype)


def _is_nan_test(condition: PrimExpr) -> bool:
    """Whether a condition is `x != x`. The branch that handles a NaN is not counted as work."""
    while isinstance(condition, tir.Let):
        condition = condition.body
    return isinstance(condition, tir.NE) and condition.a is condition.b


def _is_arithmetic(node: BinaryOp | tir.Call) -> bool:
    computes = isinstance(node, BinaryOp) or node.intrinsic in (*FLOAT_FUNCTIONS, "pow")
    return computes and (dtypes.is_float(node.dtype) or dtypes.element(node.dtype) == "int32")
