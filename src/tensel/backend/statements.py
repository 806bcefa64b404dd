"""Writes the statements of a lowered loop function as LLVM IR. Back ends add their kinds of loop.

The function is `i32 kernel(context, arguments..., shape variables...)`, and returns 0 unless it
fails. `llvm.memory` writes its expressions.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from tensel import tir
from tensel.backend.interface import Kernel, KernelRequest
from tensel.backend.llvm.memory import Memory
from tensel.backend.llvm.text import FunctionText, ModuleText, value_type
from tensel.error import ModelError, UnsupportedError
from tensel.ir import dtype as dtypes
from tensel.ir.expr import GlobalVar
from tensel.ir.traversal import walk
from tensel.relax.op.shape_rules import as_template
from tensel.runtime.native.abi import BLOCK_HEADER, TRANSIENT
from tensel.tir.analysis import definitions, loads, variables
from tensel.tir.expr import PrimExpr
from tensel.tir.stmt import Allocate

# A buffer up to this size lives on the stack, where LLVM can keep it in registers.
_STACK_BYTES = 8192


def call_kernel(caller: FunctionText, kernel: Kernel, operands: Sequence[str]) -> None:
    """Writes a call of a kernel. The caller fails if the kernel does."""
    pairs = zip(_parameter_types(kernel), operands, strict=True)
    typed = "".join(f", {kind} {operand}" for kind, operand in pairs)
    caller.propagate(caller.assign(f"call i32 @{kernel.symbol}(ptr %context{typed})"))


def declare_kernel(module: ModuleText, kernel: Kernel) -> None:
    """Declares a kernel that is defined later, or in another object file."""
    if kernel.symbol not in module.definitions:
        module.declare(kernel.symbol, "hidden i32", ["ptr", *_parameter_types(kernel)])


def _parameter_types(kernel: Kernel) -> list[str]:
    return [*map(type_of, kernel.function.arguments), *["i64"] * len(kernel.function.shape_vars)]


def type_of(argument: tir.Buffer | tir.Var) -> str:
    return "ptr" if isinstance(argument, tir.Buffer) else value_type(argument.dtype)


def size_in_bytes(flat: tir.Buffer) -> PrimExpr:
    return flat.shape[0] * dtypes.itemsize(flat.dtype)


class StatementWriter:
    """Writes the statements of one function, with every loop as a serial one."""

    expressions: type[Memory] = Memory

    def __init__(
        self, module: ModuleText, request: KernelRequest, symbol: str, arguments: Sequence[Any]
    ) -> None:
        self._request, self._symbol = request, symbol
        self.text = FunctionText(module)
        self._names = {each: f"%{self.text.fresh(each.name)}" for each in arguments}
        self._values = self.expressions(self.text, self._names)
        self._allocated_buffers: set[tir.Buffer] = set()
        self.params = ["ptr %context"]
        for each, name in self._names.items():
            noalias = " noalias" if request.is_noalias and isinstance(each, tir.Buffer) else ""
            self.params.append(f"{type_of(each)}{noalias} {name}")

    def statement(self, stmt: tir.Stmt | None) -> None:
        value = self._values.value
        match stmt:
            case None:
                pass
            case tir.SeqStmt():
                for part in stmt:
                    self.statement(part)
            case tir.BufferStore():
                self._values.store(stmt)
            case tir.LetStmt():
                self._names[stmt.var] = value(stmt.value)
                self.statement(stmt.body)
            case tir.IfThenElse(then_case=first, else_case=second):
                otherwise = None if second is None else partial(self.statement, second)
                self.text.branch(value(stmt.condition), partial(self.statement, first), otherwise)
            case tir.For():
                self._loop(stmt, value(stmt.min), value(stmt.min + stmt.extent))
            case tir.While():
                self._while_loop(stmt)
            case Allocate():
                with self._allocated([stmt.buffer]):
                    self.statement(stmt.body)
            case tir.AssertStmt(message=tir.StringImm(value=message)):
                template = message if stmt.values else as_template(message)
                self._values.require(stmt.condition, template, *stmt.values)
                self.statement(stmt.body)
            case tir.Evaluate(value=tir.Call(op=GlobalVar() as callee, args=args)):
                self._call(callee.name_hint, args)
            case tir.Evaluate():
                value(stmt.value)
            case _:
                raise UnsupportedError(f"there is no native code for {type(stmt).__name__}")

    def captured_by(self, stmt: tir.Stmt, parts: object) -> list[Any]:
        """The variables and buffers that `parts` of a statement use, and that come from outside."""
        local = definitions(stmt)
        return [n for n in walk(parts) if n._is_variable and n in self._names and n not in local]

    def _call(self, name: str, args: Sequence[PrimExpr]) -> None:
        kernel = self._request.callee(name)
        if (callee := kernel.function).shape_vars:
            raise ModelError(f"{name!r} must be a loop function that takes its sizes as arguments")
        wanted = [param.dtype for param in callee.params]
        if [dtype == "handle" for dtype in wanted] != [arg.dtype == "handle" for arg in args]:
            raise ModelError(f"{name!r} takes ({', '.join(wanted)})")
        operands = [self._values.value(a.astype(d)) for a, d in zip(args, wanted, strict=True)]
        call_kernel(self.text, kernel, operands)

    @contextmanager
    def _allocated(self, buffers: Sequence[tir.Buffer]) -> Iterator[None]:
        """Allocates buffers for the code in this scope, unless an outer scope already has."""
        buffers = [each for each in dict.fromkeys(buffers) if each not in self._allocated_buffers]
        blocks = []
        for buffer in buffers:
            self._names[buffer], block = self._memory_for(buffer)
            blocks += [block] if block else []
        self._allocated_buffers.update(buffers)
        yield
        self._allocated_buffers.difference_update(buffers)
        for buffer in buffers:
            del self._names[buffer]
        for block in reversed(blocks):
            self.text.call("tensel_release", "%context", block)

    def _memory_for(self, buffer: tir.Buffer) -> tuple[str, str | None]:
        """The address of a new buffer, and the block to release after it, if it has one."""
        size = size_in_bytes(buffer)
        if isinstance(size, tir.IntImm) and 0 <= size.value <= _STACK_BYTES:
            return self.text.stack_slot(f"[{size.value} x i8]", buffer.name), None
        return self._new_block(self._values.size(size))

    def _new_block(self, size: str) -> tuple[str, str]:
        block = self.text.acquire(size, TRANSIENT)
        return self.text.offset(block, BLOCK_HEADER), block

    def _invariant_buffers(self, loop: tir.For) -> list[tir.Buffer]:
        """The buffers whose allocation can be hoisted out of the loop.

        Their size is the same in each iteration, and they are not inside a nested parallel loop.
        """

        def is_serial(node: object) -> bool:
            return isinstance(node, tir.Stmt) and not _is_parallel(node)

        buffers = [n.buffer for n in walk(loop.body, is_serial) if isinstance(n, Allocate)]
        local = definitions(loop) if buffers else set()
        return [b for b in buffers if not loads(b.shape) and local.isdisjoint(variables(b.shape))]

    def _loop(self, loop: tir.For, first: str, end: str, step: str = "1") -> None:
        """Writes a serial loop from the operand `first` up to `end`."""
        text = self.text

        def write() -> None:
            with self._allocated(self._invariant_buffers(loop)):
                before = text.label
                head, latch, after = map(text.fresh, ("loop", "next", "after"))
                following = f"%{text.fresh('following')}"
                text.line(f"br label %{head}")
                text.begin(head)
                incoming = f"[ {first}, %{before} ], [ {following}, %{latch} ]"
                counter = text.assign(f"phi i64 {incoming}", loop.loop_var.name)
                self._names[loop.loop_var] = counter
                self.statement(loop.body)
                text.line(f"br label %{latch}")
                text.begin(latch)
                text.line(f"{following} = add nsw i64 {counter}, {step}")
                more = text.assign(f"icmp {'ne' if step == '1' else 'slt'} i64 {following}, {end}")
                text.line(f"br i1 {more}, label %{head}, label %{after}")
                text.begin(after)

        text.branch(text.pure(f"icmp slt i64 {first}, {end}"), write)

    def _while_loop(self, loop: tir.While) -> None:
        text, head = self.text, self.text.fresh("while")

        def write() -> None:
            self.statement(loop.body)
            text.leave(f"br label %{head}")

        text.line(f"br label %{head}")
        text.begin(head)
        text.branch(self._values.value(loop.condition), write)


def _is_parallel(node: object) -> bool:
    return isinstance(node, tir.For) and node.kind == tir.ForKind.PARALLEL
