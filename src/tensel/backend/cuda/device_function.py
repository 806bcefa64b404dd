"""Writes one region of a loop function as a GPU kernel in LLVM IR.

The region's statements become a function that can fail, like one for the CPU. The kernel itself
calls that function, and passes a failure on to the device's error record.
"""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any

from tensel import tir
from tensel.backend.cuda.device_expressions import DeviceExpressions
from tensel.backend.cuda.regions import MOST_BLOCKS, Region
from tensel.backend.interface import KernelRequest
from tensel.backend.llvm.arithmetic import Arithmetic
from tensel.backend.llvm.text import FunctionText, ModuleText
from tensel.backend.statements import StatementWriter, type_of
from tensel.error import UnsupportedError
from tensel.ir import dtype as dtypes
from tensel.ir.traversal import find_all
from tensel.runtime.native.abi import DEVICE_ALIGNMENT, ERROR_VALUES, Context, DeviceError
from tensel.runtime.platform.cuda import TENSOR_MAP_BYTES
from tensel.tir.analysis import loads, stores
from tensel.tir.expr import PrimExpr
from tensel.tir.gpu import BLOCK_AXES, THREAD_AXES, barrier, is_bound, is_shared
from tensel.tir.op import ravel
from tensel.tir.stmt import sequence

_SHARED_MEMORY = "@shared_memory = external addrspace(3) global [0 x i8], align 1024"


def as_word(scalar: PrimExpr) -> PrimExpr:
    """A scalar as the 64 bits in which a kernel gets it."""
    if dtypes.is_float(scalar.dtype):
        return tir.reinterpret("int64", scalar.astype("float64"))
    if dtypes.is_narrow(scalar.dtype):
        scalar = tir.reinterpret("uint8", scalar)
    return scalar.astype("int64")


def _from_word(word: PrimExpr, dtype: str) -> PrimExpr:
    if dtypes.is_narrow(dtype):
        return tir.reinterpret(dtype, word.astype("uint8"))
    return (tir.reinterpret("float64", word) if dtypes.is_float(dtype) else word).astype(dtype)


def write_kernel(
    module: ModuleText, request: KernelRequest, name: str, region: Region, arguments: Sequence[Any]
) -> None:
    """Defines the kernel `name`, whose parameters `runtime.native.abi` describes."""
    # The body gets no `noalias`: threads pass values to each other through what it writes.
    unaliased = request._replace(is_noalias=False)
    body = _DeviceWriter(module, unaliased, region, [*arguments, *region.maps])
    body.statement(region.body)
    body.text.finish(f"{name}_body", "i32", body.params, traits="alwaysinline convergent")

    text = FunctionText(module)
    scalars = Arithmetic(text)
    written = {store.buffer for store in stores(region.body)} | {*region.scratch.values()}
    addresses, words, maps, operands = [], [], [], []
    for index, each in enumerate([*arguments, *region.maps]):
        operand = f"%argument{index}"
        if each in region.maps:
            addresses.append(f"ptr %tensor{index}")
            kind = f"[{TENSOR_MAP_BYTES} x i8]"
            maps.append(f'ptr byval({kind}) align 64 "nvvm.grid_constant" {operand}')
        elif type_of(each) == "ptr":
            is_read_only = request.is_noalias and each not in written
            addresses.append(f"ptr {'noalias readonly ' * is_read_only}{operand}")
        else:
            words.append(f"i64 {operand}")
            operand = scalars.value(_from_word(scalars.given(operand, "int64"), each.dtype))
        operands.append(f", {type_of(each)} {operand}")

    def run() -> None:
        record = text.stack_slot(f"[{ctypes.sizeof(Context)} x i8]", "record")
        status = text.assign(f"call i32 @{name}_body(ptr {record}{''.join(operands)})")
        text.branch(text.assign(f"icmp ne i32 {status}, 0"), lambda: _report(text, record))

    if _is_steered_by_data(region.body):
        # After an earlier launch has failed, the inputs may hold indices that nothing has checked.
        # A failure of this launch must not stop its other threads, which may be waited for.
        failed = scalars.given(text.load("i64", "%error", DeviceError.launch.offset), "int64")
        text.branch(
            scalars.value((failed == 0) | (failed == scalars.given("%launch", "int64"))), run
        )
    else:
        run()
    params = ["ptr %error", "i64 %launch", "i64 %site", *addresses, *words, *maps]
    traits = f'convergent "nvvm.maxntid"="{",".join(map(str, region.threads))}"'
    # Without the second bound, the assembler may spill registers so that more blocks fit.
    traits += f' "nvvm.minctasm"="{region.least_blocks}"'
    text.finish(name, "void", params, "ret void", traits, linkage="ptx_kernel")


def _is_steered_by_data(body: tir.Stmt) -> bool:
    """Whether garbage in the inputs could lead to a wild address, or to an endless loop."""
    own = {each.buffer for each in find_all(body, tir.Allocate)}
    reads_integers = any(
        load.buffer not in own and not dtypes.is_float(load.dtype) for load in loads(body)
    )
    makes_integers = any(
        dtypes.is_float(cast.value.dtype) and not dtypes.is_float(cast.dtype)
        for cast in find_all(body, tir.Cast)
    )
    return reads_integers or makes_integers or bool(find_all(body, tir.While))


