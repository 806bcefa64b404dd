"""Splits a loop function into a launcher for the host and kernels for the GPU.

    for step in range(n):                       # the launcher's own loop
        for i in T.thread_binding(m, "blockIdx.x"):     # a kernel
            ...
        total[0] = y[0] + y[1]                  # a kernel of one thread

The launcher has the signature of a CPU kernel, but its buffers are addresses on the device.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby
from typing import Any

from tensel import tir
from tensel.backend.cuda.device_function import as_word, write_kernel
from tensel.backend.cuda.on_host import HostWriter, is_faster_on_host
from tensel.backend.cuda.regions import (
    MOST_BLOCKS,
    Region,
    is_region_root,
    is_too_large_for_a_thread,
)
from tensel.backend.interface import KernelRequest
from tensel.backend.llvm.memory import Memory
from tensel.backend.llvm.text import FunctionText, ModuleText
from tensel.backend.lowering import lower
from tensel.backend.statements import StatementWriter, size_in_bytes, type_of
from tensel.error import UnsupportedError
from tensel.ir import dtype as dtypes
from tensel.ir.traversal import walk
from tensel.runtime.native.abi import BLOCK_HEADER, LAUNCH, MAP_AXES, READ, TRANSIENT, Context
from tensel.target.target import device_of
from tensel.tir.expr import PrimExpr, is_constant
from tensel.tir.function import MAY_OVERLAP
from tensel.tir.stmt import sequence

# A kernel's parameters may take 4 KiB. The rest is for the error record and tensor maps.
_MOST_ARGUMENTS = 450


def generate(module: ModuleText, request: KernelRequest) -> None:
    """Adds the launcher to `module`, and a module of its kernels to `module.device_sources`."""
    device = ModuleText(device_of(module.target))
    lowered = lower(request.kernel.function, device.target)
    writer = _LauncherWriter(module, request, device, lowered.arguments)
    writer.statement(lowered.body)
    symbol, linkage = request.kernel.symbol, module.kernel_linkage
    writer.text.finish(symbol, "i32", writer.params, traits="noinline", linkage=linkage)
    module.failures |= device.failures
    if writer.kernels:
        module.device_sources.append(device.finish())


def device_address(host: FunctionText, block: str) -> str:
    return host.load("ptr", block, BLOCK_HEADER)


def read_from_device(host: FunctionText, data: str, size: int) -> str:
    """Waits for the kernels so far, and returns the address of a copy of `size` bytes."""
    copy = host.stack_slot(f"[{size} x i8]", "copy")
    host.propagate(host.call("tensel_transfer", "%context", READ, copy, data, size))
    return copy


class _HostExpressions(Memory):
    """Expressions of the launcher, where a load has to wait for the device."""

    def translate(self, expr: PrimExpr) -> str:
        if not isinstance(expr, tir.BufferLoad):
            return super().translate(expr)
        if dtypes.lanes(expr.dtype) > 1 or expr.predicate is not None:
            raise UnsupportedError("a vector or a masked load cannot control a launch on a GPU")
        address, copy = self._address(expr.buffer, expr.indices[0]), tir.Buffer([1], expr.dtype)
        self.names[copy] = read_from_device(self.text, address, dtypes.itemsize(expr.dtype))
        return super().translate(copy[0])


def _needs_the_host(stmt: tir.Stmt) -> bool:
    """Whether a statement has a part that one thread of a kernel cannot, or should not, run."""

    def needs(node: object) -> bool:
        if isinstance(node, tir.Allocate) and is_too_large_for_a_thread(node.buffer):
            return True
        is_host_call = isinstance(node, tir.Call) and node.intrinsic in (None, "rand_key")
        return is_host_call or is_region_root(node)

    return any(map(needs, walk(stmt)))


class _LauncherWriter(StatementWriter):
    expressions = _HostExpressions

    def __init__(
        self, host: ModuleText, request: KernelRequest, device: ModuleText, arguments: Sequence[Any]
    ) -> None:
        super().__init__(host, request, request.kernel.symbol, arguments)
        self._device, self.kernels = device, 0

    def statement(self, stmt: tir.Stmt | None) -> None:
        if stmt is None:
            return
        if is_region_root(stmt):
            self._launch(stmt)
        elif not _needs_the_host(stmt):
            if any(isinstance(node, tir.Buffer) for node in walk(stmt)):
                self._launch(stmt)
            else:
                super().statement(stmt)
        elif isinstance(stmt, tir.SeqStmt):
            for needs_the_host, run in groupby(stmt, _needs_the_host):
                for part in run if needs_the_host else [sequence(*run)]:
                    self.statement(part)
        else:
            super().statement(stmt)

    def _invariant_buffers(self, loop: tir.For) -> list[tir.Buffer]:
        return []  # Those in a kernel are not the launcher's to allocate.

    def _memory_for(self, buffer: tir.Buffer) -> tuple[str, str | None]:
        block = self.text.acquire(self._values.size(size_in_bytes(buffer)), TRANSIENT)
        return device_address(self.text, block), block

    def _launch(self, stmt: tir.Stmt) -> None:
        region = Region(stmt, self._device.target.gpu)
        text, value = self.text, self._values.value

        def record() -> None:
            blocks = region.grid[0]
            self._values.require(blocks <= MOST_BLOCKS[0], "cannot launch {0} blocks", blocks)
            with self._allocated(list(region.scratch.values())):
                captured = self.captured_by(region.body, [region.body, *region.scratch.values()])
                self._record(region, sorted(captured, key=lambda each: type_of(each) != "ptr"))

        def on_device() -> None:
            text.branch(value(tir.all(*(size > 0 for size in region.grid))), record)

        captured = self.captured_by(stmt, stmt)
        # Copies of overlapping buffers would not overlap.
        may_overlap = self._request.kernel.function.attrs.get(MAY_OVERLAP)
        if may_overlap or is_constant(prefers_host := is_faster_on_host(stmt, captured), 0):
            on_device()
        else:
            text.branch(value(prefers_host), lambda: self._run_on_host(stmt, captured), on_device)

    def _run_on_host(self, stmt: tir.Stmt, captured: list[Any]) -> None:
        text, symbol = self.text, self.text.module.new_symbol("kernel", "on_host")
        host = HostWriter(text.module, self._request._replace(is_noalias=False), symbol, captured)
        host.with_copies(stmt)
        host.text.finish(symbol, "i32", host.params, traits="noinline")
        operands = "".join(f", {type_of(each)} {self._names[each]}" for each in captured)
        text.propagate(text.assign(f"call i32 @{symbol}(ptr %context{operands})"))

    def _next_kernel(self) -> tuple[str, int]:
        """The name of a new kernel, and the number by which the runtime knows it.

        A relocatable module's symbol ends in its job's key, which makes the number unique.
        """
        name, number = self._symbol.removeprefix("kernel."), self.kernels
        self.kernels += 1
        if self.text.module.is_relocatable:
            name, number = f"kernel_{name}", int(name[:15], 16) + number
        return f"{name}_{number}", number

    def _record(self, region: Region, arguments: list[Any]) -> None:
        """Writes the kernel, and the command that launches it. Addresses come before scalars."""
        if len(arguments) > _MOST_ARGUMENTS:
            raise UnsupportedError(
                f"a GPU kernel takes at most {_MOST_ARGUMENTS} arguments, not {len(arguments)}"
            )
        text, value = self.text, self._values.value
        name, number = self._next_kernel()
        write_kernel(self._device, self._request, name, region, arguments)

        addresses = [self._names[each] for each in arguments if type_of(each) == "ptr"]
        scalars = [value(as_word(each)) for each in arguments[len(addresses) :]]
        for start, *axes in region.maps.values():
            addresses.append(value(start))
            scalars += [*map(value, axes), *["0"] * (3 * MAP_AXES - len(axes))]
        sizes = [value(size) for size in (*region.grid, *region.block)]
        site = text.load("i64", "%context", Context.site.offset)
        head = [number, *sizes, region.shared_bytes, site, len(addresses), len(region.maps)]
        words = [f"i64 {word}" for word in (LAUNCH, len(head + addresses + scalars), *head)]
        words += [*(f"ptr {each}" for each in addresses), *(f"i64 {each}" for each in scalars)]
        command = text.stack_slot(f"[{len(words)} x i64]", "command")
        for index, word in enumerate(words):
            text.line(f"store {word}, ptr {text.offset(command, 8 * index)}")
        text.propagate(text.call("tensel_record", "%context", command, len(words)))
