"""Structural equality and hashing, up to the renaming of bound variables (alpha-equivalence).

Neither recurses, so both take expressions of any depth. Floats compare by their bits.

Both memoise, so their time is linear in the distinct nodes however those are shared. A memoised
result expires when its scope closes, since the node's variables may be bound differently in the
next scope. A node that is met again after that is memoised under its context: the node together
with the current bindings of its outer variables.
"""

from __future__ import annotations

import hashlib
import struct
import zlib
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from tensel.error import ModelError
from tensel.ir import summary
from tensel.ir.node import SEQUENCES, Node
from tensel.ir.scoping import Scoping, own_variables

# The way from the root to a value, as a linked list: (parent, step).
_Path = tuple[Any, str | int] | None

# The role of a variable: a use, or a definition in a `binds` or a `patterns` field. The last value
# is no role, but a marker on the work stack.
_USE, _BINDER, _PATTERN, _END_OF_SCOPE = range(4)

# The leaves that are their own keys.
_PLAIN = str, int, type(None)


def structural_equal(lhs: object, rhs: object, map_free_vars: bool = False) -> bool:
    """Whether two pieces of IR are the same but for names, spans and renamed bound variables.

    With `map_free_vars`, free variables may be renamed too.
    """
    return lhs is rhs or _first_difference(lhs, rhs, map_free_vars) is None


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
    """The path to the first mismatch and the two values there, or None if there is none.

    `partner` maps the id of each left variable to its right one, and `taken` holds the ids of those
    right variables, so the pairing stays one to one.
    """
    partner: dict[int, Node] = {}
    taken: set[int] = set()
    # What the open scopes have defined and compared, in order, to be forgotten as each closes.
    defined: list[int] = []
    compared: dict[tuple[int, int], None] = {}
    expired: set[tuple[int, int]] = set()
    contexts: set[Hashable] = set()
    scoping = Scoping()

    def is_repeat(left: Node, right: Node, role: int) -> bool:
        """Whether the nodes were compared in this context already, and bind nothing new."""
        partners = [partner.get(each) for each in scoping.outer_variables(left)]
        are_taken = [each in taken for each in scoping.outer_variables(right)]
        context = id(left), id(right), role, *map(id, partners), *are_taken
        if context in contexts:
            return left._is_scope or all(each is not None for each in partners)
        contexts.add(context)
        return False

    stack: list[tuple[Any, Any, int, _Path]] = [(lhs, rhs, _USE, None)]
    while stack:
        left, right, role, path = stack.pop()
        if role == _END_OF_SCOPE:
            while len(defined) > left:
                taken.remove(id(partner.pop(defined.pop())))
            while len(compared) > right:
                expired.add(compared.popitem()[0])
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
            elif (pair := (id(left), id(right))) in compared or (
                pair in expired and not left._is_leaf and is_repeat(left, right, role)
            ):
                continue
            compared[id(left), id(right)] = None
            if left._is_scope:
                stack.append((len(defined), len(compared), _END_OF_SCOPE, None))
            for name in reversed(left._compared):
                inner = _role_of(left, name, role)
                stack.append((getattr(left, name), getattr(right, name), inner, (path, name)))
        elif isinstance(left, tuple | list):
            if not isinstance(right, tuple | list) or len(left) != len(right):
                return path, left, right
            stack.extend((left[i], right[i], role, (path, i)) for i in range(len(left))[::-1])
        elif isinstance(right, Node | tuple | list) or not _same_leaf(left, right):
            return path, left, right
    return None


