"""Translates a GPU kernel's expressions: `tir.gpu`'s intrinsics, and maths without libm."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

from tensel import tir
from tensel.backend.llvm import formulas
from tensel.backend.llvm.elementary import ELEMENTARY, call_fmod
from tensel.backend.llvm.memory import Memory
from tensel.backend.llvm.text import FunctionText, storage_dtype, type_suffix, value_type
from tensel.error import UnsupportedError
from tensel.ir import dtype as dtypes
from tensel.runtime.native.abi import DEVICE_ALIGNMENT
from tensel.tir.expr import BinaryOp, Division, PrimExpr, as_expr
from tensel.tir.gpu import COPY_BYTES, LINE_BYTES, WARP_SIZE
from tensel.tir.op import address_of

# The intrinsics of LLVM that take no operand but a constant, and give no result.
_STATEMENTS = {
    "barrier": "barrier.cta.sync.aligned.all(i32 0)",
    "warp_barrier": "bar.warp.sync(i32 -1)",
    "commit_copies": "cp.async.commit.group()",
    "wait_copies": "cp.async.wait.group(i32 {})",
}
# Hopper's instructions without a result. Their operands are shared addresses and 32-bit integers.
_ASSEMBLY = {
    "init_mbarrier": "mbarrier.init.shared::cta.b64 [$0], 1;",
    "expect_bytes": "mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], $1;",
    "wait_mbarrier": (
        "{ .reg .pred over; waiting${:uid}: "
        "mbarrier.try_wait.parity.shared::cta.b64 over, [$0], $1; @!over bra waiting${:uid}; }"
    ),
    "fence_async": "fence.proxy.async.shared::cta;",
    "fence_wgmma": "wgmma.fence.sync.aligned;",
    "commit_wgmma": "wgmma.commit_group.sync.aligned;",
}
_SWIZZLE_128_BYTES = 1


def _is_float32(x: PrimExpr) -> bool:
    return dtypes.element(x.dtype) == "float32"


def _is_dp4a(total: PrimExpr, a: PrimExpr, b: PrimExpr) -> bool:
    """Whether each lane of a dot product has four signed bytes by four unsigned ones."""
    quads = dtypes.with_lanes("uint8", 4 * dtypes.lanes(total.dtype))
    return (dtypes.element(total.dtype), a.dtype, b.dtype) == ("int32", "int8x4", quads)


class DeviceExpressions(Memory):
    def __init__(self, text: FunctionText, names: dict[Any, str] | None = None) -> None:
        super().__init__(text, names)
        # For variables and for buffers' addresses, a power of two that divides them.
        self.divisors: dict[object, int] = {}

    def divisor_of(self, index: PrimExpr) -> int:
        """A power of two, up to `DEVICE_ALIGNMENT`, of which an index is a multiple."""
        match index:
            case tir.IntImm(value=value):
                return math.gcd(value, DEVICE_ALIGNMENT)
            case tir.Mul(a, b):
                return min(self.divisor_of(a) * self.divisor_of(b), DEVICE_ALIGNMENT)
            case tir.Add(a, b) | tir.Sub(a, b) | tir.FloorMod(a, b) | tir.Min(a, b):
                return min(self.divisor_of(a), self.divisor_of(b))
        return self.divisors.get(index, 1)

    def _alignment(self, buffer: tir.Buffer, index: PrimExpr) -> int:
        """A GPU loads a vector in one instruction only if its address is a multiple of its size."""
        size = dtypes.itemsize(buffer.dtype)
        return max(min(self.divisor_of(index) * size, self.divisors.get(buffer, 1)), size)

    def _each_access(self, access: tir.BufferLoad | tir.BufferStore) -> Iterator[tir.BufferLoad]:
        """Each lane of an access alone, as a load of the stored bits.

        A GPU has no masked accesses, and LLVM's own expansion of them can abort the process.
        """
        bits = access.buffer.replace(dtype=storage_dtype(access.buffer.dtype))
        self.names[bits] = self._address(access.buffer, tir.const(0, "int64"))
        lanes = dtypes.lanes(access.indices[0].dtype)
        mask = as_expr(True) if access.predicate is None else access.predicate
        vectors = access.indices[0], mask.astype(f"boolx{lanes}")
        index, mask = (self.given(self.operand(each), each.dtype) for each in vectors)
        for lane in range(lanes):
            yield tir.BufferLoad(bits, [tir.Shuffle(index, [lane])], tir.Shuffle(mask, [lane]))

    def _load_lanes(self, load: tir.BufferLoad, stored: str) -> str:
        return self._vector_of(map(self.typed, self._each_access(load)), stored)

    def _store_lanes(self, store: tir.BufferStore, bits: PrimExpr) -> None:
        for lane, each in enumerate(self._each_access(store)):
            value = tir.Shuffle(bits, [lane])
            self.store(tir.BufferStore(each.buffer, value, each.indices, each.predicate))

    def _vector_of(self, typed_lanes: Iterable[str], dtype: str) -> str:
        vector = "poison"
        for lane, value in enumerate(typed_lanes):
            vector = self.text.pure(
                f"insertelement {value_type(dtype)} {vector}, {value}, i64 {lane}"
            )
        return vector

    def translate(self, expr: PrimExpr) -> str:
        match expr:
            case tir.Call(intrinsic=str(name), args=args) if name in _STATEMENTS:
                call = _STATEMENTS[name].format(*map(self.operand, args))
                self.text.line(f"call void @llvm.nvvm.{call}")
            case tir.Call(intrinsic=str(name), args=args) if name in _ASSEMBLY:
                self._assembly(_ASSEMBLY[name], list(map(self._as_register, args)))
            case tir.Call(intrinsic="copy_box", args=(target, mbarrier, tensor, *corner)):
                self._copy_box(target, mbarrier, tensor, corner)
            case tir.Call(intrinsic="wgmma", args=(tir.StringImm(value=dtype), *operands, sums)):
                return self._wgmma(dtype, operands, sums)
            case tir.Call(intrinsic="wait_wgmma", args=(pending, sums)):
                # The sums pass through the instruction, so that nothing reads them before it.
                code = f"wgmma.wait_group.sync.aligned {self.operand(pending)};"
                return self._assembly(code, [], sums)
            case tir.Call(intrinsic="exp_below_zero", args=(x,), dtype="float32"):
                # The error is 2 ulp, and the rounding of the product matters only for tiny results.
                power = self.typed(x * math.log2(math.e))
                return self.text.pure(f"call float @llvm.nvvm.ex2.approx.ftz.f32({power})")
            case tir.Call(intrinsic="erf" | "tanh" as name, args=(x,)) if _is_float32(x):
                formula = formulas.erf if name == "erf" else formulas.tanh
                x = self.given(self.operand(x), x.dtype)
                return self.operand(formula(x, self._divide_moderate))
            case tir.Call(intrinsic="copy_async", args=(target, source, is_inside)):
                size = self.typed(tir.Select.of(is_inside, tir.const(COPY_BYTES, "int32"), 0))
                typed = f"{self._in_space(target, 3)}, {self._in_space(source, 1)}, {size}"
                self.text.line(f"call void @llvm.nvvm.cp.async.cg.shared.global.16.s({typed})")
            case tir.Call(intrinsic="dot_product", args=args) if _is_dp4a(*args):
                return self._dp4a(*args)
            case tir.Call(intrinsic="prefetch"):
                pass
            case tir.Call(intrinsic="shuffle_xor", args=(value, distance)):
                return self.operand(self._shuffled(value, distance))
            case tir.Call(intrinsic="load_matrices", args=(row, tir.IntImm(value=is_transposed))):
                name = f"@llvm.nvvm.ldmatrix.sync.aligned.m8n8.x4{'.trans' * is_transposed}.b16.p3"
                return self._call_for_vector(name, [self._in_space(row, 3)], expr.dtype)
            case tir.Call(intrinsic="mma", args=(tir.StringImm(value=dtype), left, right, sums)):
                return self._mma(dtype, left, right, sums)
            case _:
                return super().translate(expr)
        return "0"

    def _divide_moderate(self, a: PrimExpr, b: PrimExpr) -> PrimExpr:
        """`a / b` as an approximate reciprocal and one Newton step.

        It omits the range checks of a full division, so the values must be far from overflow and
        from the subnormals.
        """

        def reciprocal(lane: PrimExpr) -> str:
            return self.text.pure(f"call float @llvm.nvvm.rcp.approx.ftz.f({self.typed(lane)})")

        a, b = (self.given(self.operand(each), each.dtype) for each in (a, b))
        inverse = self.given(self._each_lane(reciprocal, [b]), b.dtype)
        estimate = self.given(self.operand(a * inverse), a.dtype)
        return estimate + inverse * (a - b * estimate)

    def _dp4a(self, total: PrimExpr, a: PrimExpr, b: PrimExpr) -> str:
        left = self.typed(tir.reinterpret("int32", a))

        def add(right: PrimExpr, start: PrimExpr) -> str:
            operands = f"{left}, {self.typed(right)}, {self.typed(start)}"
            return self.text.pure(f"call i32 @llvm.nvvm.idp4a.s.u({operands})")

        vectors = tir.reinterpret(total.dtype, b), total
        return self._each_lane(add, [self.given(self.operand(x), x.dtype) for x in vectors])

    def _in_space(self, address: PrimExpr, space: int) -> str:
        """A typed pointer into global (1) or shared (3) memory."""
        kind = f"ptr addrspace({space})"
        return f"{kind} {self.text.pure(f'addrspacecast {self.typed(address)} to {kind}')}"

    def _as_register(self, operand: PrimExpr) -> str:
        """A typed operand of 32 bits. An address becomes its offset in shared memory."""
        if operand.dtype != "handle":
            return self.typed(operand.astype("int32"))
        return f"i32 {self.text.pure(f'ptrtoint {self._in_space(operand, 3)} to i32')}"

    def _assembly(self, code: str, operands: Sequence[str], sums: PrimExpr | None = None) -> str:
        """Writes an instruction of sm_90a, whose first registers, if any, are the `sums`."""
        if self.text.module.target.gpu != "sm_90a":
            raise UnsupportedError("mbarriers, box copies and wgmma need the target cuda:sm_90a")
        tied = [] if sums is None else self._lanes(sums)
        inputs = ["r" if operand.startswith("i32") else "l" for operand in operands]
        constraints = ",".join(
            [*["=f"] * len(tied), *inputs, *map(str, range(len(tied))), "~{memory}"]
        )
        callee = f'asm sideeffect "{code}", "{constraints}"'
        if sums is not None:
            return self._call_for_vector(callee, [*operands, *tied], sums.dtype)
        self.text.line(f"call void {callee}({', '.join(operands)}) convergent")
        return "0"

    def _copy_box(
        self, target: PrimExpr, mbarrier: PrimExpr, tensor: PrimExpr, corner: Sequence[PrimExpr]
    ) -> None:
        indices = ", ".join(f"${3 + axis}" for axis in range(len(corner)))
        code = (
            f"cp.async.bulk.tensor.{len(corner)}d.shared::cluster.global.tile"
            f".mbarrier::complete_tx::bytes [$0], [$2, {{{indices}}}], [$1];"
        )
        target_at, mbarrier_at, *rest = map(self._as_register, (target, mbarrier, *corner))
        self._assembly(code, [target_at, mbarrier_at, self.typed(tensor), *rest])

    def _descriptor(self, start: PrimExpr, panel_bytes: int) -> str:
        """The 64 bits that describe an operand of `wgmma`. Its fields count in 16 bytes."""
        between_panels, between_eight_rows = max(panel_bytes, 16), 8 * LINE_BYTES
        fields = (
            between_panels // 16 << 16 | between_eight_rows // 16 << 32 | _SWIZZLE_128_BYTES << 62
        )
        index: PrimExpr = tir.const(0, "int64")
        match start:
            # Masking only the buffer's own address lets a tile's descriptors differ by constants.
            case tir.Call(intrinsic="address_of", args=(tir.BufferLoad() as element,)):
                index, start = element.indices[0], address_of(element.replace(indices=[index]))
        address = self.given(self._as_register(start).removeprefix("i32 "), "uint32")
        low = (address >> 4 & 0x3FFF) + (index >> 3).astype("uint32") + (fields & 0xFFFFFFFF)
        return self.typed(low.astype("int64") | fields >> 32 << 32)

    def _wgmma(self, dtype: str, operands: Sequence[PrimExpr], sums: PrimExpr) -> str:
        a, a_panels, b, b_panels = operands
        assert isinstance(a_panels, tir.IntImm)
        assert isinstance(b_panels, tir.IntImm)
        count, kind = dtypes.lanes(sums.dtype), "f16" if dtype == "float16" else "bf16"
        registers = ", ".join(f"${index}" for index in range(count))
        # The flags: add to the sums, negate neither operand, and whether each is transposed.
        flags = f"1, 1, 1, {int(a_panels.value > 0)}, {int(b_panels.value > 0)}"
        code = (
            f"wgmma.mma_async.sync.aligned.m64n{2 * count}k16.f32.{kind}.{kind} "
            f"{{{registers}}}, ${count}, ${count + 1}, {flags};"
        )
        descriptors = [self._descriptor(a, a_panels.value), self._descriptor(b, b_panels.value)]
        return self._assembly(code, descriptors, sums)

    def widen(self, bits: str, dtype: str) -> str:
        is_float16 = dtypes.element(dtype) == "float16"
        return self._extended(bits, dtype) if is_float16 else super().widen(bits, dtype)

    def narrow(self, value: str, dtype: str) -> str:
        """One instruction rounds to either dtype. A value that is only moved keeps its bits."""
        if (value, dtype) in self._bits:
            return self._bits[value, dtype]
        stored = value_type(storage_dtype(dtype))
        half = stored.replace("i16", "half" if dtypes.element(dtype) == "float16" else "bfloat")
        halves = self.text.pure(f"fptrunc {value_type(dtype)} {value} to {half}")
        return self.text.pure(f"bitcast {half} {halves} to {stored}")

    def _float_extremum(self, expr: BinaryOp) -> str:
        if dtypes.bits(expr.dtype) > 32:  # Only narrower floats have an instruction for it.
            return super()._float_extremum(expr)
        name = "minimum" if isinstance(expr, tir.Min) else "maximum"
        return self._llvm_call(name, expr.a, expr.b)

    def _shuffled(self, value: PrimExpr, distance: PrimExpr) -> PrimExpr:
        """The instruction moves 32 bits, so other values go as one or two such words."""
        dtype = value.dtype
        if dtype == "uint32":
            operands = (
                f"i32 -1, {self.typed(value)}, {self._as_register(distance)}, i32 {WARP_SIZE - 1}"
            )
            moved = self.text.assign(f"call i32 @llvm.nvvm.shfl.sync.bfly.i32({operands})")
            return self.given(moved, dtype)
        if dtypes.bits(dtype) < 32:
            wide = value.astype("float32" if dtypes.is_float(dtype) else "uint32")
            return self._shuffled(wide, distance).astype(dtype)
        bits = tir.reinterpret(f"uint{dtypes.bits(dtype)}", value)
        moved_bits = self._shuffled(bits.astype("uint32"), distance).astype(bits.dtype)
        if bits.dtype == "uint64":
            high = self._shuffled((bits >> 32).astype("uint32"), distance)
            moved_bits |= high.astype("uint64") << 32
        return tir.reinterpret(dtype, moved_bits)

    def _lanes(self, vector: PrimExpr) -> list[str]:
        return [self.typed(tir.Shuffle(vector, [i])) for i in range(dtypes.lanes(vector.dtype))]

    def _mma(self, dtype: str, left: PrimExpr, right: PrimExpr, sums: PrimExpr) -> str:
        factors, suffix = [*self._lanes(left), *self._lanes(right)], "bf16"
        if dtype == "float16":  # This intrinsic takes each word as a pair of halves.
            factors = [
                f"<2 x half> {self.text.pure(f'bitcast {x} to <2 x half>')}" for x in factors
            ]
            suffix = "f32.f32"
        name = f"@llvm.nvvm.mma.m16n8k16.row.col.{suffix}"
        return self._call_for_vector(name, [*factors, *self._lanes(sums)], sums.dtype)

    def _call_for_vector(self, callee: str, operands: Sequence[str], dtype: str) -> str:
        """Calls an intrinsic that gives a struct, and returns its fields as a vector."""
        element, lanes = value_type(dtypes.element(dtype)), dtypes.lanes(dtype)
        struct = f"{{{', '.join([element] * lanes)}}}"
        result = self.text.assign(f"call {struct} {callee}({', '.join(operands)}) convergent")
        fields = (self.text.pure(f"extractvalue {struct} {result}, {i}") for i in range(lanes))
        return self._vector_of((f"{element} {field}" for field in fields), dtype)

    def _divide(self, expr: Division) -> str:
        if isinstance(expr, tir.Mod) and dtypes.is_float(expr.dtype):  # `frem` would round.
            return self._each_lane(partial(call_fmod, self), [expr.a, expr.b])
        return super()._divide(expr)

    def _library_call(self, name: str, args: Sequence[PrimExpr]) -> str:
        """A GPU has no C library, so each function is defined in the module that needs it."""
        dtype = args[0].dtype
        symbol, kind = f"elementary_{name}_{type_suffix(dtype)}", value_type(dtype)

        def write() -> None:
            routine = DeviceExpressions(FunctionText(self.text.module))
            params = [f"%x{index}" for index in range(len(args))]
            result = routine.value(ELEMENTARY[name](*(routine.given(x, dtype) for x in params)))
            typed = [f"{kind} {x}" for x in params]
            routine.text.finish(symbol, kind, typed, f"ret {kind} {result}")

        callee = self.text.module.define_once(symbol, write)
        return self.text.pure(f"call {kind} {callee}({', '.join(map(self.typed, args))})")
