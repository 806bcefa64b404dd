"""Reverse-mode differentiation of Relay programs.

The *adjoint* of a value is the gradient of the result with respect to it. `gradient` tries two
methods in turn. If inlining (`inlining.py`) leaves only operators, tuples and branches,
`first_order.py` writes the adjoints as more of the same, which compiles to native code. Any other
program records a tape of closures as it runs (`taping.py`). Both ask `adjoints.py` what an operator
passes on to its operands.
"""

from __future__ import annotations

from tensel.error import ArgumentError, ModelError
from tensel.ir.module import IRModule
from tensel.ir.names import NameSupply
from tensel.ir.type import TupleType
from tensel.relay.autodiff.first_order import first_order_gradient
from tensel.relay.autodiff.inlining import inlined
from tensel.relay.autodiff.taping import taped_gradient
from tensel.relay.expr import Expr, GlobalVar, as_expr
from tensel.relay.function import Function
from tensel.relay.inference.annotation import infer_types


def gradient(expr: Expr, mod: IRModule | None = None, mode: str = "higher_order") -> Function:
    """For a function, one of the same parameters that gives `(result, (gradient, ...))`.

    Each gradient is that of the sum of the result's elements. If the result is a tuple, the mode
    "first_order" sums all its fields and "higher_order" takes the first, as in TVM. The modes
    differ in nothing else. Functions and data types that the gradient needs are added to `mod`.
    """
    if mode not in ("first_order", "higher_order"):
        raise ArgumentError(f"the mode must be 'first_order' or 'higher_order', not {mode!r}")
    module = IRModule() if mod is None else mod
    source = module[expr] if isinstance(expr := as_expr(expr), GlobalVar) else expr
    if not isinstance(source, Function) or source.type_params:
        raise ModelError("gradient needs a function that has no type parameters")
    name = NameSupply(name for name, _ in module.definitions).fresh("main")
    typed = module.clone()
    typed[name] = source
    typed = infer_types(typed)
    function, all_fields = typed[name], mode == "first_order"
    if flat := inlined(function, typed):
        flat = infer_types(IRModule({name: flat}))[name]
        body = first_order_gradient(flat, all_fields)
    else:
        body = taped_gradient(function, typed, module, all_fields)
    signature = function.checked_type
    result = TupleType([signature.ret_type, TupleType(signature.arg_types)])
    return Function((flat or function).params, body, result)
