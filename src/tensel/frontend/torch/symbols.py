"""Translates PyTorch's symbolic sizes, which are SymPy expressions, into scalar expressions."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import torch

from tensel import tir
from tensel.tir.expr import IntImm, PrimExpr

# Keyed by the class name of the SymPy expression. Some of the classes are PyTorch's own.
_FUNCTIONS: dict[str, Callable[[PrimExpr, PrimExpr], PrimExpr]] = {
    "Add": operator.add,
    "Mul": operator.mul,
    "FloorDiv": operator.floordiv,
    "CleanDiv": operator.floordiv,
    "Mod": operator.mod,
    "PythonMod": operator.mod,
    "Max": tir.max,
    "Min": tir.min,
}


def formula_of(size: Any) -> Any:
    """The SymPy expression of a symbolic size. A constant size is returned as it is."""
    if not isinstance(size, torch.SymInt):
        return size
    formula = size.node.expr
    return int(formula) if formula.is_Integer else formula


def is_symbol(formula: Any) -> bool:
    return getattr(formula, "is_Symbol", False) is True


class Symbols(dict[Any, PrimExpr]):
    """Maps PyTorch's symbols, and formulas of them, to scalar expressions."""

    def translate(self, size: Any) -> PrimExpr | None:
        """A size, or the formula of one, as an expression.

        None if it has an unbound symbol or is not integer arithmetic.
        """
        if isinstance(formula := formula_of(size), int) or formula.is_Integer:
            return IntImm("int64", int(formula))
        if formula in self:
            return self[formula]
        kind, parts = type(formula).__name__, list(map(self.translate, formula.args))
        known = [part for part in parts if part is not None]
        if len(known) < len(parts):
            return None
        if kind == "Pow" and isinstance(power := known[1], IntImm) and power.value > 0:
            return reduce(operator.mul, known[:1] * power.value)
        return reduce(_FUNCTIONS[kind], known) if kind in _FUNCTIONS else None

    def learn(self, size: Any, value: PrimExpr) -> None:
        """Binds a size, or the formula of one, to a value.

        If it is linear in one unbound symbol, also solves for that.
        """
        if self.translate(formula := formula_of(size)) is not None:
            return
        self[formula] = value
        if len(unknown := formula.free_symbols - self.keys()) == 1:
            (symbol,) = unknown
            offset, term = formula.as_independent(symbol, as_Add=True)
            slope = term.coeff(symbol)
            is_line = slope.is_Integer and slope and term == slope * symbol
            if is_line and (start := self.translate(offset)) is not None:
                self[symbol] = (value - start) // int(slope)