def _role_of(node: Node, name: str, role: int) -> int:
    """The role of a field, given that of its node."""
    if role == _PATTERN or name in node._patterns:
        return _PATTERN
    return _BINDER if name in node._binds else _USE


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

    Free variables count by their order of first occurrence, so the hash suits either setting of
    `map_free_vars`.
    """
    del map_free_vars
    return _Hasher().hash(root)


@dataclass
class _Scope:
    """An open scope, with the state that closing it restores."""

    height: int
    own: set[int]
    known: dict[int, int]
    known_count: int
    # The id of each variable bound here, with the outer label that it shadows, if any.
    defined: list[tuple[int, int | None]] = field(default_factory=list)


class _Opened(NamedTuple):
    """A value whose parts are being hashed."""

    seed: int
    part_count: int
    scopes_before: int
    context: Hashable


class _Hasher:
    """Hashes a variable as a label: its index among its scope's variables, and the scope's height.

    The height is how deeply scopes nest inside. Unlike the depth, it does not depend on what
    surrounds the scope, so a shared subtree has the same hash wherever it occurs.
    """

    def __init__(self) -> None:
        self._scoping = Scoping()
        self._labels: dict[int, int] = {}
        # The hashes of nodes with no scope inside, for as long as their labels are sure to hold.
        self._known: dict[int, int] = {}
        self._scopes = [_Scope(0, set(), self._known, 0)]
        self._met: set[int] = set()
        self._by_context: dict[Hashable, int] = {}
        self._free_count = self._scope_count = 0
        self._results: list[int] = []
        self._stack: list[tuple[Any, int, _Opened | None]] = []

    def hash(self, root: object) -> int:
        stack, results = self._stack, self._results
        stack.append((root, _USE, None))
        while stack:
            value, role, opened = stack.pop()
            if opened is not None:
                start = len(results) - opened.part_count
                results[start:] = [hash((opened.seed, *results[start:]))]
                if isinstance(value, Node):
                    self._close(value, role, opened)
            elif isinstance(value, Node):
                self._visit(value, role)
            elif isinstance(value, tuple | list):
                stack.append((value, role, _Opened(0, len(value), 0, None)))
                stack.extend((part, role, None) for part in reversed(value))
            else:
                results.append(_leaf_hash(value))
        return results[0]

    def _visit(self, node: Node, role: int) -> None:
        context = None
        if node._is_variable:
            is_own = role != _USE and id(node) in self._scopes[-1].own
            found = None if is_own else self._labels.get(id(node))
        elif (found := self._known.get(id(node))) is None and not node._is_leaf:
            if id(node) in self._met:
                context = self._context_key(node, role)
                if (found := self._by_context.get(context)) is not None:
                    self._scope_count += 1  # The skipped node may contain a scope.
            self._met.add(id(node))
        if found is not None:
            self._results.append(found)
            return
        seed = zlib.crc32(node.type_key.encode())
        self._stack.append(
            (node, role, _Opened(seed, len(node._compared), self._scope_count, context))
        )
        if node._is_scope:
            own, height = set(map(id, own_variables(node))), self._scoping.height(node)
            self._scopes.append(_Scope(height, own, self._known, len(self._known)))
            self._scope_count += 1
        for name in reversed(node._compared):
            self._stack.append((getattr(node, name), _role_of(node, name, role), None))

    def _context_key(self, node: Node, role: int) -> Hashable:
        """The memo key of `node` under the current bindings, or None if it may bind a variable."""
        labels = [self._labels.get(each) for each in self._scoping.outer_variables(node)]
        return (id(node), role, *labels) if node._is_scope or None not in labels else None

    def _close(self, node: Node, role: int, opened: _Opened) -> None:
        if node._is_variable:
            self._results[-1] = self._define(node, role, self._results[-1])
        elif node._is_scope:
            self._close_scope()
        elif self._scope_count == opened.scopes_before:
            self._known[id(node)] = self._results[-1]
        if opened.context is not None:
            self._by_context[opened.context] = self._results[-1]

    def _define(self, variable: Node, role: int, fields: int) -> int:
        if role == _USE:
            self._free_count += 1
            label = hash((fields, self._free_count))
        else:
            scope, outer = self._scopes[-1], self._labels.get(id(variable))
            label = hash((fields, scope.height, len(scope.defined)))
            scope.own.discard(id(variable))
            scope.defined.append((id(variable), outer))
            if outer is not None:  # Shadowing invalidates the memoised hashes.
                self._known = {}
        self._labels[id(variable)] = label
        return label

    def _close_scope(self) -> None:
        scope = self._scopes.pop()
        for variable, outer in reversed(scope.defined):
            if outer is None:
                del self._labels[variable]
            else:
                self._labels[variable] = outer
        self._known = scope.known
        while len(self._known) > scope.known_count:
            self._known.popitem()


def _leaf_hash(value: Any) -> int:
    if isinstance(value, np.ndarray):
        return hash((value.shape, zlib.crc32(_bytes_of(value).data)))
    if isinstance(value, int):
        return hash(value)
    return zlib.crc32(ascii(_leaf_key(value)).encode())


def exact_key(value: Any) -> Hashable:
    """A dictionary key for a small piece of IR, in which variables count by identity.

    The key does not keep those variables alive: the caller must, for as long as it uses the key.
    """
    if isinstance(value, Node):
        if value._is_variable:
            return Node, id(value)
        own = value.__dict__
        if (key := own.get("_exact_key")) is None:
            key = type(value), *[exact_key(getattr(value, name)) for name in value._compared]
            if value._summary != summary.ANYTHING:  # Then it holds no array, which may be large.
                own["_exact_key"] = key
        return key
    if isinstance(value, SEQUENCES):
        return tuple(map(exact_key, value))
    return value if isinstance(value, _PLAIN) else _leaf_key(value)


def fingerprint(function: Node) -> str:
    """A digest of a function without free variables, which is the same in every process.

    Equal digests mean structurally equal functions. This is several times faster than hashing and
    then comparing. But it recurses, and it tells apart two functions of which only one binds the
    same variable in two places.
    """
    own = function.__dict__
    if "_fingerprint" not in own:
        _number(function, numbers := dict[Hashable, int](), {})
        own["_fingerprint"] = hashlib.sha256(repr(list(numbers)).encode()).hexdigest()
    digest: str = own["_fingerprint"]
    return digest


def _number(value: Any, numbers: dict[Hashable, int], known: dict[int, int]) -> Hashable:
    """Adds the structurally distinct nodes to `numbers`. Each names its children by their numbers.

    `known` has the number of each node by its id.
    """
    if not isinstance(value, Node):
        if isinstance(value, SEQUENCES):
            return tuple([_number(item, numbers, known) for item in value])
        if isinstance(value, np.ndarray):
            return value.dtype.name, value.shape, hashlib.sha256(_bytes_of(value).data).hexdigest()
        return repr(value if isinstance(value, _PLAIN) else _leaf_key(value))
    if (number := known.get(id(value))) is None:
        key: list[Hashable] = [value.type_key]
        for name in value._compared:
            key.append(_number(getattr(value, name), numbers, known))
        if value._is_variable:
            key.append(len(numbers))
        number = known[id(value)] = numbers.setdefault(tuple(key), len(numbers))
    return number
