"""Translates loads and stores of flat buffers: scalar, contiguous, masked, gather, scatter."""

from __future__ import annotations

from tensel import tir
from tensel.backend.llvm.arithmetic import Arithmetic
from tensel.backend.llvm.text import constant, storage_dtype, type_suffix, value_type
from tensel.error import ModelError
from tensel.ir import dtype as dtypes
from tensel.runtime.native.abi import Context
from tensel.tir.expr import PrimExpr, is_constant


class Memory(Arithmetic):
    """Adds memory access to `Arithmetic`. `names` holds the address of each buffer."""

    def translate(self, expr: PrimExpr) -> str:
        match expr:
            case tir.BufferLoad():
                return self._load(expr)
            case tir.Call(intrinsic="address_of", args=(tir.BufferLoad() as element,)):
                return self._address(element.buffer, element.indices[0])
            case tir.Call(intrinsic="prefetch", args=(address,)):
                self.text.line(
                    f"call void @llvm.prefetch.p0({self.typed(address)}, i32 0, i32 2, i32 1)"
                )
                return "0"
            case tir.Call(
                intrinsic="check_index", args=(index, size, active, tir.StringImm() as text)
            ):
                return self._check_index(index, size, active, text.value)
            case tir.Call(intrinsic="rand_key"):
                return self._next_key()
        return super().translate(expr)

    def _check_index(self, index: PrimExpr, size: PrimExpr, active: PrimExpr, message: str) -> str:
        """Fails the call if any active lane of `index` is outside `range(size)`."""
        is_wrong = ((index < 0) | (index >= size)) & active
        shown = [tir.Select.of(is_wrong, each.astype(index.dtype), 0) for each in (index, size)]
        wrong, *values = (self.reduced("umax", each) for each in (is_wrong, *shown))
        self.text.require(self.text.pure(f"xor i1 {wrong}, true"), message, *values)
        return self.operand(index)

    def _next_key(self) -> str:
        """Reads the context's RNG key and increments it, so each kernel launch gets its own."""
        address = self.text.offset("%context", Context.key.offset)
        key = self.text.assign(f"load i64, ptr {address}")
        self.text.line(f"store i64 {self.text.assign(f'add i64 {key}, 1')}, ptr {address}")
        return key

    def _address(self, buffer: tir.Buffer, index: PrimExpr) -> str:
        if buffer not in self.names:
            raise ModelError(f"the buffer {buffer.name!r} is used but never defined")
        element = value_type(storage_dtype(buffer.dtype))
        return self.text.pure(
            f"getelementptr {element}, ptr {self.names[buffer]}, {self.typed(index)}"
        )

    def _pointers(self, access: tir.BufferLoad | tir.BufferStore) -> tuple[str, str, bool]:
        """An access's typed address, its suffix in an intrinsic's name, and whether it is dense.

        A dense access has one pointer. A gather or a scatter has a vector of pointers.
        """
        index, align = access.indices[0], dtypes.itemsize(access.buffer.dtype)
        if isinstance(index, tir.Ramp) and is_constant(index.stride, 1):
            index = index.base
        address, lanes = self._address(access.buffer, index), dtypes.lanes(index.dtype)
        if lanes == 1:
            return f"ptr align {self._alignment(access.buffer, index)} {address}", "p0", True
        return f"<{lanes} x ptr> align {align} {address}", f"v{lanes}p0", False

    def _alignment(self, buffer: tir.Buffer, index: PrimExpr) -> int:
        """The bytes of which an element's address is known to be a multiple."""
        return dtypes.itemsize(buffer.dtype)

    def _mask(self, predicate: PrimExpr | None, dtype: str) -> str:
        boolean = dtypes.with_element(dtype, "bool")
        return self.typed(
            tir.const(True, boolean) if predicate is None else predicate.astype(boolean)
        )

    def _load(self, load: tir.BufferLoad) -> str:
        if load.predicate is not None and dtypes.lanes(load.dtype) == 1:
            plain = load.replace(predicate=None)
            return self.operand(tir.if_then_else(load.predicate, plain, tir.const(0, load.dtype)))
        stored = storage_dtype(load.dtype)
        kind, (pointer, suffix, is_dense) = value_type(stored), self._pointers(load)
        if is_dense and load.predicate is None:
            bits = self.text.assign(
                f"load {kind}, {_pointer_for_instruction(pointer)}", load.buffer.name
            )
        else:
            name = f"llvm.masked.{'load' if is_dense else 'gather'}.{type_suffix(stored)}.{suffix}"
            rest = f"{self._mask(load.predicate, stored)}, {kind} {constant(0, stored)}"
            bits = self.text.assign(f"call {kind} @{name}({pointer}, {rest})", load.buffer.name)
        if dtypes.is_bool(load.dtype):
            return self.text.pure(f"icmp ne {kind} {bits}, {constant(0, stored)}")
        return self.widen(bits, load.dtype) if dtypes.is_half(load.dtype) else bits

    def store(self, store: tir.BufferStore) -> None:
        dtype = store.value.dtype
        if store.predicate is not None and dtypes.lanes(dtype) == 1:
            plain = store.replace(predicate=None)
            self.text.branch(self.value(store.predicate), lambda: self.store(plain))
            return
        stored = storage_dtype(dtype)
        if dtypes.is_half(dtype):
            bits = self.narrow(self.value(store.value), dtype)
        else:
            bits = self.value(store.value.astype(stored) if dtypes.is_bool(dtype) else store.value)
        kind, (pointer, suffix, is_dense) = value_type(stored), self._pointers(store)
        if is_dense and store.predicate is None:
            self.text.line(f"store {kind} {bits}, {_pointer_for_instruction(pointer)}")
        else:
            name = (
                f"llvm.masked.{'store' if is_dense else 'scatter'}.{type_suffix(stored)}.{suffix}"
            )
            mask = self._mask(store.predicate, stored)
            self.text.line(f"call void @{name}({kind} {bits}, {pointer}, {mask})")


def _pointer_for_instruction(pointer: str) -> str:
    """Turns an intrinsic's "ptr align 4 %p" into the "ptr %p, align 4" of `load` and `store`."""
    _, _, align, address = pointer.split(" ", 3)
    return f"ptr {address}, align {align}"
