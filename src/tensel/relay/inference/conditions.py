"""What one expression needs of types that may not be known yet, and its errors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tensel.error import DiagnosticError, ModelError
from tensel.ir.expr import Op
from tensel.ir.node import Node
from tensel.ir.type import FuncType, TupleType, Type
from tensel.relay import ty
from tensel.relay.expr import Call, Expr
from tensel.relay.inference.relations import Reporter
from tensel.relay.inference.solver import Solver
from tensel.relay.op.typing import implied_types, result_type
from tensel.relay.printer import excerpt


class Site(NamedTuple):
    """An expression in a global function."""

    solver: Solver
    function: str
    expr: Expr

    def error(self, message: str) -> DiagnosticError:
        place = f" at {self.expr.span.describe()}" if self.expr.span else ""
        return DiagnosticError(
            f"type error in @{self.function}{place}: {message}\n{excerpt(self.expr)}"
        )

    def show(self, t: Type) -> str:
        return str(self.solver.resolve(t)[0])

    def attempt(self, step: Callable[[], Any], context: Callable[[], str] = str) -> Any:
        """Runs `step`, and blames this expression for its error."""
        try:
            return step()
        except DiagnosticError:
            raise
        except ModelError as error:
            raise self.error(": ".join(filter(None, (context(), str(error))))) from None

    def expect(self, actual: Type, expected: Type, what: str) -> None:
        def context() -> str:
            wanted, found = self.show(expected), self.show(actual)
            alike = " (different variables have the same name)" * (wanted == found)
            return f"{what} has type {found}, but {wanted} is expected{alike}"

        def later(a: Any, b: Any) -> None:
            self.solver.require(lambda: self.attempt(lambda: self.solver.unify_dims(a, b), context))

        self.attempt(lambda: self.solver.unify(actual, expected, later), context)

    def _when_known(self, compute: Callable[[], Type | Sequence[Node]]) -> Type:
        """The type that `compute` returns, once it no longer returns holes to wait for."""
        if isinstance(now := compute(), Type):
            return now
        result = ty.IncompleteType()

        def condition() -> Sequence[Node]:
            if not isinstance(found := compute(), Type):
                return found
            self.expect(found, result, "the result")
            return ()

        self.solver.require(condition)
        return result

    def operator(self, call: Call, op: Op, args: Sequence[Type]) -> Type:
        def compute() -> Type | Sequence[Node]:
            known, holes = self.solver.resolve(TupleType(args))
            if holes and not self.solver.resolve(args[0])[1]:
                implied = self.attempt(lambda: implied_types(op, call.attrs, known.fields[0]))
                for place, (arg, wanted) in enumerate(
                    zip(args[1:], implied or (), strict=False), 2
                ):
                    self.expect(arg, wanted, f"argument {place}")
                known, holes = self.solver.resolve(known)
            if holes:
                return holes[:1]
            result: Type = self.attempt(
                lambda: result_type(op, call.attrs, known.fields),
                lambda: f"{op.name} cannot take {' and '.join(map(str, known.fields))}",
            )
            return result

        return self._when_known(compute)

    def projection(self, whole: Type, index: int) -> Type:
        def compute() -> Type | Sequence[Node]:
            found = self.solver.find(whole)
            if isinstance(found, ty.IncompleteType):
                return [found]
            if not isinstance(found, TupleType):
                raise self.error(f"the value has type {self.show(found)}, but a tuple is expected")
            if not 0 <= index < len(found.fields):
                raise self.error(f"a tuple of type {self.show(found)} has no field {index}")
            return found.fields[index]

        return self._when_known(compute)

    def constrain(self, signature: FuncType) -> None:
        for constraint in signature.type_constraints:
            if isinstance(constraint, ty.TypeRelation) and constraint.func is not None:
                self._relate(constraint)

    def _relate(self, relation: ty.TypeRelation) -> None:
        reporter = Reporter(lambda a, b: self.expect(a, b, f"a part of {self.show(relation)}"))

        def condition() -> Sequence[Node]:
            known = self.solver.resolve(relation)[0]
            if self.attempt(
                lambda: known.func(known.args, known.num_inputs, known.attrs, reporter)
            ):
                return ()
            if not (holes := self.solver.resolve(relation)[1]):
                raise self.error(f"{self.show(relation)} does not hold")
            return holes

        self.solver.require(condition)
