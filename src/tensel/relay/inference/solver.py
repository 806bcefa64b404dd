"""Unification with an occurs check, and a worklist of conditions that wait for types.

A *hole* is a unification variable: an `IncompleteType` for a type, or a `DimHole` for a dimension.
A *condition* is a check that may have to wait until some holes are filled.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tensel import arith, tir
from tensel.error import ModelError
from tensel.ir.node import Node
from tensel.ir.structural import structural_equal
from tensel.ir.traversal import children, map_children, post_order, walk
from tensel.ir.type import FuncType, TupleType, Type, TypeCall
from tensel.relay import ty


class DimHole(tir.Var):
    """An unknown dimension: the value that a symbol of the callee's signature has at one call."""


Hole = ty.IncompleteType | DimHole

# A condition checks as much as it can, and returns the holes that it waits for: none once it is
# done.
Condition = Callable[[], Sequence[Node]]


class Mismatch(ModelError):
    """Two types cannot be unified. The message is empty if the types themselves show why."""


def _with_parts(node: Any, new: Mapping[int, Node]) -> Any:
    """`node` with the children whose ids are in `new` replaced. Arithmetic on `Any` is `Any`."""
    if not isinstance(node, tir.PrimExpr):
        return map_children(node, lambda part: new.get(id(part), part))
    if any(isinstance(new.get(id(part)), ty.Any) for part in children(node)):
        return ty.Any()

    def operand(old: Node) -> Any:
        part: Any = new.get(id(old), old)
        return part.astype(old.dtype) if isinstance(old, tir.PrimExpr) else part

    result = map_children(node, operand)
    return result if result is node else arith.Analyzer().simplify(result)


def substitute(t: Type, values: Mapping[int, Node]) -> Any:
    """Replaces variables, given by id, except under a signature that binds them again."""

    def shadowed(node: Node) -> set[int]:
        return {*map(id, node.type_params)} & values.keys() if isinstance(node, FuncType) else set()

    done = dict(values)
    for node in post_order(t, lambda node: () if shadowed(node) else children(node)):
        if own := shadowed(node):
            done[id(node)] = substitute(node, {k: v for k, v in values.items() if k not in own})
        elif id(node) not in done:
            done[id(node)] = _with_parts(node, done)
    return done[id(t)]


def instantiate(
    signature: FuncType, args: Sequence[Type], symbols: Sequence[tir.Var] = ()
) -> FuncType:
    """A signature with `args` for its type parameters, and new holes for `symbols`."""
    values: dict[int, Node] = {id(symbol): DimHole(symbol.name, symbol.dtype) for symbol in symbols}
    values |= {id(param): arg for param, arg in zip(signature.type_params, args, strict=True)}
    result: FuncType = (
        substitute(signature.replace(type_params=()), values) if values else signature
    )
    return result


def instantiate_with_holes(signature: FuncType) -> FuncType:
    """A signature with a new hole for each of its type parameters."""
    return instantiate(signature, [ty.IncompleteType(each.kind) for each in signature.type_params])


