"""Operators that users define, and the properties that they register for any operator.

    register("square")
    get("square").add_type_rel("Identity")
    register_compute("square", lambda attrs, inputs, out_type: [inputs[0] * inputs[0]])

Such an operator has a type relation, so it can be typed before it has a computation. Its
computation is a tensor expression, which becomes a kernel that is scheduled and fused as any other.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import IntEnum
from functools import partial
from types import SimpleNamespace
from typing import Any

from tensel import relax, te
from tensel.error import ModelError
from tensel.importing.facades import defined_names
from tensel.ir.expr import EnvFunc, Op
from tensel.ir.op import register_op_attr
from tensel.ir.type import TupleType, Type
from tensel.relax.op.shape_rules import need_rank
from tensel.relay import ty
from tensel.relay.op.table import OPERATORS, CallSite, Operator, dtype_of
from tensel.relay.op.typing import type_of

get = Op.get


class OpPattern(IntEnum):
    """How an operator reads its operands. Tensel's fusion finds that in the computation itself."""

    ELEMWISE = 0
    BROADCAST = 1
    INJECTIVE = 2
    COMM_REDUCE = 3
    OUT_ELEMWISE_FUSABLE = 4
    TUPLE = 7
    OPAQUE = 8


class OpStrategy:
    """The implementations of an operator. The one with the highest `plevel` is compiled."""

    def __init__(self) -> None:
        self._computations: list[tuple[int, Callable[..., Any]]] = []

    def add_implementation(
        self, compute: Callable[..., Any], schedule: object, name: str = "default", plevel: int = 10
    ) -> None:
        """Adds a computation. Tensel schedules every kernel itself, so `schedule` is not used."""
        self._computations.append((plevel, compute))


def register(op_name: str, describe: str = "") -> None:
    """Makes a new Relay operator, which `get(op_name)` then returns."""
    if op_name in OPERATORS:
        raise ModelError(f"the operator {op_name} is registered already")
    op = Op.register(op_name)
    op._declare(description=describe)
    translation, type_rule = partial(_translate, op), partial(_related_type, op)
    OPERATORS[op_name] = Operator(op, None, translation, None, None, type_rule)


def register_compute(op_name: str, compute: Any = None, level: int = 10) -> Any:
    """Registers `compute(attrs, inputs, out_type)`, which gives a `te.Tensor` for each result."""
    return register_op_attr(op_name, "FTVMCompute", compute, level)


def register_strategy(op_name: str, fstrategy: Any = None, level: int = 10) -> Any:
    """Registers `fstrategy(attrs, inputs, out_type, target)`, which gives an `OpStrategy`.

    Lowering comes before the choice of a target, so `target` is None.
    """
    return register_op_attr(op_name, "FTVMStrategy", fstrategy, level)


def register_gradient(op_name: str, fgradient: Any = None, level: int = 10) -> Any:
    """Registers `fgradient(call, adjoint)`, which gives a Relay expression for each operand."""
    return register_op_attr(op_name, "FPrimalGradient", fgradient, level)


def register_legalize(op_name: str, legal_op: Any = None, level: int = 10) -> Any:
    """Registers `legal_op(attrs, args, types)`, the rewrite that `transform.Legalize` applies."""
    return register_op_attr(op_name, "FTVMLegalize", legal_op, level)


def register_stateful(op_name: str, stateful: bool, level: int = 10) -> Any:
    """Says whether Relay's passes must neither fold nor merge the calls of an operator."""
    return register_op_attr(op_name, "TOpIsStateful", stateful, level)


def register_pattern(op_name: str, pattern: int, level: int = 10) -> Any:
    """Records an `OpPattern` for users' passes to read."""
    return register_op_attr(op_name, "TOpPattern", pattern, level)


def register_schedule(op_name: str, schedule: Any = "default", level: int = 10) -> Any:
    """Records a schedule for users' passes to read. Tensel schedules every kernel itself."""
    return register_op_attr(op_name, "FTVMSchedule", schedule, level)


def register_shape_func(
    op_name: str, data_dependent: object, shape_func: Any = None, level: int = 10
) -> Any:
    """Records a shape function for users' passes to read. Tensel uses the computation's shape."""
    return register_op_attr(op_name, "FShapeFunc", shape_func, level)


def register_injective_schedule(op_name: str, level: int = 10) -> Any:
    return register_schedule(op_name, level=level)


register_broadcast_schedule = register_reduce_schedule = register_injective_schedule


def _related_type(op: Op, attrs: Any, types: Sequence[Type]) -> Type:
    """The result type that the operator's relation gives for operands of these types."""
    if op.num_inputs not in (-1, len(types)):
        raise ModelError(f"takes {op.num_inputs} operands, not {len(types)}")
    if op.type_relation is None:
        raise ModelError("has no type relation: call add_type_rel")
    name, function = op.type_relation
    result = function(list(types), attrs) if function else _solved(name, attrs, types)
    if not isinstance(result, Type):
        raise ModelError(f"the relation {name} gives no type")
    return result


def _solved(relation: str, attrs: Any, types: Sequence[Type]) -> Type | None:
    """The type that a relation of `inference.relations`, such as "Broadcast", assigns last."""
    unknown = ty.IncompleteType()
    found: list[Type] = []

    def assign(a: Type, b: Type) -> None:
        if b is unknown:
            found.append(a)
        elif a != b:
            raise ModelError(f"{relation} needs {a} and {b} to be equal")

    solve = EnvFunc.get(f"tensel.relay.type_relation.{relation}")
    solve([*types, unknown], len(types), attrs, SimpleNamespace(assign=assign))
    return found[0] if found else None


def _computation(op: Op, *arguments: Any) -> Any:
    if strategy := op.get_attr("FTVMStrategy"):
        if choices := strategy(*arguments, None)._computations:
            return max(choices, key=lambda choice: choice[0])[1](*arguments)
    elif compute := op.get_attr("FTVMCompute"):
        return compute(*arguments)
    raise ModelError("has no computation: call register_compute")


def _translate(op: Op, site: CallSite, attrs: Any, *args: relax.Expr) -> Any:
    """A call of the operator's kernel, whose results are checked against the type relation."""
    out_type = _related_type(op, attrs, [type_of(arg.struct_info) for arg in args])
    tensors = [x for arg in args for x in site.tensors(arg)]

    def kernel(*inputs: te.Tensor) -> Any:
        outputs = _computation(op, attrs, list(inputs), out_type)
        return outputs[0] if isinstance(outputs, list | tuple) and len(outputs) == 1 else outputs

    name = op.name.replace(".", "_")
    results = site.tensors(
        site.emit(site.builder.call_te(kernel, *tensors, primfunc_name_hint=name))
    )
    declared = out_type.fields if isinstance(out_type, TupleType) else [out_type]
    if len(results) != len(declared):
        raise ModelError(f"computes {len(results)} tensors, but has the type {out_type}")
    for result, wanted in zip(results, declared, strict=True):
        if not isinstance(wanted, ty.TensorType) or wanted.dtype != dtype_of(result):
            raise ModelError(f"computes {type_of(result.struct_info)}, but has the type {wanted}")
        dims = site.dims(result)
        need_rank("the result, by its type,", dims, len(wanted.shape))
        for dim, stated in zip(dims, wanted.shape, strict=True):
            if not isinstance(stated, ty.Any):
                site.equal(dim, stated, "the result and its type")
    return results if isinstance(out_type, TupleType) else results[0]


__all__ = ["get", "register_broadcast_schedule", "register_reduce_schedule"]
__all__ += defined_names(globals())
