"""A loop as a function of the module that calls itself last, which becomes a jump."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tensel import relax, tir
from tensel.frontend.building.node import Node
from tensel.ir.traversal import find_all
from tensel.relax import Expr, Var
from tensel.relax.analysis.variables import free_vars, used_vars
from tensel.relax.lattice import definable_symbols, erase
from tensel.relax.op.definition import Operator, operator_of
from tensel.relax.renaming import with_new_variables
from tensel.tir.expr import PrimExpr

# How many operators may lie between a weight and a loop for it to stay a constant in there.
_DEEPEST_WEIGHT = 8


def call_as_loop(
    node: Node,
    params: Sequence[Var],
    *,
    first: Sequence[Expr],
    condition: PrimExpr,
    body: Sequence[relax.Binding],
    following: Sequence[Expr],
    results: Sequence[Var],
) -> Expr:
    """`params = first`, then `while condition: body; params = following`, then the `results`.

    What the loop reads from outside becomes further parameters, but for weights: those are worked
    out again inside, where they fold and can be packed.
    """
    builder, own = node.builder, set(params)
    inside = relax.SeqExpr([relax.BindingBlock(body)], relax.Tuple(following))
    weights: dict[Var, relax.Binding] = {}
    captured = []
    for var in free_vars(inside):
        if var not in own:
            bindings = list(_from_constants(builder, var, _DEEPEST_WEIGHT))
            if None in bindings:
                captured.append(var)
            else:
                weights.update({each.var: each for each in bindings if each is not None})
    carried = set(definable_symbols(var.struct_info for var in captured))
    mentioned = find_all([inside, condition, params, captured], tir.Var)
    symbols = [each for each in mentioned if builder.defines(each) and each not in carried]
    extra = [*captured, *(Var(each.name, relax.PrimStructInfo(value=each)) for each in symbols)]

    # Only what no iteration changes is known of the results.
    result = relax.Tuple(results)
    returns = erase(result.struct_info, lambda each: each if builder.defines(each) else None)
    name = relax.GlobalVar(builder.get_unique_name("loop"))
    infos = [var.struct_info for var in (*params, *extra)]
    relax.update_struct_info(name, relax.FuncStructInfo(infos, returns))
    again = relax.SeqExpr(
        [relax.BindingBlock([*weights.values(), *body])], name(*following, *extra)
    )
    choice = relax.If(relax.PrimValue(condition), again, result, node.span)
    function = relax.BlockBuilder().normalize(relax.Function([*params, *extra], choice, returns))
    assert isinstance(function, relax.Function)
    node.program.functions[name] = with_new_variables(function)
    return name(*first, *captured, *map(relax.PrimValue, symbols)).replace(span=node.span)


def _from_constants(
    builder: relax.BlockBuilder, var: Var, depth: int
) -> Iterator[relax.Binding | None]:
    """The bindings that lead to `var`, with None for each value that does not come of constants."""
    value = builder.lookup_binding(var)
    is_plain = isinstance(operator_of(value), Operator) or isinstance(value, relax.TupleGetItem)
    if value is None or not depth or not is_plain or find_all(value, tir.Var):
        yield None
        return
    for operand in dict.fromkeys(used_vars(value)):
        yield from _from_constants(builder, operand, depth - 1)
    yield relax.VarBinding(var, value)
