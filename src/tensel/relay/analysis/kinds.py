"""Kind checking: whether each part of a type is the sort of thing that its position needs.

A kind is the type of a type. For example, a tuple's field must have the kind `Type`, and the callee
of a `TypeCall` must have the kind `AdtHandle`, which is a data type's name.
"""

from __future__ import annotations

from collections.abc import Iterator

from tensel.error import ModelError
from tensel.ir.module import IRModule
from tensel.ir.traversal import post_order
from tensel.ir.type import FuncType, GlobalTypeVar, TupleType, Type, TypeCall, TypeKind, TypeVar
from tensel.relay.adt import TypeData
from tensel.relay.ty import IncompleteType, RefType, TypeConstraint, TypeRelation


def check_kind(t: Type, mod: IRModule | None = None) -> TypeKind:
    """The kind of a type. Raises if a part has the wrong one. `mod` defines the data types."""
    if not isinstance(t, Type):
        raise ModelError(f"only a type has a kind, not {type(t).__name__}")
    for whole in post_order(t, lambda whole: [part for part, _, _ in _parts(whole)]):
        for part, wanted, role in _parts(whole):
            if (kind := _kind(part)) != wanted:
                found = f"has kind {kind.name}" if kind is not None else "is not a type"
                raise ModelError(
                    f"in {whole}: {role} must have kind {wanted.name}, but {part} {found}"
                )
        if isinstance(whole, TypeCall):
            _check_call(whole, mod)
        elif isinstance(whole, TypeData):
            _check_constructors(whole)
    return TypeKind(_kind(t) or TypeKind.Type)


def _kind(t: object) -> TypeKind | None:
    match t:
        case TypeVar() | GlobalTypeVar() | IncompleteType():
            return t.kind
        case TypeConstraint():
            return TypeKind.Constraint
        case TypeData():
            return TypeKind.TypeData
    return TypeKind.Type if isinstance(t, Type) else None


def _parts(t: Type) -> Iterator[tuple[Type, TypeKind, str]]:
    """Each part of a type, with the kind that it must have and its role for error messages."""
    value = TypeKind.Type
    match t:
        case TupleType():
            yield from ((field, value, "a tuple's field") for field in t.fields)
        case RefType():
            yield t.value, value, "a reference's content"
        case FuncType():
            yield from ((arg, value, "a function's argument") for arg in t.arg_types)
            yield t.ret_type, value, "a function's result"
            yield from ((c, TypeKind.Constraint, "a constraint") for c in t.type_constraints)
        case TypeRelation():
            yield from ((arg, value, "a relation's argument") for arg in t.args)
        case TypeCall():
            yield t.func, TypeKind.AdtHandle, "the type that is called"
            yield from ((arg, value, "a type call's argument") for arg in t.args)
        case TypeData():
            yield t.header, TypeKind.AdtHandle, "a data type's name"
            yield from ((var, value, "a data type's variable") for var in t.type_vars)
            yield from ((i, value, "a constructor's input") for each in t.inputs for i in each)


def _check_call(call: TypeCall, mod: IRModule | None) -> None:
    if not isinstance(call.func, GlobalTypeVar) or mod is None or call.func not in mod:
        raise ModelError(f"in {call}: the module does not define {call.func}")
    if (wanted := len(mod[call.func].type_vars)) != len(call.args):
        raise ModelError(
            f"in {call}: the number of arguments of {call.func} is {wanted}, not {len(call.args)}"
        )


def _check_constructors(data: TypeData) -> None:
    names = set()
    for each in data.constructors:
        if each.belong_to != data.header:
            raise ModelError(f"in {data}: {each} belongs to {each.belong_to}, not {data.header}")
        if each.name_hint in names:
            raise ModelError(f"in {data}: two constructors are named {each}")
        names.add(each.name_hint)
