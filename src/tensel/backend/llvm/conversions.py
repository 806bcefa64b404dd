"""Translates conversions between dtypes: casts, and reinterpretation of bits."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from tensel import tir
from tensel.backend.llvm import formulas, narrow
from tensel.backend.llvm.operands import Operands
from tensel.backend.llvm.text import FunctionText, storage_dtype, type_suffix, value_type
from tensel.ir import dtype as dtypes
from tensel.tir.expr import PrimExpr


class Conversions(Operands):
    """Casts. A 16-bit float is held as a float32 in registers, and rounded after each operation."""

    def __init__(self, text: FunctionText, names: dict[Any, str] | None = None) -> None:
        super().__init__(text, names)
        # The bits that each 16-bit float was widened from, by operand and dtype. A value that is
        # only moved is stored from these, with no conversion.
        self._bits: dict[tuple[str, str], str] = {}

    def _cast(self, value: PrimExpr, dtype: str) -> str:
        source, kind = value.dtype, value_type(dtype)
        if dtypes.is_narrow(source) or dtypes.is_narrow(dtype):
            return self._cast_narrow(value, dtype)
        if dtypes.is_bool(dtype):
            return self.operand(value != tir.const(0, source))
        if dtypes.element(dtype) == "float16" and dtypes.element(source) == "float64":
            return self._rounded(self._call_formula(formulas.round_to_odd, value, "float32"), dtype)
        if dtypes.is_half(dtype):
            return self._rounded(self._cast(value, dtypes.with_element(dtype, "float32")), dtype)
        if self._converts_natively(source) and (
            bits := self._bits.get((self.operand(value), source))
        ):
            return self._cast(
                self.given(self._extended(bits, source), dtypes.with_element(dtype, "float32")),
                dtype,
            )
        if value_type(source) == kind:
            return self.operand(value)
        narrows = dtypes.bits(dtype) < dtypes.bits(source)
        if dtypes.is_float(source) and not dtypes.is_float(dtype):
            if dtypes.bits(dtype) <= 16 and dtypes.bits(source) <= 32:
                # LLVM would scalarise its saturating conversion for these dtypes, so clamp first.
                fitting = formulas.clamp_to_integer_range(dtype, formulas.convert("float32", value))
                whole = dtypes.with_element(dtype, "int32")
                truncated = self.text.pure(f"fptosi {self.typed(fitting)} to {value_type(whole)}")
                return self._cast(self.given(truncated, whole), dtype)
            name = "fptosi" if dtypes.is_signed(dtype) else "fptoui"
            if dtypes.lanes(dtype) > 1 and dtypes.bits(source) >= 32:
                # The plain conversion is poison out of range, but is not selected there.
                plain = self.given(self.text.pure(f"{name} {self.typed(value)} to {kind}"), dtype)
                return self.operand(formulas.saturated(value, plain))
            suffixes = f"{type_suffix(dtype)}.{type_suffix(source)}"
            return self.text.pure(f"call {kind} @llvm.{name}.sat.{suffixes}({self.typed(value)})")
        if dtypes.is_float(source):
            name = "fptrunc" if narrows else "fpext"
        elif dtypes.is_float(dtype):
            name = "sitofp" if dtypes.is_signed(source) else "uitofp"
        else:
            name = "trunc" if narrows else "sext" if dtypes.is_signed(source) else "zext"
        return self.text.pure(f"{name} {self.typed(value)} to {kind}")

    def _cast_narrow(self, value: PrimExpr, dtype: str) -> str:
        source, target = dtypes.element(value.dtype), dtypes.element(dtype)
        if source == target:
            return self.operand(value)
        if dtypes.is_narrow(source):
            byte = self.given(self.operand(value), dtypes.with_element(dtype, "uint8"))
            wide = dtypes.widened(source)
            decoded = self._call_formula(
                partial(narrow.decode, source), byte, wide, f"decode.{source}"
            )
            return self._cast(self.given(decoded, dtypes.with_element(dtype, wide)), dtype)
        single = dtypes.with_element(dtype, "float32")
        if source == "float64":
            value = self.given(self._call_formula(formulas.round_to_odd, value, "float32"), single)
        elif dtypes.is_float(source) or dtypes.is_float(dtypes.widened(target)):
            value = value.astype(single)
        else:
            value = value.astype(dtypes.with_element(dtype, "uint8"))
        return self._call_formula(
            partial(narrow.encode, target), value, "uint8", f"encode.{target}"
        )

    def _reinterpret(self, value: PrimExpr, dtype: str) -> str:
        bits = self.operand(value)
        if dtypes.is_half(value.dtype):
            bits = self.narrow(bits, value.dtype)
        source, kind = (
            value_type(storage_dtype(each) if dtypes.is_half(each) else each)
            for each in (value.dtype, dtype)
        )
        if source != kind:
            bits = self.text.pure(f"bitcast {source} {bits} to {kind}")
        return self.widen(bits, dtype) if dtypes.is_half(dtype) else bits

    def widen(self, bits: str, dtype: str) -> str:
        """The value of a 16-bit float with these bits."""
        formula = formulas.HALF_CONVERSIONS[dtypes.element(dtype)][0]
        value = self._call_formula(
            formula, self.given(bits, dtypes.with_element(dtype, "uint16")), "float32"
        )
        self._bits[value, dtype] = bits
        return value

    def narrow(self, value: str, dtype: str) -> str:
        """The bits of the 16-bit float nearest to a float32."""
        formula = formulas.HALF_CONVERSIONS[dtypes.element(dtype)][1]
        known = self._bits.get((value, dtype))
        return known or self._call_formula(
            formula, self.given(value, dtypes.with_element(dtype, "float32")), "uint16"
        )

    def _converts_natively(self, dtype: str) -> bool:
        """Whether the target has instructions that convert between `dtype` and float32.

        They change the bits of some NaNs, so they are used for arithmetic, but not for moving data.
        """
        target = self.text.module.target
        return dtypes.element(dtype) == "float16" and (
            "f16c" in target.features or not target.is_x86
        )

    def _extended(self, bits: str, dtype: str) -> str:
        """Like `widen` for a float16, but with the target's own instruction."""
        stored, kind = value_type(storage_dtype(dtype)), value_type(dtype)
        half = stored.replace("i16", "half")
        halves = self.text.pure(f"bitcast {stored} {bits} to {half}")
        value = self.text.pure(f"fpext {half} {halves} to {kind}")
        self._bits[value, dtype] = bits
        return value

    def _rounded(self, value: str, dtype: str) -> str:
        """Rounds a float32 to a 16-bit dtype. The result is again held as a float32."""
        if not self._converts_natively(dtype):
            return self.widen(self.narrow(value, dtype), dtype)
        stored = value_type(storage_dtype(dtype))
        half = stored.replace("i16", "half")
        halves = self.text.pure(f"fptrunc {value_type(dtype)} {value} to {half}")
        return self._extended(self.text.pure(f"bitcast {half} {halves} to {stored}"), dtype)

    def _in_float32(self, build: Callable[..., PrimExpr], operands: Sequence[PrimExpr]) -> str:
        """Computes `build(*operands)` in float32, and rounds to the operands' 16-bit dtype."""
        dtype = operands[0].dtype
        wide = build(*(formulas.convert("float32", operand) for operand in operands))
        return self._rounded(self.operand(wide), dtype)
