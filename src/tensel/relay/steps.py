"""Writes a chain of `Let`s from first to last, for passes that must fix the order of effects."""

from __future__ import annotations

from tensel.relay.expr import Expr, Let, Var


class Steps:
    """Expressions that are evaluated in the order of their addition."""

    def __init__(self) -> None:
        self._bindings: list[tuple[Var, Expr]] = []

    def add(self, value: Expr, name: str | Var = "_") -> Var:
        """Binds `value` to a variable, which is new if only its name is given."""
        self._bindings.append((Var(name) if isinstance(name, str) else name, value))
        return self._bindings[-1][0]

    def then(self, result: Expr) -> Expr:
        for var, value in reversed(self._bindings):
            result = Let(var, value, result)
        return result
