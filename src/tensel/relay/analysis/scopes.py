"""The scope of each node of a Relay DAG: the innermost one that contains all the node's uses.

An expression may share a node between several users without binding it in a `Let`. The node is
still computed once, so it belongs in the lowest common ancestor of the scopes that use it:

    shared = exp(x)                             %0 = exp(%x);
    If(c, shared + log(x), shared)     means    if (%c) { %1 = log(%x); add(%0, %1) } else { %0 }

`Scopes` places all nodes in one pass without recursion, visiting users before their operands. The
printer, the analyses of variables and the lowering all read its tables.
"""

from __future__ import annotations

from collections import defaultdict

from tensel.ir.traversal import post_order
from tensel.relay.expr import Expr, Let, Var
from tensel.relay.traversal import ATOMS, operands_and_regions, subexpressions

# For each `If`, `Match` and `Function`, the nodes that its regions use but do not compute or bind.
OuterValues = dict[Expr, list[Expr]]


class Scope:
    """One region of the expression `owner`, as a node of the tree of scopes.

    A chain of `Let`s makes the tree as deep as the program is long. So each scope has a
    skew-binary jump pointer beside its parent, and finds any ancestor in logarithmic time.
    """

    def __init__(self, parent: Scope | None = None, owner: Expr | None = None) -> None:
        self.owner = owner
        self.parent: Scope = parent or self
        self.depth: int = parent.depth + 1 if parent else 0
        # The innermost branch, clause or function body that is or contains this scope. The body
        # of a `Let` runs whenever the `Let` does, so it starts no block.
        self.block: Scope = self.parent.block if isinstance(owner, Let) else self
        self._jump: Scope = self.parent
        if parent:
            first, second = parent._jump, parent._jump._jump
            if parent.depth - first.depth == first.depth - second.depth:
                self._jump = second

    def _ancestor(self, depth: int) -> Scope:
        scope = self
        while scope.depth > depth:
            scope = scope._jump if scope._jump.depth >= depth else scope.parent
        return scope

    def contains(self, other: Scope) -> bool:
        return other._ancestor(self.depth) is self

    def common_ancestor(self, other: Scope) -> Scope:
        """The innermost scope that contains both this scope and `other`."""
        a, b = self._ancestor(other.depth), other._ancestor(self.depth)
        while a is not b:
            a, b = (a.parent, b.parent) if a._jump is b._jump else (a._jump, b._jump)
        return a


class Scopes:
    """The tree of scopes of an expression, and the place of each node in it."""

    def __init__(self, root: Expr) -> None:
        # Every node once, operands first.
        self.order: list[Expr] = post_order(root, subexpressions)
        self.top = Scope()
        # By the id of a node: the scope that computes it, the scopes of its own regions, and the
        # scope of each of its uses.
        self.home: dict[int, Scope] = {}
        self.opened: dict[int, list[Scope]] = defaultdict(list)
        self.uses: dict[int, list[Scope]] = defaultdict(list)
        # The scopes that bind each variable, and the variables with a use outside all of those.
        self.binders: dict[Var, list[Scope]] = {}
        self.free: set[Var] = set()
        self._use(root, self.top)
        for node in reversed(self.order):
            home = self.home[id(node)]
            operands, regions = operands_and_regions(node)
            for operand in operands:
                self._use(operand, home)
            for region in regions:
                inner = Scope(home, node)
                self.opened[id(node)].append(inner)
                for var in region.binds:
                    self.binders.setdefault(var, []).append(inner)
                for part in region.parts:
                    self._use(part, inner)

    def _use(self, node: Expr, scope: Scope) -> None:
        self.uses[id(node)].append(scope)
        self.home[id(node)] = scope.common_ancestor(self.home.get(id(node), scope))
        if isinstance(node, Var):
            binders = reversed(self.binders.get(node, ()))
            if not any(binder.contains(scope) for binder in binders):
                self.free.add(node)

    def outer_values(self) -> OuterValues:
        """What each `If`, `Match` and `Function` takes from outside its regions, operands first.

        These are the values to compute before a branch, and the values that a closure captures.
        The time is linear in the number of uses plus the size of the result.
        """
        outer: OuterValues = {}
        for node in self.order:
            if isinstance(node, ATOMS):
                continue
            homes = self.binders.get(node, ()) if isinstance(node, Var) else [self.home[id(node)]]
            defining_blocks = {home.block for home in homes}
            for use in self.uses[id(node)]:
                block = use.block
                while block.owner is not None and block not in defining_blocks:
                    values = outer.setdefault(block.owner, [])
                    if values and values[-1] is node:
                        break  # An earlier use has already walked outwards from this owner.
                    values.append(node)
                    block = block.parent.block
        return outer
