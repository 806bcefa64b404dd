"""Moves the work that needs only a function's weights into a function that runs once."""

from __future__ import annotations

from tensel import relax, tir
from tensel.error import ModelError, UnsupportedError
from tensel.ir.module import IRModule
from tensel.ir.transform import Pass
from tensel.ir.traversal import find_all
from tensel.optimize.functions.weights import functions_with_weights
from tensel.relax.analysis.variables import all_global_vars, count_uses, used_vars
from tensel.relax.analysis.writes import writing_functions
from tensel.relax.lattice import definable_symbols
from tensel.relax.renaming import with_new_variables
from tensel.relax.rewriting.canonicalize_bindings import canonicalize
from tensel.relax.rewriting.eliminate_common_subexpr import random_functions
from tensel.relax.rewriting.rewriter import Rewriter

_MARKER = "relax.builtin.stop_lift_params"


class LiftTransformParams(Pass):
    """Splits each function with the attribute `num_input`, whose later parameters are weights.

    def main(x, w):                         def main_transform_params(params):
        t = R.permute_dims(w)       ->          return (R.permute_dims(params[0]),)
        return R.matmul(x, t)               def main(x, t): return R.matmul(x, t)

    The new function takes the weights as a tuple, and gives those that `main` now takes: first the
    unchanged ones, then the computed ones. Only bindings of dataflow blocks move, and none from
    `R.builtin.stop_lift_params` on.
    """

    def __init__(self, shared_transform: bool | list[str] = False) -> None:
        super().__init__(opt_level=1)
        if shared_transform:
            raise UnsupportedError("LiftTransformParams cannot share one transform among functions")

    def transform(self, module: IRModule) -> IRModule:
        writers = writing_functions(module)
        for name, inputs, weights in functions_with_weights(module):
            if (other := f"{name}_transform_params") in module:
                raise ModelError(f"the module has a function {other!r} already")
            lifted = [] if name in writers else _liftable(module, module[name], weights)
            module[name], module[other] = _split(module, name, inputs, weights, lifted)
        return _MarkerRemover(module).apply()


def _liftable(
    module: IRModule, function: relax.Function, weights: list[relax.Var]
) -> list[relax.Binding]:
    """The bindings that depend on weights, and on nothing else that a call brings."""
    known, random = set(weights), random_functions(module)
    symbols = set(definable_symbols(weight.struct_info for weight in weights))
    blocks = (each for each in function.body.blocks if isinstance(each, relax.DataflowBlock))
    found: list[relax.Binding] = []
    for binding in (binding for block in blocks for binding in block.bindings):
        operands = used_vars(binding.value)
        if (
            isinstance(binding, relax.VarBinding)
            and operands
            and known.issuperset(operands)
            and symbols.issuperset(find_all(binding, tir.Var))
            and random.isdisjoint(all_global_vars(binding.value))
            and not _is_marker(binding.value)
        ):
            known.add(binding.var)
            found.append(binding)
    return found


def _split(
    module: IRModule,
    name: str,
    inputs: list[relax.Var],
    weights: list[relax.Var],
    lifted: list[relax.Binding],
) -> tuple[relax.Function, relax.Function]:
    """The function without the lifted bindings, and the function that has them."""
    function, moved = module[name], set(lifted)
    blocks = [type(b)([x for x in b.bindings if x not in moved]) for b in function.body.blocks]
    rest = relax.SeqExpr(blocks, function.body.body)
    uses = count_uses(rest)
    passed = [var for var in [*weights, *(binding.var for binding in lifted)] if uses[var]]
    # A symbol that only the dropped weights define comes in a shape, after the others.
    defined = set(definable_symbols(var.struct_info for var in [*inputs, *passed]))
    needed = set(find_all([rest, inputs, passed, function.ret_struct_info], tir.Var))
    of_weights = definable_symbols(weight.struct_info for weight in weights)
    sizes = [symbol for symbol in of_weights if symbol in needed - defined]
    shapes = [relax.ShapeExpr(sizes)] if sizes else []

    bundle = relax.Var("params", relax.TupleStructInfo(weight.struct_info for weight in weights))
    unpacking = [relax.VarBinding(weight, bundle[at]) for at, weight in enumerate(weights)]
    result = relax.Var("output")
    packing = relax.VarBinding(result, relax.Tuple([*passed, *shapes]))
    body = relax.SeqExpr([relax.DataflowBlock([*unpacking, *lifted, packing])], result)
    attrs = {"num_input": 0, "global_symbol": f"{name}_transform_params"}
    params = [*inputs, *passed, *(relax.Var("sizes", shape.struct_info) for shape in shapes)]
    halves = function.replace(params=params, body=rest), relax.Function([bundle], body, attrs=attrs)
    first, second = (with_new_variables(canonicalize(each, module)) for each in halves)
    return first, second


def _is_marker(value: relax.Expr) -> bool:
    return isinstance(value, relax.Call) and getattr(value.op, "name", None) == _MARKER


class _MarkerRemover(Rewriter):
    def rewrite(self, value: relax.Expr) -> relax.Expr:
        return value.args[0] if isinstance(value, relax.Call) and _is_marker(value) else value
