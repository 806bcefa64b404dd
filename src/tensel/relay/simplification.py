"""Passes that remove work from a Relay program, for users who go on to read or rewrite it.

Compiling needs none of them, since the graph IR's passes do the same after lowering.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any

from tensel.error import TenselError
from tensel.importing.lazy import upward
from tensel.ir.expr import Op
from tensel.ir.module import IRModule
from tensel.ir.node import Node
from tensel.ir.structural import exact_key
from tensel.ir.transform import Pass
from tensel.ir.traversal import find_all, post_order
from tensel.relay import expr as e
from tensel.relay.adt import Constructor
from tensel.relay.analysis.scopes import Scopes
from tensel.relay.function import Function
from tensel.relay.inference.annotation import infer_types
from tensel.relay.traversal import (
    Recursion,
    rebuild,
    rebuild_forwarding,
    subexpressions,
    trampoline,
)
from tensel.relay.ty import TensorType
from tensel.tir.expr import IntImm

# Folding these would store a large tensor that takes no time to make.
_FILLS = ("zeros", "ones", "full", "zeros_like", "ones_like", "full_like")


class FunctionRewrite(Pass):
    """Types a module, applies `rewrite` to each Relay function, and types the outcome."""

    def rewrite(self, function: Function) -> Any:
        raise NotImplementedError

    def transform(self, module: IRModule) -> IRModule:
        module = infer_types(module)
        for var, function in module.functions_items():
            if isinstance(function, Function) and not function.attrs.get("SkipOptimization"):
                module[var] = self.rewrite(function)
        return infer_types(module)


def _is_pure_operator(node: e.Expr) -> bool:
    op = node.op if isinstance(node, e.Call) else None
    return isinstance(op, Op) and not op.get_attr("TOpIsStateful")


class FoldConstant(FunctionRewrite):
    """Computes the operators whose operands are constants, and takes the branches that they decide.

        let %c = add(1, 2); multiply(%x, %c)    becomes    multiply(%x, 3)

    An operator that fails is left, since it may lie in a branch that is never taken.
    """

    def __init__(self, fold_qnn: bool = False) -> None:
        super().__init__(opt_level=2)

    def rewrite(self, function: Function) -> Any:
        while (
            True
        ):  # A bound constant, or a decided branch, may give more operators their operands.
            folded = rebuild(function, partial(_decided, _constant_values(function)))
            folded = without_bindings(folded, lambda let: _is_constant(let.value))
            if folded is function:
                return function
            function = folded


def _constant_values(function: Function) -> dict[e.Expr, e.Expr]:
    """The values of the largest constant calls, from one compilation if none of them fails."""
    order = post_order(function, subexpressions)
    known: set[e.Expr] = set()
    for node in order:
        is_call = _is_pure_operator(node) and node.op.name not in _FILLS
        can_fold = isinstance(node, e.Constant | e.Tuple) or is_call
        if can_fold and known.issuperset(subexpressions(node)):
            known.add(node)
    users = [node for node in order if node not in known or isinstance(node, e.Tuple)]
    used = dict.fromkeys(part for node in users for part in subexpressions(node))
    calls = [node for node in used if node in known and isinstance(node, e.Call)]
    values: dict[e.Expr, e.Expr] = {}
    for batch in [calls, *([call] for call in calls)] if calls else ():
        if batch[0] not in values:
            with suppress(TenselError):
                results = upward("tensel.relay.create_executor")().evaluate(e.Tuple(batch))
                values.update(zip(batch, map(_as_constant, results), strict=True))
    return values


def _as_constant(value: Any) -> e.Expr:
    return e.Tuple(map(_as_constant, value)) if isinstance(value, tuple) else e.Constant(value)


def _is_constant(node: e.Expr) -> bool:
    return isinstance(node, e.Constant) or (
        isinstance(node, e.Tuple) and all(map(_is_constant, node.fields))
    )


def _decided(values: dict[e.Expr, e.Expr], old: Any, new: Any) -> Any:
    """The replacement of the node `old`. `new` is `old` with its children replaced."""
    match new:
        case _ if old in values:
            return values[old]
        case e.If(cond=e.Constant(array=condition)):
            return new.true_branch if condition else new.false_branch
        case e.TupleGetItem(tuple_value=e.Tuple(fields=fields)) if all(map(_has_no_effect, fields)):
            return fields[new.index]
        case e.Call(op=Op(name="shape_of" | "ndarray_size" as name)):
            t = old._checked_type_ and old.args[0]._checked_type_
            is_static = isinstance(t, TensorType) and all(isinstance(n, IntImm) for n in t.shape)
            if is_static and _has_no_effect(new.args[0]):
                value = t.concrete_shape if name == "shape_of" else math.prod(t.concrete_shape)
                return e.const(value, old.checked_type.dtype)
    return new


def without_bindings(function: Function, is_chosen: Callable[[e.Let], bool]) -> Any:
    """`function` with the value of each chosen `Let` in place of its variable.

    A variable that is bound twice stays, since a use does not say which value it means.
    """
    scopes = Scopes(function)
    lets = (node for node in scopes.order if isinstance(node, e.Let))
    chosen = [let for let in lets if len(scopes.binders[let.var]) == 1 and is_chosen(let)]
    forwarded: dict[Node, e.Expr] = {let.var: let.value for let in chosen}
    return rebuild_forwarding(function, forwarded | {let: let.body for let in chosen})


def _has_no_effect(root: e.Expr) -> bool:
    """Whether evaluating `root` surely writes no reference and calls no function."""

    def evaluated_parts(node: e.Expr) -> list[e.Expr]:
        return [] if isinstance(node, Function) else subexpressions(node)

    return not any(
        isinstance(node, e.RefWrite)
        or (
            isinstance(node, e.Call)
            and not (_is_pure_operator(node) or isinstance(node.op, Constructor))
        )
        for node in post_order(root, evaluated_parts)
    )


class EliminateCommonSubexpr(FunctionRewrite):
    """Makes equal operator calls of one scope a single node, unless `fskip(call)` holds.

    add(exp(%x), exp(%x))    becomes    %0 = exp(%x); add(%0, %0)
    """

    def __init__(self, fskip: Callable[[e.Expr], bool] | None = None) -> None:
        super().__init__(opt_level=3)
        self._skip = fskip

    def rewrite(self, function: Function) -> Any:
        homes = Scopes(function).home
        first: dict[Hashable, e.Expr] = {}

        def identity(operand: e.Expr) -> Hashable:
            is_scalar = isinstance(operand, e.Constant) and not operand.array.ndim
            return exact_key(operand) if is_scalar else operand

        def shared(old: Any, new: Any) -> Any:
            if isinstance(new, e.Tuple | e.TupleGetItem):
                kind: Hashable = getattr(new, "index", None)
            elif _is_pure_operator(new) and not (self._skip and self._skip(old)):
                kind = new.op, exact_key(new.attrs)
            else:
                return new
            # Sharing between two branches would compute the node before either is chosen.
            key = homes[id(old)].block, kind, *map(identity, subexpressions(new))
            return first.setdefault(key, new)

        return rebuild(function, shared)


class DeadCodeElimination(FunctionRewrite):
    """Removes the bindings that nothing uses and whose values have no effect.

        let %a = exp(%x); let %b = log(%x); %b    becomes    let %b = log(%x); %b

    `inline_once` also moves an operator's call or an atom to its only use. With `ignore_impurity`,
    unused bindings go whatever their effects.
    """

    def __init__(self, inline_once: bool = False, ignore_impurity: bool = False) -> None:
        super().__init__(opt_level=1)
        self._inline_once, self._ignore_impurity = inline_once, ignore_impurity

    def rewrite(self, function: Function) -> Any:
        # The uses of each variable by live code. Users come first, so a `Let` learns from its body
        # whether its value is live.
        uses: Counter[e.Expr] = Counter()
        dead: set[e.Expr] = set()

        def mark(node: e.Expr) -> Recursion[None]:
            uses[node] += 1
            if uses[node] > 1:
                return
            if isinstance(node, e.Let):
                yield mark(node.body)
                if uses[node.var] or not (self._ignore_impurity or _has_no_effect(node.value)):
                    yield mark(node.value)
                else:
                    dead.add(node)
            else:
                for part in subexpressions(node):
                    yield mark(part)

        trampoline(mark(function))
        function = rebuild(function, lambda old, new: new.body if old in dead else new)
        if not self._inline_once:
            return function

        return without_bindings(function, lambda let: uses[let.var] == 1 and is_movable(let.value))


def is_movable(value: e.Expr) -> bool:
    """Whether `value` is the same wherever it is computed."""
    return all(
        isinstance(node, e.Var | e.Constant | e.GlobalVar | e.Tuple | e.TupleGetItem)
        or _is_pure_operator(node)
        for node in post_order(value, subexpressions)
    )


class RemoveUnusedFunctions(Pass):
    """Keeps only the functions that `entry_functions`, by default "main", can reach."""

    def __init__(self, entry_functions: Iterable[str] | None = None) -> None:
        super().__init__(opt_level=1)
        self._entries = list(entry_functions or ["main"])

    def transform(self, module: IRModule) -> IRModule:
        def callees(name: str) -> list[str]:
            return [var.name_hint for var in find_all(module[name], e.GlobalVar)]

        reached = set(post_order(self._entries, callees, key=str))
        for name, _ in module.definitions:
            if name not in reached:
                del module[name]
        return module
