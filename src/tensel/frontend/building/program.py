"""The module under construction: its builder, its scopes, and the values it is specialised for.

Some integers decide a program's structure, yet only a call can tell them. The importer then emits a
guard that always fails and reports their values. The driver runs that partial module, and imports
the model again with the values among its `Decisions`. The new module's guard checks that later
calls have the same values.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from tensel import relax, tir
from tensel.ir import IRModule
from tensel.ir.scoped_tables import scoped
from tensel.ir.span import Span
from tensel.relax.op.program.host import Guard
from tensel.relax.op.shape_rules import as_template
from tensel.relax.rewriting.dataflow import ConvertToDataflow
from tensel.runtime.native.abi import ERROR_VALUES
from tensel.tir.expr import PrimExpr

# For each place in the model, the values that the module is specialised for.
Decisions = Mapping[Hashable, tuple[int, ...]]

# How many integers one guard can check. Its error holds the guard's number, then their values.
MOST_GUARDED = ERROR_VALUES - 1


class NeedsSpecialization(Exception):
    """The import cannot go on until a call has run up to here. The message names what is needed."""


class Program:
    """The state that all nodes of one import share."""

    def __init__(self, decisions: Decisions) -> None:
        self.builder = relax.BlockBuilder()
        self.decisions = dict(decisions)
        # The place of each guard, and how many values it compares.
        self.guards: list[tuple[Hashable, int]] = []
        # A cache of results that are certain to be computed before the next binding runs. Leaving a
        # scope drops the entries that were added in it.
        self.seen: dict[Hashable, Any] = {}
        self.functions: dict[relax.GlobalVar, relax.Function | tir.PrimFunc] = {}

    @contextmanager
    def scope(
        self, params: Iterable[relax.Var] = (), start: Iterable[relax.Binding] = ()
    ) -> Iterator[list[relax.Binding]]:
        """Opens a nested scope that begins with the bindings `start`.

        Yields a list, which receives the scope's bindings when the `with` block ends normally.
        """
        bindings: list[relax.Binding] = []
        with scoped(self.seen), self.builder._open_sequence(params) as blocks:
            for binding in start:
                self.builder.emit_normalized(binding)
            yield bindings
        bindings += blocks[0].bindings

    def finish(
        self,
        params: Sequence[relax.Var],
        bindings: Sequence[relax.Binding],
        result: relax.Expr,
        attrs: Mapping[str, Any],
    ) -> IRModule:
        """The module: a function "main" with this body, and the functions that it calls."""
        body = relax.SeqExpr([relax.BindingBlock(bindings)], result)
        function = relax.Function(params, body, attrs={"global_symbol": "main", **attrs})
        main = self.builder.normalize(function)
        assert isinstance(main, relax.Function)
        return ConvertToDataflow(min_size=1).transform(IRModule({"main": main, **self.functions}))

    def specialize(
        self,
        place: Hashable,
        values: Sequence[PrimExpr],
        guess: Sequence[int] | None,
        what: str,
        span: Span,
    ) -> tuple[int, ...]:
        """Emits a guard on `values`. Returns their numbers from an earlier call, or `guess`."""
        if guess is not None:
            self.decisions.setdefault(place, tuple(guess))
        taken = self.decisions.get(place)
        holds = tir.const(False, "bool")
        if taken is not None:
            holds = tir.all(*(value == number for value, number in zip(values, taken, strict=True)))
        guard = Guard(as_template(f"the code is specialised for other values of {what}"))
        self.builder.emit(guard.call(holds, len(self.guards), *values).replace(span=span))
        self.guards.append((place, len(values)))
        if taken is None:
            raise NeedsSpecialization(what)
        return taken
