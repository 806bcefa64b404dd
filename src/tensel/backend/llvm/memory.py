"""Translates loads and stores of flat buffers: scalar, contiguous, masked, gather, scatter."""

from __future__ import annotations

from collections.abc import Iterable

from tensel import tir
from tensel.backend.llvm.amx import translate_amx
from tensel.backend.llvm.arithmetic import Arithmetic
from tensel.backend.llvm.lane_patterns import LanePattern, lane_pattern
from tensel.backend.llvm.text import constant, storage_dtype, type_suffix, value_type
from tensel.error import ModelError
from tensel.ir import dtype as dtypes
from tensel.runtime.native.abi import Context
from tensel.tir import amx
from tensel.tir.expr import PrimExpr, is_constant

_MOST_SHUFFLED_STRIDE = 4


class Memory(Arithmetic):
    """Adds memory access to `Arithmetic`. `names` holds the address of each buffer."""

    def translate(self, expr: PrimExpr) -> str:
        if not isinstance(expr, (tir.BufferLoad, tir.Call)):
            return super().translate(expr)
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
            case tir.Call(intrinsic="thread_count"):
                return self.text.load("i64", "%context", Context.threads.offset)
            case tir.Call(intrinsic=name) if name in amx.INTRINSICS:
                return translate_amx(self, expr)
        return super().translate(expr)

    def _check_index(self, index: PrimExpr, size: PrimExpr, active: PrimExpr, message: str) -> str:
        """Fails the call if any active lane of `index` is outside `range(size)`."""
        is_wrong = ((index < 0) | (index >= size)) & active
        dtype = dtypes.with_element(is_wrong.dtype, index.dtype)
        shown = [tir.Select.of(is_wrong, each.astype(dtype), 0) for each in (index, size)]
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
        index, align = _first_index(access), dtypes.itemsize(access.buffer.dtype)
        address, lanes = self._address(access.buffer, index), dtypes.lanes(index.dtype)
        if lanes == 1:
            return f"ptr align {align} {address}", "p0", True
        return f"<{lanes} x ptr> align {align} {address}", f"v{lanes}p0", False

    def _aligned_address(self, access: tir.BufferLoad | tir.BufferStore) -> str:
        place = access.buffer, _first_index(access)
        return f"ptr {self._address(*place)}, align {self._alignment(*place)}"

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
        kind = value_type(stored)
        if _is_whole(load):
            bits = self.text.assign(f"load {kind}, {self._aligned_address(load)}", load.buffer.name)
        elif load.predicate is None and (pattern := self._short_pattern(load)):
            bits = self._shuffled_load(load.buffer, pattern, stored)
        elif stride := self._short_stride(load):
            return self.operand(_as_dense_load(load, stride))
        else:
            bits = self._load_lanes(load, stored)
        if dtypes.is_bool(load.dtype):
            return self.text.pure(f"icmp ne {kind} {bits}, {constant(0, stored)}")
        return self.widen(bits, load.dtype) if dtypes.is_half(load.dtype) else bits

    def _short_pattern(self, load: tir.BufferLoad) -> LanePattern | None:
        """The pattern of a gather whose lanes lie within a few vectors."""
        pattern = None if self.text.module.target.is_device else lane_pattern(load.indices[0])
        is_short = pattern and pattern.offsets.max() < _MOST_SHUFFLED_STRIDE * len(pattern.offsets)
        return pattern if is_short else None

    def _shuffled_load(self, buffer: tir.Buffer, pattern: LanePattern, stored: str) -> str:
        """Loads all from the first to the last element of a pattern, and picks its lanes."""
        (base, offsets), text, kind = pattern, self.text, value_type(stored)
        span, lanes, result = int(offsets.max()) + 1, len(offsets), "poison"
        width = min(1 << span.bit_length() - 1, lanes)
        part = f"<{width} x {value_type(dtypes.element(stored))}>"

        def shuffle(first: str, second: str, chosen: Iterable[int]) -> str:
            order = ", ".join(f"i32 {each}" for each in chosen)
            return text.pure(f"shufflevector {first}, {second}, <{lanes} x i32> <{order}>")

        # The last part overlaps the one before, so that it reads nothing past the last element.
        for start in (min(each, span - width) for each in range(0, span, width)):
            address = f"ptr {self._address(buffer, base + start)}"
            loaded = text.assign(f"load {part}, {address}, align {dtypes.itemsize(buffer.dtype)}")
            is_here = (offsets >= start) & (offsets < start + width)
            spread = shuffle(f"{part} {loaded}", f"{part} poison", (offsets - start) * is_here)
            merged = (lane + lanes * (each or not start) for lane, each in enumerate(is_here))
            result = shuffle(f"{kind} {result}", f"{kind} {spread}", merged)
        return result

    def _short_stride(self, load: tir.BufferLoad) -> int:
        """The stride of a masked gather that masked loads and a shuffle do faster, or else 0."""
        index, target = load.indices[0], self.text.module.target
        has_masked_loads = "avx" in target.features and dtypes.itemsize(load.buffer.dtype) >= 4
        if not has_masked_loads or not isinstance(index, tir.Ramp):
            return 0
        stride = index.stride.value if isinstance(index.stride, tir.IntImm) else 0
        return stride if 2 <= stride <= _MOST_SHUFFLED_STRIDE else 0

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
        if _is_whole(store):
            self.text.line(f"store {value_type(stored)} {bits}, {self._aligned_address(store)}")
        else:
            self._store_lanes(store, self.given(bits, stored))

    def _load_lanes(self, load: tir.BufferLoad, stored: str) -> str:
        """A masked load or a gather, of the bits as they are stored."""
        kind, (pointer, suffix, is_dense) = value_type(stored), self._pointers(load)
        name = f"llvm.masked.{'load' if is_dense else 'gather'}.{type_suffix(stored)}.{suffix}"
        rest = f"{self._mask(load.predicate, stored)}, {kind} {constant(0, stored)}"
        return self.text.assign(f"call {kind} @{name}({pointer}, {rest})", load.buffer.name)

    def _store_lanes(self, store: tir.BufferStore, bits: PrimExpr) -> None:
        """A masked store or a scatter."""
        pointer, suffix, is_dense = self._pointers(store)
        name = (
            f"llvm.masked.{'store' if is_dense else 'scatter'}.{type_suffix(bits.dtype)}.{suffix}"
        )
        predicate = store.predicate
        if is_dense and predicate is not None and self._may_truncate(bits.dtype):
            # LLVM 22 drops the truncation if it finds that the mask has one lane, and so overwrites
            # the next elements (llvm-project 179489). Empty assembly hides the mask's value.
            one = self.text.pure('call i32 asm "", "=r,0"(i32 1) nounwind willreturn memory(none)')
            predicate &= self.given(one, "int32") != 0
        mask = self._mask(predicate, bits.dtype)
        self.text.line(f"call void @{name}({self.typed(bits)}, {pointer}, {mask})")

    def _may_truncate(self, stored: str) -> bool:
        """Whether the target has a masked store that narrows wider integers to this dtype."""
        is_narrow = not dtypes.is_float(stored) and dtypes.bits(stored) < 64
        return is_narrow and "avx512f" in self.text.module.target.features


def _as_dense_load(load: tir.BufferLoad, stride: int) -> PrimExpr:
    """Loads the whole span of a strided load, with a mask that reads only the same elements."""
    index, lanes = load.indices[0], dtypes.lanes(load.dtype)
    assert isinstance(index, tir.Ramp)
    mask = tir.Ramp(0, 1, lanes * stride) % stride == 0
    if load.predicate is not None:
        wanted = load.predicate.astype(dtypes.with_lanes("bool", lanes))
        mask &= tir.Shuffle(wanted, [each // stride for each in range(lanes * stride)])
    span = tir.BufferLoad(load.buffer, [tir.Ramp(index.base, 1, lanes * stride)], mask)
    return tir.Shuffle(span, range(0, lanes * stride, stride))


def _first_index(access: tir.BufferLoad | tir.BufferStore) -> PrimExpr:
    """The index of the first lane if the others follow it, and otherwise the indices of all."""
    index = access.indices[0]
    return index.base if isinstance(index, tir.Ramp) and is_constant(index.stride, 1) else index


def _is_whole(access: tir.BufferLoad | tir.BufferStore) -> bool:
    return access.predicate is None and dtypes.lanes(_first_index(access).dtype) == 1
