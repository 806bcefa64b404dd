"""Checks data, references and functions that pass between Python and a statically typed program.

A value is checked once, on its way in, so the program checks nothing. A type is written as a term:

    ("tensor", dtype, dims)     ("tuple", *fields)    ("ref", content)    ("any",)
    ("data", name, *arguments)  ("function", *params, result)             ("param", position)

A definition is a data type's name and its constructors, each a name, a tag and the terms of its
fields. Only there does "param" occur. A dimension is a size, or "?".
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from tensel.error import ArgumentError
from tensel.importing.lazy import lazy_attribute
from tensel.runtime.artifact import TensorSpec
from tensel.runtime.cuda.tensor import CudaTensor, conform, to_gpu
from tensel.runtime.values import marshal
from tensel.runtime.values.objects import ConstructorName, ConstructorValue, RefValue, name_of
from tensel.runtime.values.tensor import Tensor

Term = tuple[Any, ...]
Definitions = tuple[tuple[str, tuple[tuple[str, int, tuple[Term, ...]], ...]], ...]


class _Types:
    """Interns types, on demand: a recursive generic data type may lead to infinitely many."""

    def __init__(self, definitions: Definitions) -> None:
        self.definitions = dict(definitions)
        self._made: dict[Any, Type] = {}

    def get(self, term: Term, arguments: Sequence[Type] = ()) -> Type:
        kind, *rest = term
        if kind == "param":
            return arguments[int(rest[0])]
        plain = {"tensor": 2, "data": 1}.get(kind, 0)
        key = kind, tuple(rest[:plain]), tuple(self.get(each, arguments) for each in rest[plain:])
        return self._made.get(key) or self._made.setdefault(key, Type(self, *key))


types_of = lru_cache(256)(_Types)


@dataclass(eq=False)
class Type:
    """A term, resolved. `details` are a tensor's dtype and dimensions, or a data type's name."""

    types: _Types
    kind: str
    details: tuple[Any, ...]
    parts: tuple[Type, ...]

    @lazy_attribute
    def constructors(self) -> dict[int, tuple[ConstructorName, tuple[Type, ...]]]:
        """For each tag, the constructor and the types of its fields."""
        return {
            tag: (ConstructorName(name, tag), tuple(self.types.get(t, self.parts) for t in terms))
            for name, tag, terms in self.types.definitions[self.details[0]]
        }

    @lazy_attribute
    def dtype(self) -> np.dtype:
        return marshal.numpy_dtype(self.details[0])

    def __str__(self) -> str:
        parts = ", ".join(map(str, self.parts))
        match self.kind:
            case "tensor":
                return f"Tensor[{marshal.show_dims(self.details[1])}, {self.details[0]}]"
            case "data":
                return f"{self.details[0]}[{parts}]" if parts else str(self.details[0])
            case "function":
                return f"fn({', '.join(map(str, self.parts[:-1]))}) -> {self.parts[-1]}"
        return {"tuple": f"({parts})", "ref": f"ref({parts})"}.get(self.kind, "any")


class _TypeMismatch(Exception):
    """A value is not of its type. The message is a predicate, such as "must be a tuple"."""


class _Conversion:
    """Checks and copies one value on its way into or out of the program, without recursion on data.

    A reference keeps its identity, and its content is converted in place.
    """

    def __init__(self, is_inward: bool, place: str) -> None:
        self._is_inward, self._place = is_inward, place
        self._copies: dict[tuple[int, Type], tuple[Any, Any]] = {}
        self._unfinished: list[tuple[Any, tuple[Type, ...]]] = []

    def run(self, value: Any, wanted: Type) -> Any:
        visit, holder = self._visit, None
        try:
            result = visit(value, wanted)
            while self._unfinished:
                holder, types = self._unfinished.pop()
                if isinstance(holder, RefValue):
                    holder.value = visit(holder.value, *types)
                else:
                    holder.fields = tuple(map(visit, holder.fields, types))
        except _TypeMismatch as mismatch:
            place = self._place
            if isinstance(holder, RefValue):
                place = f"the content of a reference in {place}"
            elif holder is not None:
                place = f"a field of {name_of(holder)} in {place}"
            raise ArgumentError(f"{place} {mismatch}") from None
        return result

    def _visit(self, value: Any, wanted: Type) -> Any:
        kind = wanted.kind
        if kind == "data" or kind == "ref":
            if (known := self._copies.get(key := (id(value), wanted))) is None:
                copy = self._data(value, wanted) if kind == "data" else self._ref(value, wanted)
                known = self._copies[key] = value, copy  # Holding `value` keeps its id unique.
            return known[1]
        if kind == "tensor":
            if self._is_inward:
                return _tensor(value, wanted)
            return to_gpu(value) if isinstance(value, CudaTensor) else Tensor(np.array(value))
        if kind == "tuple":
            if not isinstance(value, tuple | list) or len(value) != len(wanted.parts):
                raise _TypeMismatch(f"must be a tuple {wanted}, not {_describe(value)}")
            return tuple(map(self._visit, value, wanted.parts))
        return self._function(value, wanted) if kind == "function" else value

    def _data(self, value: Any, wanted: Type) -> ConstructorValue:
        found = wanted.constructors.get(value.tag) if isinstance(value, ConstructorValue) else None
        if found is None:
            raise _TypeMismatch(f"must be a value of {wanted}, not {_describe(value)}")
        constructor, types = found
        if getattr(value.constructor, "name_hint", constructor[0]) != constructor[0]:
            raise _TypeMismatch(f"must be a value of {wanted}, not {_describe(value)}")
        if len(value.fields) != len(types):
            counts = f"{len(value.fields)} fields, not {len(types)}"
            raise _TypeMismatch(f"is a {constructor.name_hint} with {counts}")
        copy = ConstructorValue(value.tag, value.fields, constructor)
        if types:
            self._unfinished.append((copy, types))
        return copy

    def _ref(self, value: Any, wanted: Type) -> RefValue:
        if not isinstance(value, RefValue):
            raise _TypeMismatch(f"must be a RefValue, of {wanted}, not {_describe(value)}")
        self._unfinished.append((value, wanted.parts))
        return value

    def _function(self, value: Any, wanted: Type) -> Any:
        if isinstance(value, _CheckedFunction) and value.signature is wanted:
            return value if value.is_from_python == self._is_inward else value.function
        if not callable(value):
            raise _TypeMismatch(f"must be a function, {wanted}, not {_describe(value)}")
        return _CheckedFunction(value, wanted, self._is_inward)


def _tensor(value: Any, wanted: Type) -> np.ndarray | CudaTensor:
    dtype, dims = wanted.details
    if type(value) is np.ndarray and value.shape == dims and value.dtype == wanted.dtype:
        return value
    if isinstance(value, ConstructorValue | RefValue):
        raise _TypeMismatch(f"must be a {wanted}, not {_describe(value)}")
    try:
        array: np.ndarray | CudaTensor = conform(value, TensorSpec("", dtype, dims), " ")
    except ArgumentError as error:
        raise _TypeMismatch(str(error).lstrip()) from None
    if any(dim not in ("?", size) for dim, size in zip(dims, array.shape, strict=True)):
        raise _TypeMismatch(f"must have shape {marshal.show_dims(dims)}, not {array.shape}")
    return array


def _describe(value: Any) -> str:
    if isinstance(value, ConstructorValue):
        return f"the constructor {name_of(value)}"
    size = f" of {len(value)}" if isinstance(value, tuple | list) else ""
    return f"{type(value).__name__}{size}"


@dataclass(frozen=True, eq=False, repr=False)
class _CheckedFunction:
    """Wraps a function that crossed the boundary, to convert its arguments and result."""

    function: Callable[..., Any]
    signature: Type
    is_from_python: bool

    def __call__(self, *args: Any) -> Any:
        *params, result = self.signature.parts
        if len(args) != len(params):
            raise ArgumentError(f"the function takes {len(params)} arguments, not {len(args)}")
        passed = [
            _Conversion(not self.is_from_python, f"argument {position}").run(*pair)
            for position, pair in enumerate(zip(args, params, strict=True))
        ]
        place = "the result of a Python function"
        return _Conversion(self.is_from_python, place).run(self.function(*passed), result)

    def __repr__(self) -> str:
        return f"<closure {self.signature}>"


def admit(term: Term, definitions: Definitions, place: str, value: Any) -> Any:
    """Checks and converts a value from Python. `place` names it in error messages."""
    return _Conversion(True, place).run(value, types_of(definitions).get(term))


def export(term: Term, definitions: Definitions, value: Any) -> Any:
    """Converts a result for Python: tensors are copied, and functions check their arguments."""
    return _Conversion(False, "the result").run(value, types_of(definitions).get(term))
