"""Where each node of a DAG belongs: in the innermost region that holds all its uses."""

from __future__ import annotations

from collections import Counter, defaultdict

from tensel.relay.expr import Expr, Var
from tensel.relay.traversal import post_order, split, subexpressions


class Scope:
    """A node of the tree of regions. `_far` skips up it, so a search takes logarithmic time."""

    def __init__(self, parent: Scope | None = None) -> None:
        self.depth: int = parent.depth + 1 if parent else 0
        self._parent: Scope = parent or self
        self._far: Scope = self._parent
        if parent and (far := parent._far).depth * 2 == parent.depth + far._far.depth:
            self._far = far._far

    def _ancestor(self, depth: int) -> Scope:
        scope = self
        while scope.depth > depth:
            scope = scope._far if scope._far.depth >= depth else scope._parent
        return scope

    def holds(self, other: Scope) -> bool:
        return other._ancestor(self.depth) is self

    def common(self, other: Scope) -> Scope:
        """The innermost scope that holds both."""
        a, b = self._ancestor(other.depth), other._ancestor(self.depth)
        while a is not b:
            a, b = (a._parent, b._parent) if a._far is b._far else (a._far, b._far)
        return a


class Scopes:
    """The scopes of an expression. Tables of nodes go by identity."""

    def __init__(self, root: Expr) -> None:
        self.order: list[Expr] = post_order(root, subexpressions)
        self.top = Scope()
        self.home: dict[int, Scope] = {}
        self.opened: dict[int, list[Scope]] = defaultdict(list)
        self.uses: Counter[int] = Counter()
        self.binders: dict[Var, list[Scope]] = {}
        self.free: set[Var] = set()
        self._use(root, self.top)
        for node in reversed(self.order):
            operands, regions = split(node)
            for operand in operands:
                self._use(operand, self.home[id(node)])
            for region in regions:
                self.opened[id(node)].append(inner := Scope(self.home[id(node)]))
                for var in region.binds:
                    self.binders.setdefault(var, []).append(inner)
                for part in region.parts:
                    self._use(part, inner)

    def _use(self, node: Expr, scope: Scope) -> None:
        self.uses[id(node)] += 1
        self.home[id(node)] = scope.common(self.home.get(id(node), scope))
        if isinstance(node, Var):
            binders = reversed(self.binders.get(node, ()))
            if not any(binder.holds(scope) for binder in binders):
                self.free.add(node)
