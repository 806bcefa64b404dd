"""`R.rewriter`: a rewrite given as two graph functions, `pattern` and `replacement`.

The pattern's parameters become wildcards with their struct info, and its bindings become patterns
for calls. A match gives values to the parameters and symbols, which the replacement then gets. A
pattern that returns a tuple matches one binding for each field, anywhere in a dataflow block.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tensel.error import ArgumentError, ModelError, UnsupportedError
from tensel.ir.expr import GlobalVar
from tensel.ir.module import IRModule
from tensel.ir.structural import structural_equal
from tensel.ir.traversal import substitute
from tensel.relax import expr as nodes
from tensel.relax.analysis.variables import all_global_vars, used_vars
from tensel.relax.block_builder import BlockBuilder
from tensel.relax.dpl import pattern as patterns
from tensel.relax.dpl.edges import Edges, Use
from tensel.relax.dpl.match import Match
from tensel.relax.dpl.pattern import DFPattern, WildcardPattern
from tensel.relax.dpl.rewrite import Round, replacing_bindings, replacing_values, until_unchanged
from tensel.relax.expr import Expr, Function, Var
from tensel.relax.lattice import paired_slots
from tensel.relax.struct_info import ShapeExpr

# Makes a rule's round of rewriting, given the builder of the module that it will rewrite.
_MakeRound = Callable[[BlockBuilder | None], Round]


class PatternMatchingRewriter:
    """Rewrites a function, or each function of a module. `a | b` applies both until neither can."""

    def __init__(self, rules: Sequence[_MakeRound]) -> None:
        self._rules = list(rules)

    @staticmethod
    def from_pattern(
        pattern: DFPattern, func: Callable[[Expr, Mapping[DFPattern, Expr]], Expr]
    ) -> PatternMatchingRewriter:
        """The arguments are those of `rewrite_call`."""
        return PatternMatchingRewriter([lambda builder: replacing_values(pattern, func)])

    @staticmethod
    def from_module(mod: IRModule) -> PatternMatchingRewriter:
        """From a module with `pattern`, `replacement`, and any functions that the latter calls."""
        return PatternMatchingRewriter([_ScriptRule(mod).round_for])

    def __or__(self, other: PatternMatchingRewriter) -> PatternMatchingRewriter:
        return PatternMatchingRewriter([*self._rules, *other._rules])

    def __call__(self, obj: Any) -> Any:
        if not isinstance(obj, IRModule):
            return until_unchanged([make(None) for make in self._rules], obj, IRModule())
        builder = BlockBuilder(obj)
        rounds = [make(builder) for make in self._rules]
        for name, function in obj.definitions:
            if isinstance(function, Function):
                builder.update_func(name, until_unchanged(rounds, function, builder.get()))
        return builder.get()


class _ScriptRule:
    """One module of `pattern` and `replacement`, with the first translated to a `DFPattern`."""

    def __init__(self, module: IRModule) -> None:
        for name in "pattern", "replacement":
            if name not in module or not isinstance(module[name], Function):
                raise ModelError(f"a rewriter needs a graph function named {name!r}")
            for binding in module[name].body.bindings:
                if isinstance(binding, nodes.MatchCast) or isinstance(binding.value, nodes.If):
                    raise UnsupportedError(f"a branch or a match_cast in a rewriter's {name}")
        self._module, self._pattern = module, module["pattern"]
        self._replacement = module["replacement"]
        signatures = [[p.struct_info for p in f.params] for f in (self._pattern, self._replacement)]
        if not structural_equal(signatures[0], signatures[1], map_free_vars=True):
            raise ModelError("a rewriter's pattern and replacement must have the same parameters")
        matched, needed = (set(used_vars(f.body)) for f in (self._pattern, self._replacement))
        self._params = list(zip(self._pattern.params, self._replacement.params, strict=True))
        for pattern_param, replacement_param in self._params:
            if replacement_param in needed and pattern_param not in matched:
                name = replacement_param.name_hint
                raise ModelError(f"a replacement uses {name!r}, which its pattern does not match")

        self._edges = Edges()
        self._patterns: dict[Var, DFPattern] = {
            param: WildcardPattern().has_struct_info(param.struct_info)
            for param in self._pattern.params
        }
        for binding in self._pattern.body.bindings:
            self._patterns[binding.var] = self._as_pattern(binding.value)
        self._result = self._as_pattern(self._pattern.body.body)

    def _as_pattern(self, expr: Expr) -> DFPattern:
        match expr:
            case Var():
                return self._patterns[expr]
            case nodes.Call(op=callee, args=args, attrs=attrs):
                operands = list(map(self._as_pattern, args))
                call: DFPattern = self._as_pattern(callee)(*operands, add_constraint=False)
                call = call.has_attr(dict(attrs or {}))
                if expr.sinfo_args:  # The operands do not determine the result of such a call.
                    call = call.has_struct_info(expr.struct_info)
                self._note_uses(expr, call)
                return call
            case nodes.Tuple(fields=fields):
                return patterns.TuplePattern(map(self._as_pattern, fields))
            case nodes.TupleGetItem(tuple_value=whole, index=index):
                item = patterns.TupleGetItemPattern(self._as_pattern(whole), index)
                self._note_uses(expr, item)
                return item
            case ShapeExpr() | nodes.PrimValue():  # Its struct info has its value, in symbols.
                return WildcardPattern().has_struct_info(expr.struct_info)
        return patterns.ExprPattern(expr)

    def _note_uses(self, value: Expr, user: DFPattern) -> None:
        self._edges.uses += (Use(self._patterns[var], user) for var in used_vars(value))

    def round_for(self, builder: BlockBuilder | None) -> Round:
        """A round of `rewrite_call`'s kind, or for a tuple of results, of `rewrite_bindings`'s."""
        outputs = self._result.fields if isinstance(self._result, patterns.TuplePattern) else None
        if outputs is None:
            return replacing_values(
                self._result, lambda _, match: self._instantiate(match, builder)
            )

        def replace(assigned: Mapping[DFPattern, Var], match: Match, _: object) -> dict[Var, Expr]:
            result: Any = self._instantiate(match, builder)
            fields = result.fields if isinstance(result, nodes.Tuple) else result
            return {assigned[output]: fields[index] for index, output in enumerate(outputs)}

        return replacing_bindings(self._edges, replace)

    def _instantiate(self, match: Match, builder: BlockBuilder | None) -> Expr:
        """The replacement's result as one nested expression, on the operands that matched."""
        values: dict[Any, Any] = {}
        for pattern_param, replacement_param in self._params:
            if (pattern := self._patterns[pattern_param]) in match:
                values[replacement_param] = match[pattern]
            for symbol, replacement_symbol in paired_slots(
                pattern_param.struct_info, replacement_param.struct_info
            ):
                if symbol in match.symbols:
                    values[replacement_symbol] = match.symbols[symbol]
        values |= {
            var: self._import_function(var, builder) for var in all_global_vars(self._replacement)
        }
        for binding in self._replacement.body.bindings:
            values[binding.var] = substitute(binding.value, values)
        result: Expr = substitute(self._replacement.body.body, values)
        return result

    def _import_function(self, var: GlobalVar, builder: BlockBuilder | None) -> GlobalVar:
        """Adds a function that the replacement calls to the module that is being rewritten."""
        if builder is None:
            raise ArgumentError(
                f"the replacement calls {var.name_hint!r}, so the rewriter needs a whole IRModule"
            )
        function = self._module[var].without_attr("global_symbol")
        callees = {each: self._import_function(each, builder) for each in all_global_vars(function)}
        return builder.add_func(substitute(function, callees), var.name_hint)
