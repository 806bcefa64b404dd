"""Generates the LLVM IR of a CPU kernel, whose parallel loops become tasks of the thread pool."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensel import tir
from tensel.backend.cpu.parallel_cost import iteration_cost
from tensel.backend.interface import KernelRequest
from tensel.backend.llvm.text import FunctionText, ModuleText
from tensel.backend.lowering import lower
from tensel.backend.statements import StatementWriter, type_of
from tensel.error import UnsupportedError


def generate(module: ModuleText, request: KernelRequest) -> None:
    """Lowers a scheduled loop function, and adds its definition to the module."""
    symbol = request.kernel.symbol
    lowered = lower(request.kernel.function, module.target)
    writer = _KernelWriter(module, request, symbol, lowered.arguments)
    writer.statement(lowered.body)
    writer.text.finish(
        symbol, "i32", writer.params, traits="noinline", linkage=module.kernel_linkage
    )


class _KernelWriter(StatementWriter):
    def statement(self, stmt: tir.Stmt | None) -> None:
        match stmt:
            case tir.For(kind=tir.ForKind.PARALLEL):
                self._parallel(stmt)
            case tir.For(kind=tir.ForKind.THREAD_BINDING):
                raise UnsupportedError(
                    "a CPU has no threads to bind a loop to: use parallel, or compile for cuda"
                )
            case _:
                super().statement(stmt)

    def _parallel(self, loop: tir.For) -> None:
        """Outlines a parallel loop into a thread pool task. A closure holds what it uses."""
        captured = self.captured_by(loop, [loop.min, loop.body])
        kinds = [type_of(each) for each in captured]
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
        for index, kind in enumerate(map(type_of, captured)):
            field = text.pure(f"getelementptr {record}, ptr %closure, i64 0, i32 {index}")
            args.append(f"{kind} {text.assign(f'load {kind}, ptr {field}')}")
        status = text.assign(f"call i32 @{body}({', '.join(args)}, i64 %first, i64 %end)")
        params = ["ptr %context", "ptr %closure", "i64 %first", "i64 %end"]
        text.finish(task, "i32", params, f"ret i32 {status}")
        return f"@{task}"
