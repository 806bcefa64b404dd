"""Parses the parts of Relay's text that hold no expression: types, literals and attributes."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from tensel import tir
from tensel.error import ModelError
from tensel.ir import dtype as dtypes
from tensel.ir.type import FuncType, GlobalTypeVar, TupleType, Type, TypeCall, TypeVar
from tensel.relay import ty
from tensel.relay.expr import Constant
from tensel.relay.text.metadata import Metadata
from tensel.relay.text.tokens import NUMBER, Token, Tokens

# The dtype of a number with each suffix.
SUFFIXES = {
    **{f"{kind[0]}{bits}": f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "bf16": "bfloat16",
    "f": "float32",
    "i": "int32",
}
_KEYWORD_VALUES = {"True": True, "False": False, "None": None, "nullptr": None}


class TypeParser:
    """A recursive descent parser. Each method reads one piece of syntax from `tokens`."""

    def __init__(self, tokens: Tokens, metadata: Metadata) -> None:
        self.tokens, self._metadata = tokens, metadata
        self.data_types: dict[str, GlobalTypeVar] = {}
        self._type_vars: ChainMap[str, TypeVar] = ChainMap()
        self._symbols: dict[str, tir.Var] = {}

    @contextmanager
    def type_params(self) -> Iterator[list[TypeVar]]:
        """Reads an optional `[a, b]`, and keeps those names in scope until the block ends."""
        tokens, params = self.tokens, {}
        for _ in tokens.items("]") if tokens.accept("[") else ():
            name = tokens.expect_kind("name", "a type parameter")
            if name.text in params:
                raise tokens.error(f"the type parameter {name.text} is declared twice", name)
            params[name.text] = TypeVar(name.text)
        self._type_vars.maps.insert(0, params)
        yield list(params.values())
        del self._type_vars.maps[0]

    def types(self, closing: str) -> list[Type]:
        return [self.type() for _ in self.tokens.items(closing)]

    def type(self) -> Type:
        tokens, first = self.tokens, self.tokens.peek()
        if tokens.accept("("):
            fields = self.types(")")
            return fields[0] if self._only_groups(fields) else TupleType(fields)
        if tokens.accept("?") or tokens.accept("_"):
            return ty.IncompleteType()
        if tokens.accept("fn"):
            with self.type_params() as params:
                tokens.expect("(")
                inputs = self.types(")")
                tokens.expect("->")
                return FuncType(inputs, self.type(), params)
        name = tokens.expect_kind("name", "a type").text
        if name in self._type_vars:
            return self._type_vars[name]
        if name in self.data_types:
            return TypeCall(self.data_types[name], self.types("]") if tokens.accept("[") else ())
        if name == "Tensor":
            tokens.expect("[")
            tokens.expect("(")
            shape = [self._dimension() for _ in tokens.items(")")]
            tokens.expect(",")
            dtype = tokens.expect_kind("name", "a dtype").text
            tokens.expect("]")
            return tokens.attempt(lambda: ty.TensorType(shape, dtype), first)
        if name in ("ref", "Ref"):
            tokens.expect("(" if name == "ref" else "[")
            content = self.type()
            tokens.expect(")" if name == "ref" else "]")
            return ty.RefType(content)
        try:
            return ty.scalar_type(name)
        except (ModelError, TypeError):
            raise tokens.error(f"unknown type {name}", first) from None

    def _only_groups(self, items: list[Any]) -> bool:
        """Whether the parentheses that were just closed are `(x)`, and not the tuple `(x,)`."""
        return len(items) == 1 and self.tokens.peek(-2).text != ","

    def _dimension(self) -> Any:
        """`?`, or a sum of products of numbers and symbols."""
        if self.tokens.accept("?"):
            return ty.Any()
        total = self._product()
        while self.tokens.peek().text in ("+", "-"):
            is_sum = self.tokens.take().text == "+"
            total = total + self._product() if is_sum else total - self._product()
        return total

    def _product(self) -> Any:
        tokens, token = self.tokens, self.tokens.peek()
        if tokens.accept("("):
            factor = self._dimension()
            tokens.expect(")")
        elif token.text == "meta":
            factor = self.meta()
        elif token.kind == "name":
            factor = self._symbols.setdefault(tokens.take().text, tir.SizeVar(token.text, "int64"))
        else:
            factor = self._number(tokens.expect_kind("number", "a dimension"))[0]
        if not isinstance(factor, int | tir.PrimExpr):
            raise tokens.error("a dimension must be an integer", token)
        return factor * self._product() if tokens.accept("*") else factor

    def meta(self) -> Any:
        """The node that `meta[key][index]` stands for."""
        tokens, first = self.tokens, self.tokens.take()
        tokens.expect("[")
        key = tokens.expect_kind("name", "a type key").text
        tokens.expect("]")
        tokens.expect("[")
        index = tokens.expect_kind("number", "an index").text
        tokens.expect("]")
        if not index.isdigit() or int(index) >= len(self._metadata.get(key, ())):
            advice = "astext() writes it after the program"
            raise tokens.error(f"the metadata has no meta[{key}][{index}]: {advice}", first)
        return self._metadata[key][int(index)]

    def _number(self, token: Token) -> tuple[int | float, str | None]:
        """The value of a number, and the dtype that its suffix names, if it has one."""
        parts = NUMBER.fullmatch(token.text)
        assert parts is not None
        digits, suffix = parts.groups()
        if suffix and suffix not in SUFFIXES:
            raise self.tokens.error(f"no dtype has the suffix {suffix}", token)
        dtype = SUFFIXES.get(suffix)
        if dtype and dtypes.is_integer(dtype) and not digits.isdigit():
            raise self.tokens.error(f"{digits} is not an integer", token)
        is_integer = digits.isdigit() and not (dtype and dtypes.is_float(dtype))
        return int(digits) if is_integer else float(digits), dtype

    def scalar(self, sign: int) -> Constant:
        """A number as a constant. With no suffix it is float32, or int32 if that can hold it."""
        token = self.tokens.take()
        value, dtype = self._number(token)
        value = -value if sign < 0 else value
        if isinstance(value, int):
            dtype = dtype or ("int32" if -(2**31) <= value < 2**31 else "int64")
            low, high = dtypes.integer_range(dtype)
            fits = low <= value <= high
        else:
            dtype = dtype or "float32"
            with np.errstate(over="ignore"):
                rounded = np.array(value, dtypes.to_numpy(dtype))
            fits = token.text.startswith("inf") or not np.isinf(rounded)
        if not fits:
            raise self.tokens.error(f"{value} is out of the range of {dtype}", token)
        return Constant(np.array(value, dtypes.to_numpy(dtype)), self.tokens.span(token))

    def at_attribute(self) -> bool:
        return self.tokens.peek().kind in ("name", "string") and self.tokens.peek(1).text == "="

    def attribute(self, attributes: dict[str, Any]) -> None:
        """Reads `name=value` into `attributes`."""
        token = self.tokens.take()
        name = token.text if token.kind == "name" else self.tokens.unquoted(token)
        if name in attributes:
            raise self.tokens.error(f"the attribute {name} is given twice", token)
        self.tokens.expect("=")
        attributes[name] = self._attribute_value()

    def _attribute_value(self) -> Any:
        tokens, token = self.tokens, self.tokens.peek()
        if token.text in ("[", "("):
            closing = "]" if tokens.take().text == "[" else ")"
            return tuple(self._attribute_value() for _ in tokens.items(closing))
        if tokens.accept("-"):
            return -self._number(tokens.expect_kind("number", "a number"))[0]
        if token.kind == "number":
            return self._number(tokens.take())[0]
        if token.kind == "string":
            return tokens.unquoted(tokens.take())
        if token.text in _KEYWORD_VALUES:
            return _KEYWORD_VALUES[tokens.take().text]
        if token.kind == "name":
            return self._dimension() if token.text != "meta" else self.meta()
        raise tokens.expected("the value of an attribute")
