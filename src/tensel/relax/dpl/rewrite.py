"""`rewrite_call` and `rewrite_bindings`: replace matches in a function until none is left."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tensel import tir
from tensel.error import ArgumentError
from tensel.ir.module import IRModule
from tensel.ir.structural import structural_equal
from tensel.ir.traversal import find_all, post_order
from tensel.relax.analysis.effects import remove_all_unused
from tensel.relax.analysis.variables import used_vars
from tensel.relax.dpl.block_matching import Assignment, BlockMatcher
from tensel.relax.dpl.context import PatternContext
from tensel.relax.dpl.edges import Edges
from tensel.relax.dpl.match import Match
from tensel.relax.dpl.pattern import DFPattern
from tensel.relax.dpl.rules import PatternRewriter, Rule
from tensel.relax.expr import Binding, DataflowBlock, Expr, Function, MatchCast, Var, VarBinding
from tensel.relax.expr_functor import PyExprMutator
from tensel.relax.rewriting.canonicalize_bindings import canonicalize
from tensel.relax.rewriting.eliminate_common_subexpr import CommonSubexprEliminator

# A rule whose replacement matches its own pattern again would never end.
_MAX_ROUNDS = 1000

# One round over a function of a module. It returns the function itself if nothing matched.
Round = Callable[[Function, IRModule], Function]
# From a match of a block, and the values of its variables, to new values for some of them.
ReplaceBindings = Callable[[Assignment, Match, Mapping[Var, Expr]], Mapping[Var, Expr] | None]


def rewrite_call(
    pattern: DFPattern, rewriter: Callable[[Expr, Mapping[DFPattern, Expr]], Expr], func: Function
) -> Function:
    """Replaces each value that matches by `rewriter(value, matches)`.

    If that returns the value itself, the next way to match is tried. Afterwards aliases, common
    subexpressions and dead bindings are gone.
    """
    return until_unchanged([replacing_values(pattern, rewriter)], func, IRModule())


def rewrite_bindings(
    ctx: PatternContext,
    rewriter: Callable[[Mapping[DFPattern, Var], Mapping[Var, Expr]], Mapping[Var, Expr]],
    func: Function,
) -> Function:
    """Replaces several bindings of a dataflow block at once.

    `rewriter(matches, values)` gets the variable of each pattern and the value of each variable,
    and returns new values for some variables. Bindings move up where a new value needs them.
    """
    step = replacing_bindings(ctx._edges, lambda assigned, _, values: rewriter(assigned, values))
    return until_unchanged([step], func, IRModule())


def until_unchanged(rounds: Sequence[Round], function: Function, module: IRModule) -> Function:
    """Runs the rounds in turn, again and again, until they reach a fixed point."""
    if not isinstance(function, Function):
        raise ArgumentError(f"expected a graph function, not {type(function).__name__}")
    for _ in range(_MAX_ROUNDS):
        before = function
        for each in rounds:
            if (rewritten := each(function, module)) is not function:
                function = _clean_up(rewritten, module)
        if function is before or structural_equal(function, before):
            return function
    raise ArgumentError(
        f"the rewrite still changes the function after {_MAX_ROUNDS} rounds: "
        "its replacement probably matches its own pattern"
    )


def _clean_up(function: Function, module: IRModule) -> Function:
    """Removes aliases, common subexpressions and dead code, which would hide further matches."""
    cleaned: Any = canonicalize(function, module)
    cleaned = canonicalize(CommonSubexprEliminator(module).visit_expr(cleaned), module)
    result: Function = canonicalize(remove_all_unused(cleaned), module)
    return result


def replacing_values(pattern: DFPattern, replace: Callable[[Expr, Match], Expr]) -> Round:
    """A round that visits each binding once."""

    def run(function: Function, module: IRModule) -> Function:
        has_changed = False

        def checked(rewriter: object, value: Expr, match: Match) -> Expr:
            nonlocal has_changed
            if not isinstance(replacement := replace(value, match), Expr):
                raise ArgumentError(f"a rewriter must return an expression, not {replacement!r}")
            has_changed |= replacement is not value
            return replacement

        rewriter = PatternRewriter(module)
        rewriter.rules = [Rule(pattern, checked)]
        rewritten: Any = rewriter.visit_expr(function)
        return rewritten if has_changed else function

    return run


def replacing_bindings(edges: Edges, replace: ReplaceBindings) -> Round:
    """A round that replaces one match in each dataflow block."""

    def run(function: Function, module: IRModule) -> Function:
        rewriter = _BlockRewriter(module, edges, replace)
        rewritten: Any = rewriter.visit_expr(function)
        return rewritten if rewriter.has_changed else function

    return run


class _BlockRewriter(PyExprMutator):
    def __init__(self, module: IRModule, edges: Edges, replace: ReplaceBindings) -> None:
        super().__init__(module)
        self._edges, self._replace = edges, replace
        self._replaced: set[Var] = set()
        self.has_changed = False

    def visit_dataflow_block_(self, block: DataflowBlock) -> Any:
        values = {each.var: each.value for each in block.bindings}
        for assigned, match in BlockMatcher(block, self._edges).matches():
            proposed = (self._replace(assigned, match, values) or {}).items()
            new = {var: x for var, x in proposed if x is not var and x is not values.get(var)}
            for var in new.keys() - values.keys():
                name = repr(var.name_hint) if isinstance(var, Var) else f"a {type(var).__name__}"
                raise ArgumentError(
                    f"a rewriter must return new values for variables of the block, not for {name}"
                )
            if new and (bindings := _with_new_values(block.bindings, new)) is not None:
                self.has_changed = True
                self._replaced.update(new)
                return super().visit_dataflow_block_(DataflowBlock(bindings))
        return super().visit_dataflow_block_(block)

    def rebind(self, binding: Binding, value: Expr) -> None:
        """A replaced variable takes the struct info of its new value, which may differ."""
        if binding.var in self._replaced:
            var = self._define(binding.var, self.with_struct_info(binding.var, value.struct_info))
            self.builder_.emit_normalized(VarBinding(var, value))
        else:
            super().rebind(binding, value)


def _with_new_values(old: Sequence[Binding], new: Mapping[Var, Expr]) -> list[Binding] | None:
    """The bindings with some values replaced, each after all that it needs.

    None if there is no such order, because a new value depends on a variable that it replaces.
    """
    bindings = [VarBinding(b.var, new[b.var]) if b.var in new else b for b in old]
    # For a symbol, the first `match_cast` that mentions it, which may be what defines it.
    definers: dict[object, Binding] = {binding.var: binding for binding in bindings}
    needs: dict[Binding, list[Binding]] = {}
    for binding in bindings:
        symbols = find_all(binding, tir.Var)
        mentioned = *used_vars(binding.value), *symbols
        needs[binding] = [definers[x] for x in mentioned if x in definers]
        for symbol in symbols if isinstance(binding, MatchCast) else ():
            definers.setdefault(symbol, binding)
    order = post_order(bindings, needs.__getitem__)
    places = {binding: place for place, binding in enumerate(order)}
    is_acyclic = all(places[needed] < places[each] for each in order for needed in needs[each])
    return order if is_acyclic else None
