"""Typing rules that may have to wait for holes to be filled, and the reporting of type errors."""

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
from tensel.relay.text.printer import excerpt


class TypingSite(NamedTuple):
    """An expression in a global function, at which types are checked and errors reported."""

    solver: Solver
    function: str
    expr: Expr

    def error(self, message: str) -> DiagnosticError:
        place = f" at {self.expr.span.describe()}" if self.expr.span else ""
        return DiagnosticError(
            f"type error in @{self.function}{place}: {message}\n{excerpt(self.expr)}"
        )

    def show(self, t: Type) -> str:
        """The text of a type, with all that is known of its holes filled in."""
        return str(self.solver.resolve(t)[0])

    def attempt(self, check: Callable[[], Any], context: Callable[[], str] = str) -> Any:
        """Runs `check`, and reports its error at this expression, after the text `context()`."""
        try:
            return check()
        except DiagnosticError:
            raise
        except ModelError as error:
            raise self.error(": ".join(filter(None, (context(), str(error))))) from None

    def expect(self, actual: Type, expected: Type, what: str) -> None:
        """Unifies two types. `what` names the value in the error, as in "the condition"."""

        def context() -> str:
            wanted, found = self.show(expected), self.show(actual)
            alike = " (different variables have the same name)" * (wanted == found)
            return f"{what} has type {found}, but {wanted} is expected{alike}"

        def defer_dims(a: Any, b: Any) -> None:
            self.solver.require(lambda: self.attempt(lambda: self.solver.unify_dims(a, b), context))

        self.attempt(lambda: self.solver.unify(actual, expected, defer_dims), context)

    def _when_known(self, compute: Callable[[], Type | Sequence[Node]]) -> Type:
        """The type that `compute` returns, or a hole for it if `compute` has to wait.

        To wait, `compute` returns holes. It runs again whenever one of them is filled.
        """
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
        """The result type of an operator call, once the argument types have no holes.

        For some operators, the first argument's type and the attributes fill the holes of the rest.
        """

        def compute() -> Type | Sequence[Node]:
            known, holes = self.solver.resolve(TupleType(args))
            if holes and not self.solver.resolve(args[0])[1]:
                implied = self.attempt(lambda: implied_types(op, call.attrs, known.fields[0]))
                pairs = zip(args[1:], implied or (), strict=False)
                for position, (arg, wanted) in enumerate(pairs, 2):
                    self.expect(arg, wanted, f"argument {position}")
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
        """The type of field `index` of a tuple whose type is `whole`."""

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
        """Requires each type relation among the constraints of `signature` to hold."""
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
