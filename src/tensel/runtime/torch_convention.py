"""The calling convention of an exported PyTorch program: nested, keyword and constant arguments."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from tensel.error import ArgumentError, UnsupportedError
from tensel.importing.lazy import lazy_attribute
from tensel.runtime.formats.archive import lists_to_tuples
from tensel.runtime.values.named_outputs import record


class Nesting(NamedTuple):
    """The structure of a nested value, which PyTorch calls a pytree.

    `kind` is "leaf", "tuple", "list" or "dict"; or "record" for any other class. Only `exact`,
    PyTorch's own `TreeSpec`, can rebuild such a class. A .tsl file has no `exact`, so a loaded
    model returns a named tuple instead.
    """

    kind: str
    keys: tuple[Any, ...] = ()
    children: tuple[Nesting, ...] = ()
    exact: Any = None

    @property
    def is_plain(self) -> bool:
        return self.kind != "record" and all(child.is_plain for child in self.children)

    def flatten(self, value: Any) -> list[Any]:
        if self.kind == "leaf":
            return [value]
        if self.exact is not None:
            return list(self.exact.flatten_up_to(value))
        pairs = zip(self.children, self._parts(value), strict=True)
        return [leaf for child, part in pairs for leaf in child.flatten(part)]

    def _parts(self, value: Any) -> Sequence[Any]:
        if isinstance(value, Mapping) and self.kind in ("dict", "record"):
            if value.keys() != set(self.keys):
                raise ValueError(f"expected the keys {list(self.keys)}, not {list(value)}")
            return [value[key] for key in self.keys]
        if self.kind != "dict" and isinstance(value, list if self.kind == "list" else tuple):
            if len(value) != len(self.children):
                raise ValueError(f"expected {len(self.children)} items, not {len(value)}")
            return value
        if self.kind == "record" and all(hasattr(value, str(key)) for key in self.keys):
            return [getattr(value, key) for key in self.keys]
        raise ValueError(f"expected a {self.kind}, not {type(value).__name__}")

    def unflatten(self, leaves: Iterator[Any]) -> Any:
        if self.kind == "leaf":
            return next(leaves)
        if self.exact is not None:
            return self.exact.unflatten(list(islice(leaves, self.exact.num_leaves)))
        parts = [child.unflatten(leaves) for child in self.children]
        if self.kind == "record":
            return record(tuple(map(str, self.keys)), parts)
        if self.kind == "dict":
            return dict(zip(self.keys, parts, strict=True))
        return parts if self.kind == "list" else tuple(parts)

    def rows(self, is_exact: bool) -> list[Any]:
        """The structure as nested lists, which JSON can hold unless `is_exact`."""
        if not is_exact and not _is_json(self.keys):
            raise UnsupportedError(
                f"cannot save the model: a file cannot hold the keys {list(self.keys)}. "
                "Such a model can be pickled"
            )
        children = [child.rows(is_exact) for child in self.children]
        return [self.kind, self.keys, children, self.exact if is_exact else None]


def _is_json(key: Any) -> bool:
    if type(key) is tuple:
        return all(map(_is_json, key))
    return key is None or type(key) in (str, int, float, bool)


def _nesting_from_rows(rows: Sequence[Any]) -> Nesting:
    kind, keys, children, exact = rows
    return Nesting(kind, lists_to_tuples(keys), tuple(map(_nesting_from_rows, children)), exact)


class Layout(NamedTuple):
    """An input must be dense, with its axes in this order from the outermost in memory."""

    name: str
    order: tuple[int, ...]
    starts_its_storage: bool


@dataclass(frozen=True)
class Convention:
    """Maps a program's nested arguments to the model's flat inputs, and its outputs back."""

    # The names of the parameters. As in Python, those after a "*" are keyword-only.
    parameters: tuple[str, ...]
    # The structure of the arguments, a tuple with an item for each parameter; and of the result.
    taken: Nesting
    given: Nesting
    # For each leaf of `taken`: None for an input, or the name and value of a baked-in constant.
    fixed: tuple[tuple[str, Any] | None, ...]
    # For each leaf of `given`: "tensor", "complex" or "number" for an output, or a tuple of a
    # constant.
    returned: tuple[str | tuple[Any], ...]
    # The inputs that the program writes to. Their new values follow its own results.
    written: tuple[str, ...]
    # The inputs whose layout decides the program's result, as through `as_strided`.
    layouts: tuple[Layout, ...] = ()
    # Pairs of inputs that were one example tensor at the export. The program reads only the second
    # of each pair.
    merged: tuple[tuple[str, str], ...] = ()
    # The model takes these as real tensors, with a last axis for the two parts.
    complex_inputs: tuple[str, ...] = ()

    def description(self, is_exact: bool = False) -> dict[str, Any]:
        """The fields as plain data, which JSON can hold unless `is_exact`."""
        plain = {field.name: getattr(self, field.name) for field in fields(self)}
        plain["layouts"] = tuple(map(tuple, self.layouts))
        return plain | {"taken": self.taken.rows(is_exact), "given": self.given.rows(is_exact)}

    @staticmethod
    def described(description: Mapping[str, Any]) -> Convention:
        """The inverse of `description`."""
        readers: dict[str, Any] = dict.fromkeys(("taken", "given"), _nesting_from_rows)
        return Convention(
            **{n: readers.get(n, lists_to_tuples)(each) for n, each in description.items()}
        )

    @lazy_attribute
    def _signature(self) -> inspect.Signature:
        kind: Any = inspect.Parameter.POSITIONAL_OR_KEYWORD
        parameters = []
        for name in self.parameters:
            if name == "*":
                kind = inspect.Parameter.KEYWORD_ONLY
            else:
                parameters.append(inspect.Parameter(name, kind))
        return inspect.Signature(parameters)

    def flatten(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        try:
            values = tuple(self._signature.bind(*args, **kwargs).arguments.values())
        except TypeError as error:
            raise ArgumentError(f"the program takes {self._signature}: {error}") from None
        try:
            leaves = self.taken.flatten(values)
        except ValueError as error:
            raise ArgumentError(
                f"the arguments are not nested as they were exported: {error}"
            ) from None
        inputs = []
        for leaf, fixed in zip(leaves, self.fixed, strict=True):
            if fixed is None:
                inputs.append(leaf)
            elif not _is_same(leaf, fixed[1]):
                raise ArgumentError(f"{fixed[0]!r} was exported as {fixed[1]!r}, not {leaf!r}")
        return inputs

    def unflatten(self, outputs: Sequence[np.ndarray]) -> Any:
        found = iter(outputs)

        def leaf(kind: str | tuple[Any]) -> Any:
            if not isinstance(kind, str):
                return kind[0]
            return next(found).item() if kind == "number" else next(found)

        return self.given.unflatten(map(leaf, self.returned))


def _is_same(given: Any, fixed: Any) -> bool:
    is_plain = isinstance(given, int | float | str | np.generic | None)
    return is_plain and bool(given == fixed or repr(given) == repr(fixed))  # repr matches NaN.
