"""Patterns over graph expressions. Each class says in `_extend` how it matches.

Matching is a backtracking search: a pattern yields every way in which it matches, so alternatives
and the two orders of a commutative operator are all tried. A pattern that occurs twice must match
the same expression both times.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import permutations
from typing import Any, Self

from tensel import tir
from tensel.arith import Analyzer
from tensel.error import ArgumentError
from tensel.ir.expr import GlobalVar, Op, StructInfo
from tensel.ir.structural import structural_equal
from tensel.ir.traversal import substitute
from tensel.relax import expr as nodes
from tensel.relax.dpl.edges import OPEN_CONTEXTS, PatternSeq, Use, current_edges
from tensel.relax.dpl.match import Bindings, Graph, Match
from tensel.relax.expr import Expr
from tensel.relax.lattice import is_base_of, matched_symbols
from tensel.relax.op.definition import OPERATORS, Definition
from tensel.relax.struct_info import ShapeExpr, TensorStructInfo, as_dims, dims_of

_COMMUTATIVE = ("relax.add", "relax.multiply")


class DFPattern:
    """The base of all patterns. `|`, `&` and `~` combine them, and calling one matches a call."""

    def _extend(self, expr: Expr, graph: Graph, match: Match) -> Iterator[tuple[Expr, Match]]:
        """Each way to match `expr`: what this pattern then stands for, and the matches of parts."""
        raise NotImplementedError

    def _may_match_call_of(self, op: Op) -> bool:
        """False only if no call of this operator can match. It lets a pass skip most bindings."""
        return True

    def _search(self, expr: Expr, graph: Graph, match: Match) -> Iterator[Match]:
        """Each extension of `match` in which this pattern matches `expr`."""
        if self in match.operands:
            if _is_same_value(graph.source_of(match.operands[self]), graph.source_of(expr)):
                yield match
            return
        for value, found in self._extend(expr, graph, match):
            yield found.extended(self, expr, value)

    def match(self, expr: Expr, var2val: Mapping[nodes.Var, Expr] | None = None) -> bool:
        """Whether `expr` matches. With `var2val`, variables stand for their values."""
        return self.extract_matched_expr(expr, var2val) is not None

    def extract_matched_expr(
        self, expr: Expr, var2val: Mapping[nodes.Var, Expr] | None = None
    ) -> Mapping[DFPattern, Any] | None:
        """What each part of this pattern matches, or None if `expr` does not match."""
        return next(all_matches(self, expr, Bindings(var2val)), None)

    def __call__(
        self, *args: DFPattern, varg_default_wildcard: bool = False, add_constraint: bool = True
    ) -> CallPattern:
        return CallPattern(self, args, varg_default_wildcard, add_constraint)

    def __or__(self, other: DFPattern) -> OrPattern:
        return OrPattern(self, other)

    def __and__(self, other: DFPattern) -> AndPattern:
        return AndPattern(self, other)

    def __invert__(self) -> NotPattern:
        return NotPattern(self)

    def __add__(self, other: DFPattern) -> CallPattern:
        return ExprPattern(Op.get("relax.add"))(self, other)

    def __sub__(self, other: DFPattern) -> CallPattern:
        return ExprPattern(Op.get("relax.subtract"))(self, other)

    def __mul__(self, other: DFPattern) -> CallPattern:
        return ExprPattern(Op.get("relax.multiply"))(self, other)

    def __truediv__(self, other: DFPattern) -> CallPattern:
        return ExprPattern(Op.get("relax.divide"))(self, other)

    def optional(self, option_constructor: Callable[[DFPattern], DFPattern]) -> OrPattern:
        """This pattern, alone or inside the one that the function makes of it."""
        return self | option_constructor(self)

    def has_attr(self, attrs: Mapping[str, Any]) -> AttrPattern:
        """The call or the function must have these attributes, and may have others."""
        return AttrPattern(self, attrs)

    def has_dtype(self, dtype: str) -> DataTypePattern:
        return DataTypePattern(self, dtype)

    def has_shape(self, shape: Iterable[Any]) -> ShapePattern:
        return ShapePattern(self, shape)

    def has_struct_info(self, struct_info: StructInfo) -> StructInfoPattern:
        """The value must be of this struct info. A symbol in it matches any one dimension."""
        return StructInfoPattern(self, struct_info)

    def satisfies(self, predicate: Callable[[Any], object]) -> DFPattern:
        """`predicate` must hold for what this pattern matches. TVM lacks this method."""
        return _PredicatePattern(self, lambda value, operand, graph: predicate(value))

    def used_at_most(self, count: int) -> DFPattern:
        """The matched variable must have no more uses than this. TVM lacks this method."""
        return _PredicatePattern(self, lambda _, operand, graph: graph.use_count(operand) <= count)

    def used_by(self, other: DFPattern | PatternSeq, index: int = -1) -> PatternSeq:
        """In the open context: this is an operand of `other`, at `index` if given. Also `^`."""
        return PatternSeq([self]).used_by(other, index)

    def only_used_by(self, other: DFPattern | PatternSeq, index: int = -1) -> PatternSeq:
        """As `used_by`, and no other binding uses this. Also `>>`."""
        return PatternSeq([self]).only_used_by(other, index)

    __xor__, __rshift__ = used_by, only_used_by

    def fork_to(self, *args: DFPattern | PatternSeq) -> None:
        """In the open context: this is an operand of each of `args`."""
        for user in args:
            self.used_by(user)

    def same_shape_as(self, *args: DFPattern) -> None:
        """In the open context: this and `args` are tensors that provably have one shape."""
        current_edges().same_shapes.append((self, *args))

    def dup(self) -> Self:
        """An equal pattern that may match another expression."""
        return copy.copy(self)


def all_matches(pattern: DFPattern, expr: Expr, graph: Graph) -> Iterator[Match]:
    """Every way in which `expr` matches, with earlier alternatives first."""
    return filter(has_valid_struct_info, pattern._search(expr, graph, Match()))


def _is_same_value(left: Expr, right: Expr) -> bool:
    """Two equal calls are two values, as one may be random or impure. Equal literals are one."""
    is_literal = not isinstance(left, nodes.Call | nodes.Var | nodes.If | nodes.Function | Op)
    return left is right or (is_literal and structural_equal(left, right))


def _search_all(
    patterns: Sequence[DFPattern], exprs: Sequence[Expr], graph: Graph, match: Match
) -> Iterator[Match]:
    """Matches each pattern to the expression in its position."""
    if not patterns:
        yield match
        return
    for found in patterns[0]._search(exprs[0], graph, match):
        yield from _search_all(patterns[1:], exprs[1:], graph, found)


def _checked(patterns: Iterable[Any]) -> list[DFPattern]:
    for each in (listed := list(patterns)):
        if not isinstance(each, DFPattern):
            raise ArgumentError(f"expected a pattern, such as wildcard(), not {each!r}")
    return listed


def are_equal_dims(left: Sequence[Any] | None, right: Sequence[Any] | None) -> bool:
    """Whether two shapes are known, and provably equal."""
    if left is None or right is None or len(left) != len(right):
        return False
    return all(map(Analyzer().can_prove_equal, as_dims(left), as_dims(right)))


# Leaves


class WildcardPattern(DFPattern):
    """Any expression."""

    def _extend(self, expr: Expr, graph: Graph, match: Match) -> Iterator[tuple[Expr, Match]]:
        yield expr, match


class VarPattern(DFPattern):
    """A variable of this name, or with "" of any."""

    _kind: type[nodes.Var] = nodes.Var

    def __init__(self, name_hint: str = "") -> None:
        self.name = name_hint

    def _extend(self, expr: Expr, graph: Graph, match: Match) -> Iterator[tuple[Expr, Match]]:
        if isinstance(expr, self._kind) and self.name in ("", expr.name_hint):
            yield expr, match


class DataflowVarPattern(VarPattern):
    _kind = nodes.DataflowVar


class _LeafPattern(DFPattern):
    """A pattern without parts, which tests the value behind any variable."""

    def _accepts(self, value: Expr) -> bool:
        raise NotImplementedError

    def _extend(self, expr: Expr, graph: Graph, match: Match) -> Iterator[tuple[Expr, Match]]:
        if self._accepts(value := graph.source_of(expr)):
            yield value, match


class GlobalVarPattern(_LeafPattern):
    """A function of the module whose name contains `pattern`."""

    def __init__(self, pattern: str = "") -> None:
        self.pattern = pattern

    def _accepts(self, value: Expr) -> bool:
        return isinstance(value, GlobalVar) and self.pattern in value.name_hint


class ExternFuncPattern(_LeafPattern):
    """A registered function of this name, or with "" of any."""

    def __init__(self, global_symbol: str = "") -> None:
        self.global_symbol = global_symbol

    def _accepts(self, value: Expr) -> bool:
        if not isinstance(value, nodes.ExternFunc):
            return False
        return self.global_symbol in ("", value.global_symbol)


class ConstantPattern(_LeafPattern):
    def _accepts(self, value: Expr) -> bool:
        return isinstance(value, nodes.Constant)


class ExprPattern(DFPattern):
    """An expression that is structurally equal to `expr`, such as an operator."""

    def __init__(self, expr: Expr) -> None:
        self.expr = expr

    def _extend(self, expr: Expr, graph: Graph, match: Match) -> Iterator[tuple[Expr, Match]]:
        value = expr if expr is self.expr else graph.source_of(expr)
        if value is self.expr or (not isinstance(value, Op) and structural_equal(value, self.expr)):
            yield value, match


class OperatorClassPattern(_LeafPattern):
    """Any operator whose definition derives from one of these classes, such as `Elementwise`."""

    def __init__(self, kinds: tuple[type[Definition], ...]) -> None:
        self.kinds = kinds

    def _accepts(self, value: Expr) -> bool:
        return isinstance(value, Op) and issubclass(OPERATORS.get(value.name, object), self.kinds)


class PrimArrPattern(_LeafPattern):
    """A shape expression with these dimensions."""

    def __init__(self, shape: Iterable[Any]) -> None:
        self.fields = as_dims(shape)

    def __getitem__(self, index: int) -> tir.PrimExpr:
        return self.fields[index]

    def _accepts(self, value: Expr) -> bool:
        return isinstance(value, ShapeExpr) and are_equal_dims(self.fields, value.values)


# Nodes with parts


class CallPattern(DFPattern):
    """A call whose callee and arguments match. Those of `add` and `multiply` may be swapped.

    With `varg_default_wildcard`, the call may have further arguments. With `add_constraint`, an
    open `PatternContext` learns that the call uses each argument.
    """

    def __init__(
        self,
        op: DFPattern,
        args: Iterable[DFPattern],
        varg_default_wildcard: bool = False,
        add_constraint: bool = True,
    ) -> None:
        self.op, *self.args = _checked([op, *args])
        self.varg_default_wildcard = varg_default_wildcard
        if add_constraint and OPEN_CONTEXTS.get():
            # A constant or a shape is no variable, so it is no node of the block's graph.
            variables = (arg for arg in self.args if not isinstance(arg, _LeafPattern))
            current_edges().uses += (Use(arg, self) for arg in variables)

    def _may_match_call_of(self, op: Op) -> bool:
        return self.op.match(op)

    def _extend(self, expr: Expr, graph: Graph, match: Match) -> Iterator[tuple[Expr, Match]]:
        if not isinstance(call := graph.source_of(expr), nodes.Call):
            return
        extra_args = len(call.args) - len(self.args)
        if extra_args < 0 or (extra_args and not self.varg_default_wildcard):
            return
        is_commutative = isinstance(call.op, Op) and call.op.name in _COMMUTATIVE
        for with_callee in self.op._search(call.op, graph, match):
            for args in permutations(call.args) if is_commutative else [call.args]:
                yield from ((call, m) for m in _search_all(self.args, args, graph, with_callee))


class FunctionPattern(DFPattern):
    """A function whose parameters and result match. With None, it may have any parameters."""

    def __init__(self, params: Iterable[DFPattern] | None, body: DFPattern) -> None:
        self.params, self.body = None if params is None else _checked(params), body

    def _extend(self, expr: Expr, graph: Graph, match: Match) -> Iterator[tuple[Expr, Match]]:
        if not isinstance(function := graph.source_of(expr), nodes.Function):
            return
        params = () if self.params is None else function.params
        if len(params) == len(self.params or ()):
            inside = Bindings({each.var: each.value for each in function.body.bindings})
            patterns, exprs = [*(self.params or ()), self.body], [*params, function.body.body]
            yield from ((function, m) for m in _search_all(patterns, exprs, inside, match))


class TuplePattern(DFPattern):
    """A tuple whose fields match, in order. Indexing it gives a pattern for taking an item."""

    def __init__(self, fields: Iterable[DFPattern]) -> None:
        self.fields = _checked(fields)

    def __getitem__(self, index: int | None) -> TupleGetItemPattern:
        return TupleGetItemPattern(self, None if index is None else range(len(self))[index])

    def __len__(self) -> int:
        return len(self.fields)

    def _orders(self, fields: Sequence[Expr]) -> Iterable[Sequence[Expr]]:
        return [fields]

    def _extend(self, expr: Expr, graph: Graph, match: Match) -> Iterator[tuple[Expr, Match]]:
        value = graph.source_of(expr)
        if isinstance(value, nodes.Tuple) and len(value.fields) == len(self.fields):
            for fields in self._orders(value.fields):
                yield from ((value, m) for m in _search_all(self.fields, fields, graph, match))


class UnorderedTuplePattern(TuplePattern):
    """A tuple whose fields match in some order."""

    def _orders(self, fields: Sequence[Expr]) -> Iterable[Sequence[Expr]]:
        return permutations(fields)


class TupleGetItemPattern(DFPattern):
    """An item of a tuple that matches: the one at `index`, or with None any."""

    def __init__(self, tuple: DFPattern, index: int | None = None) -> None:
        self.tuple, self.index = tuple, index

    def _may_match_call_of(self, op: Op) -> bool:
        return False

    def _extend(self, expr: Expr, graph: Graph, match: Match) -> Iterator[tuple[Expr, Match]]:
        item = graph.source_of(expr)
        if isinstance(item, nodes.TupleGetItem) and self.index in (None, -1, item.index):
            yield from ((item, m) for m in self.tuple._search(item.tuple_value, graph, match))


# Logic


class OrPattern(DFPattern):
    def __init__(self, left: DFPattern, right: DFPattern) -> None:
        self.left, self.right = _checked([left, right])

    def _may_match_call_of(self, op: Op) -> bool:
        return self.left._may_match_call_of(op) or self.right._may_match_call_of(op)

    def _extend(self, expr: Expr, graph: Graph, match: Match) -> Iterator[tuple[Expr, Match]]:
        for side in self.left, self.right:
            yield from ((found[side], found) for found in side._search(expr, graph, match))


class AndPattern(DFPattern):
    def __init__(self, left: DFPattern, right: DFPattern) -> None:
        self.left, self.right = _checked([left, right])

    def _extend(self, expr: Expr, graph: Graph, match: Match) -> Iterator[tuple[Expr, Match]]:
        for found in _search_all([self.left, self.right], [expr, expr], graph, match):
            yield found[self.left], found


class NotPattern(DFPattern):
    def __init__(self, to_reject: DFPattern) -> None:
        self.reject = to_reject

    def _extend(self, expr: Expr, graph: Graph, match: Match) -> Iterator[tuple[Expr, Match]]:
        if not any(map(has_valid_struct_info, self.reject._search(expr, graph, match))):
            yield expr, match


# Conditions on what another pattern matches


class _ConditionPattern(DFPattern):
    """Matches where `pattern` does, if `_holds` is true too."""

    def __init__(self, pattern: DFPattern) -> None:
        self.pattern = pattern

    def _holds(self, expr: Expr, graph: Graph, match: Match) -> bool:
        raise NotImplementedError

    def _may_match_call_of(self, op: Op) -> bool:
        return self.pattern._may_match_call_of(op)

    def _extend(self, expr: Expr, graph: Graph, match: Match) -> Iterator[tuple[Expr, Match]]:
        for found in self.pattern._search(expr, graph, match):
            if self._holds(expr, graph, found):
                yield found[self.pattern], found

    def dup(self) -> Self:
        duplicate = copy.copy(self)
        duplicate.pattern = self.pattern.dup()
        return duplicate


class AttrPattern(_ConditionPattern):
    def __init__(self, pattern: DFPattern, attrs: Mapping[str, Any]) -> None:
        super().__init__(pattern)
        self.attrs = dict(attrs)

    def _holds(self, expr: Expr, graph: Graph, match: Match) -> bool:
        own = dict(getattr(graph.source_of(expr), "attrs", None) or {})
        return all(
            name in own and _is_same_attribute(own[name], wanted)
            for name, wanted in self.attrs.items()
        )


def _is_same_attribute(own: Any, wanted: Any) -> bool:
    """A list equals a tuple, and a constant of the loop IR equals its number."""
    if isinstance(own, list | tuple) and isinstance(wanted, list | tuple):
        return len(own) == len(wanted) and all(map(_is_same_attribute, own, wanted))
    own, wanted = (
        x.value if isinstance(x, tir.IntImm | tir.FloatImm) else x for x in (own, wanted)
    )
    return bool(own == wanted) if isinstance(own, int | float) else structural_equal(own, wanted)


class DataTypePattern(_ConditionPattern):
    def __init__(self, pattern: DFPattern, dtype: str) -> None:
        super().__init__(pattern)
        self.dtype = dtype

    def _holds(self, expr: Expr, graph: Graph, match: Match) -> bool:
        return isinstance(info := expr.struct_info_, TensorStructInfo) and info.dtype == self.dtype


class ShapePattern(_ConditionPattern):
    def __init__(self, pattern: DFPattern, shape: Iterable[Any]) -> None:
        super().__init__(pattern)
        self.shape = as_dims(shape)

    def _holds(self, expr: Expr, graph: Graph, match: Match) -> bool:
        info = expr.struct_info_
        return isinstance(info, TensorStructInfo) and are_equal_dims(dims_of(info), self.shape)


class StructInfoPattern(_ConditionPattern):
    """A value of some struct info. `has_valid_struct_info` tests it after the whole match."""

    def __init__(self, pattern: DFPattern, struct_info: StructInfo) -> None:
        super().__init__(pattern)
        self.struct_info = struct_info

    def _holds(self, expr: Expr, graph: Graph, match: Match) -> bool:
        return expr.struct_info_ is not None


def has_valid_struct_info(match: Match) -> bool:
    """Sets `match.symbols`, and tests each `StructInfoPattern` of the match with those values."""
    pairs = [
        (pattern.struct_info, operand.struct_info)
        for pattern, operand in match.operands.items()
        if isinstance(pattern, StructInfoPattern)
    ]
    match.symbols = matched_symbols(pairs)
    return all(is_base_of(substitute(wanted, match.symbols), actual) for wanted, actual in pairs)


class _PredicatePattern(_ConditionPattern):
    """`test` gets what `pattern` matched, the operand that it was tried on, and the graph."""

    def __init__(self, pattern: DFPattern, test: Callable[[Any, Expr, Graph], object]) -> None:
        super().__init__(pattern)
        self._test = test

    def _holds(self, expr: Expr, graph: Graph, match: Match) -> bool:
        return bool(self._test(match[self.pattern], expr, graph))
