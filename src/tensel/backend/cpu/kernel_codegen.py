"""Generates the LLVM IR of a CPU kernel from a scheduled loop function.

A kernel is `i32 kernel(context, arguments..., shape variables...)`, and returns 0 unless it fails.
This module writes its statements, and `llvm.memory` its expressions.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tensel import tir
from tensel.backend.cpu.parallel_cost import iteration_cost
from tensel.backend.interface import Kernel, KernelRequest
from tensel.backend.llvm.memory import Memory
from tensel.backend.llvm.text import FunctionText, ModuleText, value_type
from tensel.backend.lowering import lower
from tensel.error import ModelError, UnsupportedError
from tensel.ir import dtype as dtypes
from tensel.ir.expr import GlobalVar
from tensel.ir.traversal import walk
from tensel.relax.op.shape_rules import as_template
from tensel.runtime.native.abi import BLOCK_HEADER, TRANSIENT
from tensel.tir.analysis import loads, variables
from tensel.tir.expr import PrimExpr
from tensel.tir.stmt import Allocate

# A buffer up to this size lives on the stack, where LLVM can keep it in registers.
_STACK_BYTES = 8192


def generate(module: ModuleText, request: KernelRequest) -> None:
    """Lowers a scheduled loop function, and adds its definition to the module."""
    symbol = request.kernel.symbol
    lowered = lower(request.kernel.function, module.target)
    writer = _KernelWriter(module, request, symbol, lowered.arguments)
    writer.statement(lowered.body)
    # Without `noduplicate`, LLVM would copy a callee for each constant that it is passed.
    traits = "noinline noduplicate" if request.is_callee else "noinline"
    writer.text.finish(symbol, "i32", writer.params, traits=traits)


def call(caller: FunctionText, kernel: Kernel, operands: Sequence[str]) -> None:
    """Writes a call of a kernel. The caller fails if the kernel does."""
    function = kernel.function
    types = [*map(_type_of, function.arguments), *["i64"] * len(function.shape_vars)]
    typed = "".join(f", {kind} {operand}" for kind, operand in zip(types, operands, strict=True))
    caller.propagate(caller.assign(f"call i32 @{kernel.symbol}(ptr %context{typed})"))


def _type_of(argument: tir.Buffer | tir.Var) -> str:
    return "ptr" if isinstance(argument, tir.Buffer) else value_type(argument.dtype)


class _KernelWriter:
    """Writes the statements of one function."""

    def __init__(
        self, module: ModuleText, request: KernelRequest, symbol: str, arguments: Sequence[Any]
    ) -> None:
        self._request, self._symbol = request, symbol
        self.text = FunctionText(module)
        self._names = {each: f"%{self.text.fresh(each.name)}" for each in arguments}
        self._values = Memory(self.text, self._names)
        self._allocated_buffers: set[tir.Buffer] = set()
        self.params = ["ptr %context"]
        for each, name in self._names.items():
            noalias = " noalias" if request.is_noalias and isinstance(each, tir.Buffer) else ""
            self.params.append(f"{_type_of(each)}{noalias} {name}")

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
                cases = (lambda: self.statement(first)), (lambda: self.statement(second))
                self.text.branch(value(stmt.condition), *cases)
            case tir.For(kind=tir.ForKind.PARALLEL):
                self._parallel(stmt)
            case tir.For(kind=tir.ForKind.THREAD_BINDING):
                raise UnsupportedError("a processor has no threads to bind a loop to: use parallel")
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

    def _call(self, name: str, args: Sequence[PrimExpr]) -> None:
        kernel = self._request.callee(name)
        if (callee := kernel.function).shape_vars:
            raise ModelError(f"{name!r} must be a loop function that takes its sizes as arguments")
        wanted = [param.dtype for param in callee.params]
        if [dtype == "handle" for dtype in wanted] != [arg.dtype == "handle" for arg in args]:
            raise ModelError(f"{name!r} takes ({', '.join(wanted)})")
        operands = [self._values.value(a.astype(d)) for a, d in zip(args, wanted, strict=True)]
        call(self.text, kernel, operands)

    @contextmanager
    def _allocated(self, buffers: Sequence[tir.Buffer]) -> Iterator[None]:
        """Allocates buffers for the code in this scope, unless an outer scope already has."""
        buffers = [each for each in dict.fromkeys(buffers) if each not in self._allocated_buffers]
        blocks = []
        for buffer in buffers:
            size = buffer.shape[0] * dtypes.itemsize(buffer.dtype)
            if isinstance(size, tir.IntImm) and 0 <= size.value <= _STACK_BYTES:
                self._names[buffer] = self.text.stack_slot(f"[{size.value} x i8]", buffer.name)
            else:
                blocks.append(self.text.acquire(self._values.size(size), TRANSIENT))
                self._names[buffer] = self.text.offset(blocks[-1], BLOCK_HEADER)
        self._allocated_buffers.update(buffers)
        yield
        self._allocated_buffers.difference_update(buffers)
        for buffer in buffers:
            del self._names[buffer]
        for block in reversed(blocks):
            self.text.call("tensel_release", "%context", block)

    def _invariant_buffers(self, loop: tir.For) -> list[tir.Buffer]:
        """The buffers whose allocation can be hoisted out of the loop.

        Their size is the same in each iteration, and they are not inside a nested parallel loop.
        """

        def is_serial(node: object) -> bool:
            return isinstance(node, tir.Stmt) and not _is_parallel(node)

        buffers = [n.buffer for n in walk(loop.body, is_serial) if isinstance(n, Allocate)]
        local = _defined_in(loop)
        return [b for b in buffers if not loads(b.shape) and local.isdisjoint(variables(b.shape))]

    def _loop(self, loop: tir.For, first: str, end: str) -> None:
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
                text.line(f"{following} = add nsw i64 {counter}, 1")
                more = text.assign(f"icmp ne i64 {following}, {end}")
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

    def _parallel(self, loop: tir.For) -> None:
        """Outlines a parallel loop into a thread pool task. A closure holds what it uses."""
        local = _defined_in(loop)
        mentioned = walk([loop.min, loop.body])
        captured = [n for n in mentioned if n._is_variable and n in self._names and n not in local]
        kinds = [_type_of(each) for each in captured]  # type: ignore[arg-type]
        record = f"{{ {', '.join(kinds)} }}"
        text = self.text
        closure = text.stack_slot(record, "closure")

        def launch() -> None:
            for index, (kind, each) in enumerate(zip(kinds, captured, strict=True)):
                field = text.pure(f"getelementptr {record}, ptr {closure}, i64 0, i32 {index}")
                text.line(f"store {kind} {self._names[each]}, ptr {field}")
            task = self._task(loop, captured, record)
            cost = self._values.value(iteration_cost(loop))
            text.propagate(text.call("tensel_parallel", "%context", task, closure, count, cost))

        count = self._values.value(loop.extent)
        text.branch(text.pure(f"icmp sgt i64 {count}, 0"), launch)

    def _task(self, loop: tir.For, captured: Sequence[Any], record: str) -> str:
        """Writes the function that runs a range of the loop's iterations, and returns its symbol.

        The task only unpacks the closure. The loop is a second function, because only parameters
        can be marked `noalias`.
        """
        module = self.text.module
        body, task = (module.new_symbol(self._symbol, part) for part in ("body", "task"))
        inner = _KernelWriter(module, self._request, body, captured)
        start = inner._values.value(loop.min)
        inner._loop(loop, *(inner.text.pure(f"add i64 {start}, %{e}") for e in ("first", "end")))
        inner.text.finish(body, "i32", [*inner.params, "i64 %first", "i64 %end"])
        text = FunctionText(module)
        args = ["ptr %context"]
        for index, kind in enumerate(map(_type_of, captured)):
            field = text.pure(f"getelementptr {record}, ptr %closure, i64 0, i32 {index}")
            args.append(f"{kind} {text.assign(f'load {kind}, ptr {field}')}")
        status = text.assign(f"call i32 @{body}({', '.join(args)}, i64 %first, i64 %end)")
        params = ["ptr %context", "ptr %closure", "i64 %first", "i64 %end"]
        text.finish(task, "i32", params, f"ret i32 {status}")
        return f"@{task}"


def _is_parallel(node: object) -> bool:
    return isinstance(node, tir.For) and node.kind == tir.ForKind.PARALLEL


def _defined_in(loop: tir.For) -> set[object]:
    return {getattr(node, name) for node in walk(loop) for name in node._binds}
