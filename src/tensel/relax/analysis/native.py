"""Decides which functions are compiled whole to native code. The evaluator runs the others."""

from __future__ import annotations

from tensel import tir
from tensel.ir.expr import GlobalVar, StructInfo
from tensel.ir.module import IRModule
from tensel.ir.traversal import post_order
from tensel.relax.expr import (
    Call,
    Constant,
    Expr,
    Function,
    If,
    PrimValue,
    SeqExpr,
    Tuple,
    TupleGetItem,
    Var,
)
from tensel.relax.op.definition import Operator, operator_of
from tensel.relax.op.program.calls import CallTIR, Require, ShapeOf, TensorToShape
from tensel.relax.op.program.host import Append, ScalarsOf
from tensel.relax.struct_info import (
    PrimStructInfo,
    ShapeExpr,
    ShapeStructInfo,
    TensorStructInfo,
    TupleStructInfo,
)

# The attribute of a segment that is for another device than the target's: "cpu" or "cuda".
OTHER_DEVICE = "Device"


def is_data(info: StructInfo, settled: bool = False) -> bool:
    """Whether a value is made only of tensors, shapes and scalars, with no objects.

    With `settled`, each rank and dtype must be known too.
    """
    match info:
        case TupleStructInfo():
            return all(is_data(field, settled) for field in info.fields)
        case TensorStructInfo():
            return not settled or (info.ndim >= 0 and info.dtype != "")
        case ShapeStructInfo():
            return not settled or info.ndim >= 0
    return isinstance(info, PrimStructInfo) and info.dtype != "handle"


def is_computation(value: Expr) -> bool:
    """Whether `value` computes on tensors, which the evaluator leaves to native code."""
    return isinstance(operator_of(value), Operator | CallTIR | Require | Append | ScalarsOf)


def native_functions(module: IRModule) -> set[str]:
    """The names of the functions that can be native code.

    These are all loop functions, and each first-order graph function that calls only others like
    it. A segment for another device is not among them.
    """
    callers: dict[str, list[str]] = {}
    native, refused = set(), []
    for name, function in module.definitions:
        callees: list[str] = []
        is_here = not function.attrs.get(OTHER_DEVICE)
        if isinstance(function, Function) and is_here and _is_first_order(function, callees):
            native.add(name)
            for callee in callees:
                callers.setdefault(callee, []).append(name)
        else:
            refused.append(name)
    native.difference_update(post_order(refused, lambda name: callers.get(name, ()), key=str))
    return native | {name for name, each in module.definitions if isinstance(each, tir.PrimFunc)}


def _is_first_order(function: Function, callees: list[str]) -> bool:
    """Whether all of a function's values are data of known rank and dtype.

    Its operators must be ones that native code supports. The global functions that it calls are
    appended to `callees`.
    """

    def is_plain(expr: Expr) -> bool:
        if not is_data(expr.struct_info, settled=True):
            return False
        match expr:
            case SeqExpr():
                bindings = expr.bindings
                parts = [expr.body, *(b.value for b in bindings), *(b.var for b in bindings)]
                return all(map(is_plain, parts))
            case If():
                return all(map(is_plain, (expr.cond, expr.true_branch, expr.false_branch)))
            case Call(op=GlobalVar(name_hint=name)):
                callees.append(name)
                return all(map(is_plain, expr.args))
            case Call():
                operator = operator_of(expr)
                is_known = is_computation(expr) or isinstance(operator, ShapeOf | TensorToShape)
                # The first argument of a `call_tir` is the loop function.
                operands = expr.args[1:] if isinstance(operator, CallTIR) else expr.args
                return is_known and all(map(is_plain, operands))
            case TupleGetItem():
                return is_plain(expr.tuple_value)
        return isinstance(expr, Var | Constant | Tuple | ShapeExpr | PrimValue)

    is_settled = is_data(function.ret_struct_info, settled=True)
    return is_settled and all(map(is_plain, [*function.params, function.body]))
