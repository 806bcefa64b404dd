"""Lambda lifting of loops: a loop becomes a tail-recursive function, whose tail call is a jump.

while i < n:                 def loop(i, x, n):
    x = f(x)          ->         return loop(i + 1, f(x), n) if i < n else x
    i = i + 1
"""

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

# The longest chain of operators on constants that is copied into a loop's body.
_LONGEST_CONSTANT_CHAIN = 8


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
    """Adds a loop's function to the program, and returns the call that starts it.

    The loop is `params = first`, then `while condition: body; params = following`, and its value is
    the tuple `results`. Variables that it reads from outside become further parameters. Values that
    depend only on constants are recomputed inside instead, so that they fold and weights can be
    packed.
    """
    builder, own = node.builder, set(params)
    inside = relax.SeqExpr([relax.BindingBlock(body)], relax.Tuple(following))
    weights: dict[Var, relax.Binding] = {}
    captured = []
    for var in free_vars(inside):
        if var not in own:
            bindings = list(_from_constants(builder, var, _LONGEST_CONSTANT_CHAIN))
            if None in bindings:
                captured.append(var)
            else:
                weights.update({each.var: each for each in bindings if each is not None})
    carried = set(definable_symbols(var.struct_info for var in captured))
    mentioned = find_all([inside, condition, params, captured], tir.Var)
    symbols = [each for each in mentioned if builder.defines(each) and each not in carried]
    extra = [*captured, *(Var(each.name, relax.PrimStructInfo(value=each)) for each in symbols)]

    # The result type may mention only symbols that are defined outside the loop.
    result = relax.Tuple(results)
    returns = erase(result.struct_info, lambda each: each if builder.defines(each) else None)
    name = builder.declare_func("loop", [*params, *extra], returns)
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
    """Yields the bindings that compute `var`, and None for each operand that is not constant."""
    value = builder.lookup_binding(var)
    is_plain = isinstance(operator_of(value), Operator) or isinstance(value, relax.TupleGetItem)
    if value is None or not depth or not is_plain or find_all(value, tir.Var):
        yield None
        return
    for operand in dict.fromkeys(used_vars(value)):
        yield from _from_constants(builder, operand, depth - 1)
    yield relax.VarBinding(var, value)
