"""Brings graph expressions into normal form (A-normal form), and infers their struct info.

In normal form every operand is a leaf, and every expression has struct info:

    y = R.exp(R.add(x, x))      ->      gv = R.add(x, x)
                                        y = R.exp(gv)
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import groupby, repeat
from typing import Any

from tensel import tir
from tensel.error import ModelError
from tensel.ir.expr import GlobalVar, Op, StructInfo
from tensel.ir.module import IRModule
from tensel.ir.names import NameSupply
from tensel.relax import lattice
from tensel.relax.expr import (
    Binding,
    BindingBlock,
    Call,
    DataflowBlock,
    DataflowVar,
    Expr,
    Function,
    If,
    MatchCast,
    SeqExpr,
    Tuple,
    TupleGetItem,
    Var,
    VarBinding,
    is_leaf,
    to_expr,
)
from tensel.relax.inference import infer_call
from tensel.relax.renaming import rename
from tensel.relax.signature import describe
from tensel.relax.struct_info import (
    ObjectStructInfo,
    PrimStructInfo,
    TensorStructInfo,
    TupleStructInfo,
    as_struct_info,
    prim_func_struct_info,
    update_struct_info,
)

# The expressions that hold statements, or other expressions than operands.
_COMPOUND = SeqExpr, Function, If, tir.PrimFunc


@dataclass
class _OpenBlock:
    is_dataflow: bool
    bindings: list[Binding] = field(default_factory=list)
    # The variable of each nested expression bound in this block, so a shared one is computed once.
    named: dict[Expr, Expr] = field(default_factory=dict)


class Normalizer:
    """Collects bindings into a stack of open blocks, binding nested expressions as it goes.

    It also tracks which symbols the open scopes define. `BlockBuilder` adds functions and modules.
    """

    def __init__(self, mod: IRModule | None = None) -> None:
        self._module = IRModule() if mod is None else mod.clone()
        self._blocks: list[_OpenBlock] = []
        self._symbols: list[set[tir.Var]] = [set()]
        self._values: dict[Var, Expr] = {}
        self._names = NameSupply()

    def get_unique_name(self, name_prefix: str) -> str:
        return self._names.fresh(name_prefix)

    def lookup_binding(self, var: Expr) -> Expr | None:
        """The value bound to `var`, or None for a parameter or the variable of a `match_cast`."""
        return self._values.get(var) if isinstance(var, Var) else None

    def begin_scope(self, params: Iterable[Var] | None = None) -> None:
        """Opens a scope in which the symbols of `params` are defined."""
        infos = (param.struct_info for param in params or ())
        self._symbols.append(set(lattice.definable_symbols(infos)))

    def end_scope(self) -> None:
        self._symbols.pop()

    def defines(self, symbol: tir.Var) -> bool:
        """Whether one of the open scopes defines a symbol."""
        return any(symbol in scope for scope in self._symbols)

    def _begin_dataflow_block(self) -> None:
        self._blocks.append(_OpenBlock(is_dataflow=True))

    def _begin_binding_block(self) -> None:
        self._blocks.append(_OpenBlock(is_dataflow=False))

    def _end_block(self) -> BindingBlock:
        block = self._blocks.pop()
        return (DataflowBlock if block.is_dataflow else BindingBlock)(block.bindings)

    @contextmanager
    def _open_sequence(self, params: Iterable[Var] | None = None) -> Iterator[list[BindingBlock]]:
        """Opens the scope and the block of a body or a branch.

        Gives a list for the blocks of its `SeqExpr`, to which the open one is added at the end.
        """
        blocks: list[BindingBlock] = []
        block_depth, scope_depth = len(self._blocks), len(self._symbols)
        self.begin_scope(params)
        self._begin_binding_block()
        try:
            yield blocks
            blocks.append(self._end_block())
        finally:  # Even after an error, the caller must be back in its own block.
            del self._blocks[block_depth:], self._symbols[scope_depth:]

    def _current_block(self) -> _OpenBlock:
        if not self._blocks:
            raise ModelError("there is no block to emit into: open a function first")
        return self._blocks[-1]

    def current_block_is_dataflow(self) -> bool:
        return self._current_block().is_dataflow

    def emit_normalized(self, binding: Binding) -> None:
        """Adds a binding that is in normal form already."""
        self._current_block().bindings.append(binding)
        if isinstance(binding, MatchCast):
            self._symbols[-1].update(lattice.definable_symbols([binding.struct_info]))
        else:
            self._values[binding.var] = binding.value

    def _new_var(self, info: StructInfo | None, name_hint: str, is_output: bool = False) -> Var:
        if self.current_block_is_dataflow() and not is_output:
            return DataflowVar(name_hint or self.get_unique_name("lv"), info)
        return Var(name_hint or self.get_unique_name("gv"), info)

    def emit(self, expr: Any, name_hint: str = "") -> Var:
        """Binds `expr` to a new variable, after binding the expressions nested in it."""
        value = self.normalize(expr)
        var = self._new_var(value.struct_info, name_hint)
        self.emit_normalized(VarBinding(var, value))
        return var

    def match_cast(self, value: Expr, struct_info: StructInfo, name_hint: str = "") -> Var:
        """Binds `value` with other struct info, which is checked at run time."""
        value, info = self.normalize(value), as_struct_info(struct_info)
        check_castable(value.struct_info, info)
        var = self._new_var(info, name_hint)
        self.emit_normalized(MatchCast(var, value, info))
        return var

    def normalize(self, expr: Any) -> Expr:
        """`expr` with struct info, and with its nested expressions bound in the current block."""
        root = to_expr(expr)
        if _is_plainly_normal(root):
            return root
        # Operands come first, without recursion: a chain of calls may be as long as a graph.
        ready: dict[Expr, Expr] = {}
        stack = [root]
        while True:
            node = stack[-1]
            waiting = []
            for operand in _operands(node):
                if operand not in ready:
                    if _is_plainly_normal(operand, is_operand=True):
                        ready[operand] = operand
                    else:
                        waiting.append(operand)
            known = self._blocks[-1].named.get(node) if self._blocks and node is not root else None
            if node in ready or known is not None:
                ready.setdefault(stack.pop(), node if known is None else known)
            elif waiting:
                stack.extend(reversed(waiting))
            else:
                value = self._with_operands(stack.pop(), [ready[each] for each in _operands(node)])
                if not stack:
                    return value
                ready[node] = self._as_leaf(node, value)

    def normalize_argument(self, expr: Any) -> Expr:
        """`expr` as a leaf, bound to a variable if it computes anything."""
        expr = to_expr(expr)
        return self._as_leaf(expr, self.normalize(expr))

    def _as_leaf(self, original: Expr, value: Expr) -> Expr:
        value = self._unnest(value)
        if is_leaf(value) or (not self._blocks and not isinstance(value, Call)):
            return value
        var = self._current_block().named[original] = self.emit(value)
        return var

    def _unnest(self, value: Expr) -> Expr:
        """Moves the bindings of a nested sequence into the current block."""
        if not isinstance(value, SeqExpr) or not self._blocks:
            return value
        if not self.current_block_is_dataflow():
            value = _without_dataflow_vars(value)
        for binding in value.bindings:
            self.emit_normalized(binding)
        return value.body

    def _with_operands(self, expr: Expr, operands: list[Expr]) -> Expr:
        """`expr` with these leaves as its operands, and with its struct info inferred."""
        changed = any(new is not old for new, old in zip(operands, _operands(expr), strict=True))
        match expr:
            case SeqExpr():
                return self._scoped_sequence(expr)
            case Function():
                body = self._scoped_sequence(expr.body, expr.params)
                return expr if body is expr.body else expr.replace(body=body)
            case If():
                return self._normalize_if(expr, operands[0])
            case Call() if changed:
                expr = expr.replace(op=operands[0], args=operands[1:])
            case Tuple() if changed:
                expr = Tuple(operands, expr.span)
            case TupleGetItem() if changed:
                expr = expr.replace(tuple_value=operands[0])
        if expr.struct_info_ is None and not isinstance(expr, Op):
            update_struct_info(expr, self._infer(expr))
        return expr

    def _infer(self, expr: Expr) -> StructInfo:
        match expr:
            case Call():
                return infer_call(expr, self)
            case Tuple():
                return TupleStructInfo(each.struct_info for each in expr.fields)
            case TupleGetItem():
                info = expr.tuple_value.struct_info
                if not isinstance(info, TupleStructInfo):
                    raise ModelError(f"only a tuple can be indexed, not {describe(info)}")
                return expr.replace().struct_info
            case GlobalVar():
                function = self._module[expr]
                return (
                    self._infer(function) if function.struct_info_ is None else function.struct_info
                )
            case tir.PrimFunc():
                return prim_func_struct_info(expr)
        assert isinstance(expr, Var)
        raise ModelError(f"the variable {expr.name_hint!r} has no struct info")

    def _normalize_if(self, expr: If, cond: Expr) -> If:
        check_condition(cond.struct_info)
        first, second = map(self._scoped_sequence, (expr.true_branch, expr.false_branch))
        if (cond, first, second) != (expr.cond, expr.true_branch, expr.false_branch):
            expr = If(cond, first, second, expr.span)
        if expr.struct_info_ is None:
            update_struct_info(expr, lattice.struct_info_lca(first.struct_info, second.struct_info))
        return expr

    def _scoped_sequence(self, expr: SeqExpr, params: Iterable[Var] = ()) -> SeqExpr:
        """Normalises a body or a branch in a scope of its own."""
        if expr.struct_info_ is not None:
            return expr
        with self._open_sequence(params) as blocks:
            outer_symbols = [*self._symbols[:-1], set(self._symbols[-1])]
            for block in expr.blocks:
                self._blocks.append(_OpenBlock(isinstance(block, DataflowBlock)))
                for binding in block.bindings:
                    self._rebind(binding)
                blocks.append(self._end_block())
            body = self.normalize_argument(expr.body)
            # The sequence's struct info cannot mention symbols or variables that end with it.
            local: set[Any] = self._symbols[-1].difference(*outer_symbols)
        result = SeqExpr(merge_blocks(blocks), body, expr.span)
        local.update(binding.var for binding in result.bindings)
        info = lattice.erase(body.struct_info, lambda var: None if var in local else var)
        update_struct_info(result, info)
        return result

    def _rebind(self, binding: Binding) -> None:
        value = self._unnest(self.normalize(binding.value))
        if binding.var.struct_info_ is None:
            info = binding.struct_info if isinstance(binding, MatchCast) else value.struct_info
            update_struct_info(binding.var, info)
        self.emit_normalized(binding if value is binding.value else binding.replace(value=value))


def _is_plainly_normal(expr: Expr, is_operand: bool = False) -> bool:
    """Whether an expression has struct info and only leaves as operands, as is usual in a pass."""
    kind = type(expr)
    if kind is Op:
        return True
    if expr.struct_info_ is None or kind in _COMPOUND:
        return False
    if kind is Call or kind is TupleGetItem:
        if is_operand:
            return False
    elif kind is not Tuple:
        return True
    if "_is_normal" not in vars(expr):  # Every pass asks again.
        if not all(map(_is_plainly_normal, _operands(expr), repeat(True))):
            return False
        vars(expr)["_is_normal"] = True
    return True


def _operands(expr: Expr) -> tuple[Expr, ...]:
    match expr:
        case Call():
            return expr.op, *expr.args
        case Tuple():
            return expr.fields
        case TupleGetItem():
            return (expr.tuple_value,)
        case If():
            return (expr.cond,)
    return ()


def _without_dataflow_vars(expr: SeqExpr) -> SeqExpr:
    """`expr` as one ordinary block, with a `Var` in place of each `DataflowVar`."""
    plain = {
        binding.var: Var(binding.var.name_hint, binding.var.struct_info)
        for binding in expr.bindings
        if isinstance(binding.var, DataflowVar)
    }
    bindings = [rename(binding, plain) for binding in expr.bindings]
    return SeqExpr([BindingBlock(bindings)], expr.body)


def merge_blocks(blocks: Iterable[BindingBlock]) -> list[BindingBlock]:
    """Drops empty blocks, and joins neighbours of one kind."""
    runs = groupby((block for block in blocks if block.bindings), type)
    return [kind(each for block in run for each in block.bindings) for kind, run in runs]


def check_castable(actual: StructInfo, wanted: StructInfo) -> None:
    """Raises if no value could have both struct infos."""
    if lattice.struct_info_base_check(wanted, actual) == lattice.BaseCheckResult.FAIL_L0:
        raise ModelError(f"match_cast: {describe(actual)} can never be {describe(wanted)}")


def check_condition(info: StructInfo) -> None:
    """Raises if a value with this struct info cannot be the condition of an `If`."""
    if isinstance(info, TensorStructInfo):
        dims = info.get_shape() or ()
        if all(not isinstance(dim, tir.IntImm) or dim.value == 1 for dim in dims):
            return
    elif isinstance(info, PrimStructInfo | ObjectStructInfo):
        return
    raise ModelError(f"a condition must be a single value, not {describe(info)}")
