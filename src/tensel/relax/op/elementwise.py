"""The base class of elementwise operators, and functions that define one in a single line."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar

from tensel import te
from tensel.relax.expr import Call, Expr
from tensel.relax.op.definition import Operator
from tensel.relax.op.shape_rules import ShapeRules, broadcast_indices
from tensel.relax.op.terms import Term
from tensel.relax.struct_info import Dims, TensorStructInfo
from tensel.tir.expr import PrimExpr


class Elementwise(Operator):
    """Broadcasts its operands. Subclasses give `element`, `evaluate` and `derivative`."""

    domain: ClassVar[str | None] = "any"

    def element(self, *values: Any, **_: Any) -> PrimExpr:
        """The scalar formula."""
        raise NotImplementedError

    def derivative(self, *args: Any, **_: Any) -> Any:
        """Like `gradient`, but each adjoint may still have the shape of the result."""
        return NotImplemented

    def gradient(self, g: Term, y: Term, *operands: Any) -> Any:
        found = self.derivative(g, y, *operands)
        shares = found if isinstance(found, tuple) else [found]
        return [
            share.collapsed(x.shape) if isinstance(share, Term) else share
            for share, x in zip(shares, operands, strict=False)
        ]

    def shaped_like(self, *args: Expr) -> int | None:
        """The first operand that is not a scalar, if all such operands have the same shape node."""
        infos = enumerate(arg.struct_info for arg in args)
        shapes = [(i, x.shape) for i, x in infos if isinstance(x, TensorStructInfo) and x.ndim]
        if not shapes or any(s is None or s is not shapes[0][1] for _, s in shapes[1:]):
            return None
        return shapes[0][0]

    def result_shape(self, rules: ShapeRules, *args: Any) -> Dims:
        return rules.broadcast(*(arg.shape for arg in args if isinstance(arg, te.Tensor)))

    def compute(self, shape: Dims, *args: Any) -> te.Tensor:
        def at(*index: PrimExpr) -> PrimExpr:
            return self.element(
                *(
                    x[broadcast_indices(index, x.shape, shape)] if isinstance(x, te.Tensor) else x
                    for x in args
                )
            )

        return te.compute(shape, at, self.op.name.rpartition(".")[2])


def stepwise(g: Term, y: Term, *operands: Term) -> tuple[None, ...]:
    """The gradient of a function that is constant between its jumps."""
    return (None,) * len(operands)


def _define(
    name: str,
    arity: int,
    formula: Callable[..., PrimExpr],
    meaning: Callable[..., Any],
    takes: str,
    gives: str | None,
    gradient: Callable[..., Any] | None,
) -> Elementwise:
    class Defined(Elementwise, name=name):
        operands = Operator.operands * arity
        domain = takes
        fixed_dtype = gives

        def element(self, *values: PrimExpr) -> PrimExpr:
            return formula(*values)

        def evaluate(self, *arrays: Any) -> Any:
            return meaning(*arrays)

        def derivative(self, *terms: Term) -> Any:
            return NotImplemented if gradient is None else gradient(*terms)

    return Defined()


def unary(
    name: str,
    formula: Callable[[PrimExpr], PrimExpr],
    meaning: Callable[..., Any],
    takes: str = "floats",
    gives: str | None = None,
    doc: str | None = None,
    gradient: Callable[..., Any] | None = None,
) -> Callable[[Expr], Call]:
    """Registers a unary operator, and returns the function that builds a call of it.

    `formula` defines one element, and `meaning` is the NumPy function. `takes` is a key of
    `DOMAINS`, and `gives` is the result's dtype if that is not the operand's. `doc` is for an
    operator whose name does not say it all. `gradient` is its `Elementwise.derivative`.
    """
    operator = _define(name, 1, formula, meaning, takes, gives, gradient)

    def build(x: Expr) -> Call:
        return operator.call(x)

    build.__name__ = name.rpartition(".")[2]
    build.__doc__ = doc or f"`{name}` of each element."
    return build


def binary(
    name: str,
    formula: Callable[[PrimExpr, PrimExpr], PrimExpr],
    meaning: Callable[..., Any],
    takes: str = "numbers",
    gives: str | None = None,
    doc: str | None = None,
    gradient: Callable[..., Any] | None = None,
) -> Callable[[Expr, Expr], Call]:
    """Like `unary`, for two operands that broadcast."""
    operator = _define(name, 2, formula, meaning, takes, gives, gradient)

    def build(x1: Expr, x2: Expr) -> Call:
        return operator.call(x1, x2)

    build.__name__ = name
    summary = doc or f"`{name}` of each pair of elements."
    build.__doc__ = f"{summary} The operands broadcast, and must have the same dtype."
    return build
