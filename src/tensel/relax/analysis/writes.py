"""Finds the graph functions in which a tensor may change after it is made.

Most passes take a variable to stand for one value. In these functions it need not, so a pass that
merges, folds or moves calls must leave them alone. `IsolateWrites` gives such passes the
stretches between the writes, as functions of their own.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

from tensel import tir
from tensel.ir.expr import GlobalVar, Op
from tensel.ir.module import IRModule
from tensel.ir.traversal import post_order
from tensel.relax.analysis.variables import all_global_vars
from tensel.relax.expr import Call, Expr, ExternFunc, Function, If, SeqExpr
from tensel.relax.op.definition import OPERATORS
from tensel.relax.op.program.allocation import Allocation
from tensel.relax.op.program.external import CallBuiltinWithContext, CallTIRDyn
from tensel.relax.op.program.in_place import InPlaceCall

# The attribute with which `IsolateWrites` marks a function. It is "inputs" if the function makes
# in-place calls, whose results may be its inputs.
MAY_WRITE = "MayWrite"


def is_call_of(call: Call, *kinds: type) -> bool:
    """Whether the operator is of one of these classes. It need not be in the table."""
    return isinstance(call.op, Op) and issubclass(OPERATORS.get(call.op.name, object), kinds)


def writes(call: Call, module: IRModule) -> bool:
    """Whether a call itself may change a tensor, or makes one that is there to be changed."""
    if isinstance(call.op, GlobalVar):
        return call.op in module and isinstance(module[call.op], tir.PrimFunc | ExternFunc)
    kinds = InPlaceCall, Allocation, CallTIRDyn, CallBuiltinWithContext
    return isinstance(call.op, ExternFunc) or is_call_of(call, *kinds)


def writing_functions(module: IRModule) -> set[str]:
    """The names of the functions that may write, themselves or through their callees."""
    marked = {name for name, function in module.definitions if function.attrs.get(MAY_WRITE)}
    return marked | functions_reaching(module, lambda call: writes(call, module))


def functions_without_writes(module: IRModule) -> list[str]:
    writers = writing_functions(module)
    return [name for name, _ in module.definitions if name not in writers]


def functions_reaching(module: IRModule, is_wanted: Callable[[Call], bool]) -> set[str]:
    """The graph functions that make a wanted call, and those that mention one of them."""
    graphs = {name: each for name, each in module.definitions if isinstance(each, Function)}
    found = [name for name, each in graphs.items() if any(map(is_wanted, _bound_calls(each)))]
    callers: dict[str, list[str]] = {}
    for name, function in graphs.items() if found else ():
        for callee in all_global_vars(function):
            callers.setdefault(callee.name_hint, []).append(name)
    return set(post_order(found, lambda name: callers.get(name, ()), key=str))


def _bound_calls(root: Expr) -> Iterator[Call]:
    """The calls of a normalised function. This is far cheaper than a walk over all its nodes."""
    waiting = [root]
    while waiting:
        match expr := waiting.pop():
            case Call():
                yield expr
            case Function():
                waiting.append(expr.body)
            case SeqExpr():
                waiting += (binding.value for binding in expr.bindings)
            case If():
                waiting += expr.true_branch, expr.false_branch
