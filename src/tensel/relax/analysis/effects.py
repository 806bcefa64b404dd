"""Purity, dead code elimination, and what can be computed at compile time."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from tensel.ir import summary
from tensel.ir.node import Node
from tensel.ir.traversal import map_children, walk
from tensel.relax.analysis.symbols import free_symbolic_vars
from tensel.relax.analysis.variables import free_vars, used_vars
from tensel.relax.expr import (
    Binding,
    BindingBlock,
    Call,
    Expr,
    Function,
    If,
    MatchCast,
    SeqExpr,
    Tuple,
    TupleGetItem,
    Var,
)
from tensel.relax.inference import is_pure
from tensel.relax.lattice import definable_symbols
from tensel.relax.normalizer import merge_blocks
from tensel.relax.op.definition import Operator, operator_of
from tensel.relax.op.program.calls import Require
from tensel.relax.op.program.external import CallPurePacked, CallPyFunc, InvokePureClosure
from tensel.relax.op.program.host import CallInPlace
from tensel.relax.op.program.in_place import InPlaceCall
from tensel.relax.op.program.objects import Apply

E = TypeVar("E", bound=Expr)


def _calls(expr: Expr) -> list[Call]:
    """The calls that evaluating `expr` may make. Those inside a local function are left out."""

    def runs(node: Node) -> bool:
        return isinstance(node, Call | Tuple | TupleGetItem | If | SeqExpr | BindingBlock | Binding)

    return [node for node in walk(expr, runs) if isinstance(node, Call)]


def contains_impure_call(expr: Expr, own_name: Expr | None = None) -> bool:
    """Whether an expression, or a function's body, makes an impure call.

    Calls of `own_name` are ignored, so that a recursive function can be found pure.
    """
    calls = _calls(expr.body if isinstance(expr, Function) else expr)
    return any(call.op != own_name and not is_pure(call) for call in calls)


def remove_all_unused(func: E) -> E:
    """An expression without the pure bindings that nothing uses. Run-time checks stay."""
    pruned: E = _prune(func, set(), _must_stay)
    return pruned


def remove_unused_computations(func: E) -> E:
    """`remove_all_unused` for a function in `writing_functions`: all calls of functions stay."""
    pruned: E = _prune(func, set(), lambda each: _must_stay(each) or _calls_a_function(each))
    return pruned


def _calls_a_function(binding: Binding) -> bool:
    kinds = CallPurePacked | CallPyFunc | InvokePureClosure | Apply | None
    return any(isinstance(operator_of(call), kinds) for call in _calls(binding.value))


def _must_stay(binding: Binding) -> bool:
    """Whether a binding is needed even if unused: it checks something, or has an effect."""
    return isinstance(binding, MatchCast) or any(map(_has_effect, _calls(binding.value)))


def _has_effect(call: Call) -> bool:
    operator = operator_of(call)
    if isinstance(operator, Operator) and operator.overwrites_last_operand:
        return True
    return isinstance(operator, Require | CallInPlace | InPlaceCall) or not is_pure(call)


def _prune(expr: Expr, live: set[Var], stays: Callable[[Binding], bool]) -> Any:
    """`expr` without its dead bindings. Adds the variables that the rest uses to `live`."""
    pruned: Expr
    match expr:
        case Function():
            live.update(used_vars(expr.struct_info))
            body = _prune(expr.body, live, stays)
            return expr if body is expr.body else expr.replace(body=body)
        case If():
            pruned = map_children(expr, lambda part: _prune(part, live, stays))
        case SeqExpr():
            live.update(used_vars(expr.body))
            blocks = [
                type(block)(_live_bindings(block, live, stays)) for block in reversed(expr.blocks)
            ]
            merged = merge_blocks(reversed(blocks))
            if [each.bindings for each in merged] == [each.bindings for each in expr.blocks]:
                return expr
            pruned = SeqExpr(merged, expr.body, expr.span)
        case _:
            live.update(used_vars(expr))
            return expr
    pruned._assign(struct_info_=expr.struct_info_)
    return pruned


def _live_bindings(
    block: BindingBlock, live: set[Var], stays: Callable[[Binding], bool]
) -> list[Binding]:
    kept = []
    for binding in reversed(block.bindings):
        if binding.var in live or stays(binding):
            for info in binding.var.struct_info_, getattr(binding, "struct_info", None):
                if info is not None and info._summary == summary.ANYTHING:
                    live.update(used_vars(info))
            value = _prune(binding.value, live, stays)
            kept.append(binding if value is binding.value else binding.replace(value=value))
    return kept[::-1]


def computable_at_compile_time(func: Function) -> list[Var]:
    """The variables that need only the weights: the parameters after the first `num_input`."""
    weights = func.params[int(func.attrs.get("num_input", len(func.params))) :]
    known = dict.fromkeys(weights)
    symbols = set(definable_symbols(weight.struct_info for weight in weights))
    for binding in func.body.bindings:
        value = binding.value
        if (
            all(var in known for var in free_vars(value))
            and symbols.issuperset(free_symbolic_vars(value))
            and not contains_impure_call(value)
        ):
            known[binding.var] = None
            if isinstance(binding, MatchCast):
                symbols.update(definable_symbols([binding.struct_info]))
    return list(known)
