"""Lowers Relay's types: to struct info for the graph, and to terms for run-time type checks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tensel import relax, tir
from tensel.ir.module import IRModule
from tensel.ir.traversal import find_all, post_order
from tensel.ir.type import FuncType, GlobalTypeVar, TupleType, Type, TypeCall, TypeVar
from tensel.relay.adt import TypeData
from tensel.relay.ty import RefType, TensorType
from tensel.runtime.evaluator.type_checks import Definitions, Term

# The struct info that each type parameter stands for. A missing parameter stands for any object.
TypeArguments = Mapping[Type, relax.StructInfo]


def struct_info_of(relay_type: Type, arguments: TypeArguments) -> relax.StructInfo:
    """The struct info of a type. Anything but a tensor or a tuple is an opaque object.

    A tensor keeps its shape only if all dimensions are constants, and otherwise just its rank.
    """
    match relay_type:
        case TensorType(shape=shape, dtype=dtype):
            if all(isinstance(dim, tir.IntImm) for dim in shape):
                return relax.TensorStructInfo(shape, dtype)
            return relax.TensorStructInfo(None, dtype, ndim=len(shape))
        case TupleType(fields=fields):
            return relax.TupleStructInfo(struct_info_of(field, arguments) for field in fields)
        case TypeVar() if relay_type in arguments:
            return arguments[relay_type]
    return relax.ObjectStructInfo()


def symbolic_struct_info_of(
    relay_type: Type,
    arguments: TypeArguments,
    name: str,
    symbols: dict[tir.Var, tir.Var] | None = None,
) -> relax.StructInfo:
    """Like `struct_info_of`, but with a new symbol for each dimension that is not constant.

    The symbols are named after `name`. If `symbols` is given, each symbolic dimension of Relay's
    gets one graph symbol for all its occurrences, which is recorded there.
    """

    def size(axis: int, dim: tir.PrimExpr) -> tir.PrimExpr:
        if isinstance(dim, tir.Var) and symbols is not None:
            return symbols.setdefault(dim, tir.SizeVar(dim.name, "int64"))
        return _number_or_symbol(dim, name, axis)

    match relay_type:
        case TensorType(shape=shape, dtype=dtype):
            return relax.TensorStructInfo([size(*each) for each in enumerate(shape)], dtype)
        case TupleType(fields=fields):
            return relax.TupleStructInfo(
                symbolic_struct_info_of(field, arguments, f"{name}_{index}", symbols)
                for index, field in enumerate(fields)
            )
    return struct_info_of(relay_type, arguments)


def with_new_symbols(info: relax.StructInfo, name: str) -> relax.StructInfo:
    """`info` with a new symbol for each symbolic dimension, as functions share no symbols."""
    if isinstance(info, relax.TupleStructInfo):
        return relax.TupleStructInfo(with_new_symbols(field, name) for field in info.fields)
    if isinstance(info, relax.TensorStructInfo) and (dims := info.get_shape()):
        return info.replace(shape=[_number_or_symbol(d, name, i) for i, d in enumerate(dims)])
    return info


def _number_or_symbol(dim: tir.PrimExpr, name: str, axis: int) -> tir.PrimExpr:
    return dim if isinstance(dim, tir.IntImm) else tir.SizeVar(f"{name}_dim{axis}", "int64")


def term_of(relay_type: Type, params: Sequence[Type] = ()) -> Term:
    """A type as a term of `runtime.evaluator.type_checks`.

    Inside the definition of a data type, `params` are that definition's type variables.
    """

    def terms(types: Sequence[Type]) -> list[Term]:
        return [term_of(each, params) for each in types]

    match relay_type:
        case TensorType(shape=shape, dtype=dtype):
            sizes = (dim.value if isinstance(dim, tir.IntImm) else "?" for dim in shape)
            return "tensor", dtype, tuple(sizes)
        case TupleType(fields=fields):
            return "tuple", *terms(fields)
        case RefType(value=value):
            return "ref", term_of(value, params)
        case FuncType():
            return "function", *terms([*relay_type.arg_types, relay_type.ret_type])
        case TypeCall(func=GlobalTypeVar(name_hint=name), args=args):
            return "data", name, *terms(args)
        case GlobalTypeVar(name_hint=name):
            return "data", name
    return next((("param", i) for i, param in enumerate(params) if param is relay_type), ("any",))


def data_types_in(relay_type: Type, module: IRModule) -> list[TypeData]:
    """The definitions of all the data types that a value of this type may hold."""

    def named_in(types: object) -> list[TypeData]:
        return [module[header] for header in find_all(types, GlobalTypeVar)]

    return post_order(named_in(relay_type), lambda data: named_in(data.inputs))


def definitions_of(data_types: Sequence[TypeData]) -> Definitions:
    """Data types in the form that `runtime.evaluator.type_checks` takes."""
    return tuple(
        (
            data.header.name_hint,
            tuple(
                (each.name_hint, each.tag, tuple(term_of(t, data.type_vars) for t in each.inputs))
                for each in data.constructors
            ),
        )
        for data in data_types
    )
