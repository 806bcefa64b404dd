"""Equality and hashing up to the renaming of bound variables.

Neither recurses, so both take expressions of any depth. Floats compare by their bits.
"""

from __future__ import annotations

import struct
import zlib
from collections.abc import Hashable
from typing import Any

import numpy as np

from tensel.error import ModelError
from tensel.ir.node import Node

# The way from the root to a value, as a linked list: (parent, step).
_Path = tuple[Any, str | int] | None

# What the place of a value makes of the variables in it; and the mark that closes a scope.
_USE, _BINDER, _PATTERN, _END_OF_SCOPE = range(4)


def structural_equal(lhs: object, rhs: object, map_free_vars: bool = False) -> bool:
    """Whether two pieces of IR are the same but for names, spans and renamed bound variables.

    With `map_free_vars`, free variables may be renamed too.
    """
    return _first_difference(lhs, rhs, map_free_vars) is None


def assert_structural_equal(lhs: object, rhs: object, map_free_vars: bool = False) -> None:
    """Raises a `ValueError` that shows the first difference, if there is one."""
    difference = _first_difference(lhs, rhs, map_free_vars)
    if difference is not None:
        path, left, right = difference
        steps = []
        while path is not None:
            path, step = path
            steps.append(f"[{step}]" if isinstance(step, int) else f".{step}")
        where = "".join(reversed(steps))
        raise ModelError(f"not structurally equal at <root>{where}:\n{left!r}\nagainst\n{right!r}")


def _first_difference(lhs: Any, rhs: Any, map_free: bool) -> tuple[_Path, Any, Any] | None:
    partner: dict[int, Node] = {}
    taken: set[int] = set()
    # What the open scopes have defined and compared, in order, to be forgotten as each closes.
    defined: list[int] = []
    compared: dict[tuple[int, int], None] = {}
    stack: list[tuple[Any, Any, int, _Path]] = [(lhs, rhs, _USE, None)]
    while stack:
        left, right, role, path = stack.pop()
        if role == _END_OF_SCOPE:
            while len(defined) > left:
                taken.remove(id(partner.pop(defined.pop())))
            while len(compared) > right:
                compared.popitem()
        elif isinstance(left, Node):
            if type(left) is not type(right):
                return path, left, right
            if left._is_variable:
                if partner.get(id(left)) is right:
                    continue
                may_pair = role != _USE or map_free or left is right
                if id(left) in partner or id(right) in taken or not may_pair:
                    return path, left, right
                partner[id(left)] = right
                taken.add(id(right))
                if role != _USE:
                    defined.append(id(left))
            elif (id(left), id(right)) in compared:
                continue
            compared[id(left), id(right)] = None
            if left._is_scope:
                stack.append((len(defined), len(compared), _END_OF_SCOPE, None))
            for name in reversed(left._compared):
                in_pattern = role == _PATTERN or name in left._patterns
                inner = _PATTERN if in_pattern else _BINDER if name in left._binds else _USE
                stack.append((getattr(left, name), getattr(right, name), inner, (path, name)))
        elif isinstance(left, tuple | list):
            if not isinstance(right, tuple | list) or len(left) != len(right):
                return path, left, right
            stack.extend((left[i], right[i], role, (path, i)) for i in range(len(left))[::-1])
        elif isinstance(right, Node | tuple | list) or not _same_leaf(left, right):
            return path, left, right
    return None


def _same_leaf(left: Any, right: Any) -> bool:
    if left is right:
        return True
    if isinstance(left, np.ndarray) and isinstance(right, np.ndarray):
        alike = left.dtype == right.dtype and left.shape == right.shape
        return alike and np.array_equal(_bytes_of(left), _bytes_of(right))
    return _leaf_key(left) == _leaf_key(right)


def _bytes_of(array: np.ndarray) -> np.ndarray:
    return np.ravel(array).view(np.uint8)


def _leaf_key(value: Any) -> Hashable:
    if isinstance(value, float):
        return b"nan" if value != value else struct.pack("d", value)
    if isinstance(value, np.ndarray):
        return value.dtype.name, value.shape, value.tobytes()
    key: Hashable = value
    return key


def structural_hash(root: object, map_free_vars: bool = False) -> int:
    """A hash that structurally equal IR shares, and that is the same in every process.

    Variables count by their order of first occurrence in the open scopes, free ones too, so the
    hash suits either setting of `map_free_vars`.
    """
    del map_free_vars
    known: dict[int, int] = {}
    results: list[int] = []
    variables = scopes = 0
    # An entry is a value to open, or one to close: then with its seed, its number of parts, and
    # the counts of known nodes, variables and scopes when it was opened.
    stack: list[tuple[Any, tuple[int, ...] | None]] = [(root, None)]
    while stack:
        value, closing = stack.pop()
        if closing is not None:
            seed, count, known_before, variables_before, scopes_before = closing
            start = len(results) - count
            results[start:] = [hash((seed, *results[start:]))]
            if isinstance(value, Node) and value._is_scope:
                variables = variables_before
                while len(known) > known_before:
                    known.popitem()
            # The hash of anything with a scope inside depends on where it stands.
            elif isinstance(value, Node) and (value._is_variable or scopes == scopes_before):
                known[id(value)] = results[-1]
        elif id(value) in known:
            results.append(known[id(value)])
        elif isinstance(value, Node | tuple | list):
            seed, parts, before = 0, value, (len(known), variables, scopes)
            if isinstance(value, Node):
                variables += value._is_variable
                scopes += value._is_scope
                seed = zlib.crc32(value.type_key.encode(), variables if value._is_variable else 0)
                parts = [getattr(value, name) for name in value._compared]
            assert not isinstance(parts, Node)
            stack.append((value, (seed, len(parts), *before)))
            stack.extend((part, None) for part in reversed(parts))
        elif isinstance(value, np.ndarray):
            results.append(hash((value.shape, zlib.crc32(_bytes_of(value).data))))
        elif isinstance(value, int):
            results.append(hash(value))
        else:
            results.append(zlib.crc32(ascii(_leaf_key(value)).encode()))
    return results[0]


def exact_key(value: Any) -> Hashable:
    """A dictionary key for a small piece of IR, in which variables count by identity.

    The key does not keep those variables alive: the caller must, for as long as it uses the key.
    """
    if isinstance(value, Node):
        if value._is_variable:
            return Node, id(value)
        return type(value), *(exact_key(getattr(value, name)) for name in value._compared)
    if isinstance(value, tuple | list):
        return tuple(exact_key(item) for item in value)
    return _leaf_key(value)