class Solver:
    """The solutions of holes, as a union-find structure, and the conditions that wait."""

    def __init__(self) -> None:
        # By the id of a node: the value of each filled hole, and a cache of the types that
        # `resolve` found to have no holes left. Each entry keeps its node alive, so that the id is
        # not reused.
        self._solutions: dict[int, tuple[Node, Any]] = {}
        self._resolved: dict[int, tuple[Node, Any]] = {}
        self._waiting: dict[int, list[Condition]] = defaultdict(list)
        self._ready: deque[Condition] = deque()
        self.pending: dict[Condition, Sequence[Node]] = {}

    def find(self, node: Any) -> Any:
        """The value of a filled hole, following chains of holes. Any other node is unchanged."""
        path = []
        while id(node) in self._solutions:
            path.append(node)
            node = self._solutions[id(node)][1]
        for hole in path[:-1]:
            self._solutions[id(hole)] = hole, node
        return node

    def _parts(self, node: Node) -> Sequence[Node]:
        if id(node) in self._resolved:
            return ()
        return [self.find(node)] if id(node) in self._solutions else children(node)

    def resolve(self, root: Node) -> tuple[Any, list[Node]]:
        """`root` with every filled hole replaced by its value, and the holes that are left."""
        if known := self._resolved.get(id(root)):
            return known[1], []
        done: dict[int, Any] = {}
        holes: list[Node] = []
        for node in post_order(root, self._parts):
            if known := self._resolved.get(id(node)):
                done[id(node)] = known[1]
                continue
            if id(node) in self._solutions:
                result = done[id(self.find(node))]
            elif isinstance(node, Hole):
                result = node
                holes.append(node)
            else:
                result = _with_parts(node, done)
            done[id(node)] = result
            is_open = isinstance(result, Hole)
            if not is_open and all(id(part) in self._resolved for part in self._parts(node)):
                self._resolved[id(node)] = node, result
                self._resolved[id(result)] = result, result
        return done[id(root)], holes

    def require(self, condition: Condition) -> None:
        """Runs a condition now, and again whenever a hole that it waits for is filled."""
        if holes := condition():
            self.pending[condition] = holes
            for hole in holes:
                self._waiting[id(hole)].append(condition)

    def propagate(self) -> None:
        """Retries the conditions whose holes have been filled, until none makes progress."""
        while self._ready:
            condition = self._ready.popleft()
            if self.pending.pop(condition, None):
                self.require(condition)

    def fill(self, hole: Node, value: Node) -> None:
        """Solves `hole` as `value`, and queues the conditions that waited for it."""
        if any(other is hole for other in self.resolve(value)[1]):
            raise Mismatch("a type cannot contain itself")
        self._solutions[id(hole)] = hole, value
        self._ready += self._waiting.pop(id(hole), ())

    def unify(self, actual: Type, expected: Type, defer_dims: Callable[[Any, Any], None]) -> None:
        """Makes two types equal, or raises `Mismatch`. A generic `actual` may be instantiated.

        `defer_dims` is called with each pair of dimensions that cannot be compared yet.
        """
        seen: dict[tuple[int, int], object] = {}
        stack: list[tuple[Any, Any]] = [(actual, expected)]
        while stack:
            a, b = map(self.find, stack.pop())
            if a is b or (id(a), id(b)) in seen:
                continue
            seen[id(a), id(b)] = a, b
            if isinstance(a, tir.PrimExpr):
                if self.unify_dims(a, b):
                    defer_dims(a, b)
            elif isinstance(b, ty.IncompleteType):
                self.fill(b, a)
            elif isinstance(a, ty.IncompleteType):
                self.fill(a, b)
            else:
                stack += reversed(self._pairs(a, b))

    def _pairs(self, a: Type, b: Type) -> list[tuple[Any, Any]]:
        """The pairs of parts to unify, or `Mismatch` if the outermost forms differ."""
        left: Sequence[Any]
        right: Sequence[Any]
        match a, b:
            case ty.TensorType(), ty.TensorType() if a.dtype == b.dtype:
                left, right = a.shape, b.shape
            case (
                (TupleType(), TupleType()) | (ty.RefType(), ty.RefType()) | (TypeCall(), TypeCall())
            ):
                left, right = children(a), children(b)
            case FuncType(), FuncType():
                if a.type_params:
                    a = instantiate_with_holes(self.resolve(a)[0])
                left = [*b.arg_types, a.ret_type, *a.type_constraints]
                right = [*a.arg_types, b.ret_type, *b.type_constraints]
                if len(a.arg_types) != len(b.arg_types):
                    raise Mismatch("")
            case ty.TypeRelation(), ty.TypeRelation() if a.func == b.func:
                left, right = a.args, b.args
            case _ if a == b:
                return []
            case _:
                raise Mismatch("")
        if len(left) != len(right):
            raise Mismatch("")
        return list(zip(left, right, strict=True))

    def unify_dims(self, a: tir.PrimExpr, b: tir.PrimExpr) -> list[Node]:
        """Makes two dimensions equal, or returns the holes to wait for. `Any` matches all."""
        a, holes_in_a = self.resolve(a)
        b, holes_in_b = self.resolve(b)
        for hole, value in (b, a), (a, b):
            if isinstance(hole, DimHole) and hole is not value:
                self.fill(hole, value)
                return []
        if isinstance(a, ty.Any) or isinstance(b, ty.Any) or same_dim(a, b):
            return []
        if holes_in_a or holes_in_b:
            return holes_in_a + holes_in_b
        raise Mismatch("")


def same_dim(a: tir.PrimExpr, b: tir.PrimExpr) -> bool:
    """Whether two dimensions are provably equal, whatever integer dtype their symbols have."""
    if structural_equal(a, b):
        return True
    if isinstance(a, tir.IntImm) and isinstance(b, tir.IntImm):
        return a.value == b.value
    analyzer = arith.Analyzer()
    return analyzer.can_prove_equal(*(analyzer.simplify(dim.astype("int64")) for dim in (a, b)))


def symbols(t: Type) -> list[tir.Var]:
    """The symbols in the shapes of a type."""
    return [n for n in walk(t) if isinstance(n, tir.Var) and not isinstance(n, DimHole)]
