"""What both methods of differentiation share: adjoints of tuples, and of operators' operands."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tensel.error import ModelError, UnsupportedError
from tensel.ir import dtype as dtypes
from tensel.ir.expr import Op
from tensel.ir.traversal import find_all
from tensel.ir.type import TupleType, Type
from tensel.relay.expr import Call, Expr, Tuple, TupleGetItem, as_expr
from tensel.relay.op.pullback import pullback
from tensel.relay.op.table import operator_of
from tensel.relay.ty import TensorType

# The indices that lead through nested tuples to one of their tensors.
Path = tuple[int, ...]


def has_floats(types: object) -> bool:
    return any(dtypes.is_float(tensor.dtype) for tensor in find_all(types, TensorType))


def float_paths(t: Type) -> Iterator[Path]:
    """The path to each tensor of floats in a value of this type, through tuples only."""
    if isinstance(t, TupleType):
        for index, field in enumerate(t.fields):
            yield from ((index, *path) for path in float_paths(field))
    elif isinstance(t, TensorType) and has_floats(t):
        yield ()


def seeded_paths(t: Type, all_fields: bool) -> list[Path]:
    """The tensors of a result whose sum is differentiated: all of them, or the first."""
    return [path for path in float_paths(t) if all_fields or not any(path)]


def at_path(value: Expr, path: Path) -> Expr:
    for index in path:
        value = value.fields[index] if isinstance(value, Tuple) else TupleGetItem(value, index)
    return value


def operand_adjoints(call: Call, adjoint: Expr, wanted: Sequence[int]) -> list[Expr]:
    """The adjoints of the operands at the positions `wanted`, from that of an operator's result."""
    op = call.op
    assert isinstance(op, Op)
    if rule := op.get_attr("FPrimalGradient"):
        shares = list(map(as_expr, rule(call, adjoint)))
        if len(shares) != len(call.args):
            raise ModelError(f"the gradient of {op.name} needs an expression for each operand")
        return [shares[index] for index in wanted]
    if operator_of(op).arity is None:
        raise UnsupportedError(f"{op.name} has no gradient: call register_gradient")
    return [
        pullback(Tuple(call.args), adjoint, operator=op.name, operand=index, attrs=call.attrs)
        for index in wanted
    ]