def _report(text: FunctionText, record: str) -> None:
    """Copies a thread's error record to the device's, unless another thread was first."""

    def copy() -> None:
        text.line(f"store i64 %site, ptr {text.offset('%error', DeviceError.site.offset)}")
        places = [(Context.message.offset, DeviceError.message.offset)]
        for offset in range(0, 8 * ERROR_VALUES, 8):
            places.append((Context.values.offset + offset, DeviceError.values.offset + offset))
        for source, target in places:
            word = text.load("i64", record, source)
            text.line(f"store i64 {word}, ptr {text.offset('%error', target)}")

    claim = text.assign("cmpxchg ptr %error, i64 0, i64 %launch monotonic monotonic")
    text.branch(text.assign(f"extractvalue {{i64, i1}} {claim}, 1"), copy)


class _DeviceWriter(StatementWriter):
    expressions = DeviceExpressions
    _values: DeviceExpressions

    def __init__(
        self, module: ModuleText, request: KernelRequest, region: Region, arguments: Sequence[Any]
    ) -> None:
        super().__init__(module, request, "", arguments)
        self._region = region
        # The outermost loop around the current statement that is bound to each axis.
        self._open_loops: dict[str, tir.For] = {}
        if not request.is_callee:
            buffers = (each for each in arguments if isinstance(each, tir.Buffer))
            self._values.divisors |= dict.fromkeys(buffers, DEVICE_ALIGNMENT)

    def _register(self, name: str, axis: str) -> PrimExpr:
        """A special register: "tid" or "ctaid" for an index, "ntid" or "nctaid" for a count."""
        # If LLVM knows the range of a block's index, it can compute indices in 32 bits.
        count = self._region.grid[BLOCK_AXES.index(axis)] if name == "ctaid" else None
        limits = ""
        if isinstance(count, tir.IntImm) and 0 < count.value <= MOST_BLOCKS[0]:
            limits = f"range(i32 0, {count.value}) "
        value = self.text.pure(f"call {limits}i32 @llvm.nvvm.read.ptx.sreg.{name}.{axis[-1]}()")
        return self._values.given(self.text.pure(f"zext i32 {value} to i64"), "int64")

    def statement(self, stmt: tir.Stmt | None) -> None:
        match stmt:
            case tir.For(thread_binding=str(axis)) if is_bound(stmt):
                self._bound_loop(stmt, axis)
            case tir.BufferStore() if self._idle_axes() and not self._is_private(stmt.buffer):
                # The threads along an axis that no loop has spread would all make the same store.
                is_first = tir.all(*(self._register("tid", a) == 0 for a in self._idle_axes()))
                self.text.branch(self._values.value(is_first), lambda: self._values.store(stmt))
            case tir.LetStmt():
                self._values.divisors[stmt.var] = self._values.divisor_of(stmt.value)
                super().statement(stmt)
            case _:
                super().statement(stmt)

    def _idle_axes(self) -> list[str]:
        sizes = zip(THREAD_AXES, self._region.threads, strict=True)
        return [axis for axis, size in sizes if size > 1 and axis not in self._open_loops]

    def _is_private(self, buffer: tir.Buffer) -> bool:
        return buffer in self._allocated_buffers and not is_shared(buffer)

    def _bound_loop(self, loop: tir.For, axis: str) -> None:
        """If a loop has more iterations than there are threads or blocks, each takes several."""
        value, is_thread = self._values.value, axis in THREAD_AXES
        first = value(loop.min + self._register("tid" if is_thread else "ctaid", axis))
        outermost = self._open_loops.setdefault(axis, loop)
        if self._region.has_one_each(loop):
            self._names[loop.loop_var] = first
            self.statement(loop.body)
        else:
            count = self._register("ntid" if is_thread else "nctaid", axis)
            # The next iteration of a block reuses its shared memory.
            after = [barrier()] if self._region.shared_bytes and not is_thread else []
            stepping = loop.replace(body=sequence(loop.body, *after))
            self._loop(stepping, first, value(loop.min + loop.extent), value(count))
        if outermost is loop:
            del self._open_loops[axis]

    def _invariant_buffers(self, loop: tir.For) -> list[tir.Buffer]:
        return []  # No allocation costs anything here.

    def _memory_for(self, buffer: tir.Buffer) -> tuple[str, str | None]:
        text, region = self.text, self._region
        if buffer not in region.scratch:
            self._values.divisors[buffer] = DEVICE_ALIGNMENT
        if is_shared(buffer):
            text.module.add("shared_memory", _SHARED_MEMORY)
            start = text.pure("addrspacecast ptr addrspace(3) @shared_memory to ptr")
            return text.offset(start, region.shared_offsets[buffer]), None
        if buffer not in region.scratch:
            return super()._memory_for(buffer)
        registers = [("ctaid", a) for a in BLOCK_AXES] + [("tid", a) for a in THREAD_AXES]
        indices = [self._register(name, axis) for name, axis in registers]
        counts = [self._register(f"n{name}", axis) for name, axis in registers]
        size = region.scratch_length(buffer) * dtypes.itemsize(buffer.dtype)
        offset = self._values.value(ravel(indices, counts) * size)
        return text.offset(self._names[region.scratch[buffer]], offset), None

    def _call(self, name: str, args: Sequence[PrimExpr]) -> None:
        raise UnsupportedError(f"a GPU's threads cannot call the loop function {name!r}")
