"""The base of the expression translators. It writes each shared subexpression only once."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tensel import tir
from tensel.backend.llvm.text import FunctionText, type_suffix, value_type
from tensel.ir import dtype as dtypes
from tensel.ir.scoped_tables import scoped
from tensel.tir.expr import PrimExpr


class Operands(ABC):
    """Writes expressions into a function. `names` holds the operand for each variable in scope."""

    def __init__(self, text: FunctionText, names: dict[Any, str] | None = None) -> None:
        self.text = text
        self.names = {} if names is None else names
        # The operand of each node of the current expression, by id. The node is stored too, so that
        # its id cannot be reused.
        self._translated: dict[int, tuple[PrimExpr, str]] = {}

    def value(self, expr: PrimExpr) -> str:
        """Translates a whole expression and returns its operand. Forgets earlier expressions."""
        self._translated = {}
        return self.operand(expr)

    def given(self, operand: str, dtype: str) -> PrimExpr:
        """Wraps an LLVM operand as an expression, so that others can be built on it."""
        var = tir.Var("given", dtype)
        self.names[var] = operand
        return var

    def given_sizes(self, operands: Iterable[str]) -> list[PrimExpr]:
        """Like `given`, for i64 operands such as a tensor's dimensions."""
        return [self.given(operand, "int64") for operand in operands]

    def require(self, condition: PrimExpr, template: str, *shown: PrimExpr) -> None:
        """Fails the call unless `condition` holds. The integers `shown` fill in the template."""
        values = [self.value(each.astype("int64")) for each in shown]
        self.text.require(self.value(condition), template, *values)

    def operand(self, expr: PrimExpr) -> str:
        """Translates a part of the current expression, unless that has been done already."""
        if id(expr) not in self._translated:
            self._translated[id(expr)] = expr, self.translate(expr)
        return self._translated[id(expr)][1]

    def typed(self, expr: PrimExpr) -> str:
        """The operand with its LLVM type in front, as in "i64 %v.3"."""
        return f"{value_type(expr.dtype)} {self.operand(expr)}"

    @abstractmethod
    def translate(self, expr: PrimExpr) -> str:
        """Writes the instructions for an expression that has no operand yet."""

    def _in_scope(self, expr: PrimExpr) -> str:
        """Translates an expression whose operands later code must not reuse."""
        with scoped(self._translated):
            return self.operand(expr)

    def _call_formula(
        self,
        formula: Callable[..., PrimExpr],
        x: PrimExpr,
        result_dtype: str,
        name: str = "",
        others: Sequence[PrimExpr] = (),
    ) -> str:
        """Calls `formula` as a routine, which is defined once for each type and inlined by LLVM.

        `result_dtype` is the element dtype of the result. `others` are further operands like `x`.
        """
        symbol = f"{name or formula.__name__}.{type_suffix(x.dtype)}"
        kind = value_type(dtypes.with_element(x.dtype, result_dtype))

        def write() -> None:
            routine = type(self)(FunctionText(self.text.module))
            names = ["%x", *(f"%x{index}" for index in range(len(others)))]
            result = routine.value(formula(*(routine.given(each, x.dtype) for each in names)))
            params = [f"{value_type(x.dtype)} {each}" for each in names]
            routine.text.finish(symbol, kind, params, f"ret {kind} {result}", "alwaysinline")

        callee = self.text.module.define_once(symbol, write)
        return self.text.pure(f"call {kind} {callee}({', '.join(map(self.typed, [x, *others]))})")
