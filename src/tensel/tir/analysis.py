"""Simple queries on loop IR: its variables, loads, stores and accumulations."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import NamedTuple

from tensel.ir import dtype as dtypes
from tensel.ir import summary
from tensel.ir.node import Node
from tensel.ir.scoping import own_variables
from tensel.ir.structural import structural_equal
from tensel.ir.traversal import bits_of, find_all, walk
from tensel.tir.buffer import Buffer, BufferLoad
from tensel.tir.expr import Add, And, BinaryOp, Call, Max, Min, Mul, Or, PrimExpr, Var, const
from tensel.tir.stmt import BlockRealize, BufferStore, For, LetStmt, Stmt

# The bits of this many variables would fill a summary.
_MANY_VARIABLES = 32


def _outside_buffers(node: Node) -> bool:
    return not isinstance(node, Buffer)


def walk_statements(root: object) -> Iterator[Node]:
    """The statements in `root` and the nodes that they hold, without entering expressions."""
    return walk(root, lambda node: isinstance(node, Stmt))


def variables(root: object) -> list[Var]:
    """The variables that `root` mentions, leaving out the shapes of the buffers it accesses."""
    return [
        node for node in walk(root, _outside_buffers, summary.VARIABLE) if isinstance(node, Var)
    ]


def definitions(root: object) -> set[Node]:
    """The variables and buffers that the loops, lets, axes and allocations in `root` define."""
    nodes = walk(root, having=summary.BINDER)
    return {each for node in nodes if node._binds for each in own_variables(node)}


def uses(root: object, wanted: Collection[Node]) -> bool:
    """Whether `root` mentions any variable of `wanted`, which is a set or a dict."""
    having = bits_of(wanted) if len(wanted) < _MANY_VARIABLES else summary.VARIABLE
    nodes = walk(root, _outside_buffers, having)
    return any(isinstance(node, Var) and node in wanted for node in nodes)


def loads(root: object, buffer: Buffer | None = None) -> list[BufferLoad]:
    """The loads in `root`: all of them, or those from one buffer."""
    nodes = walk(root, _outside_buffers, summary.LOAD if buffer is None else bits_of([buffer]))
    found = [node for node in nodes if isinstance(node, BufferLoad)]
    return found if buffer is None else [load for load in found if load.buffer is buffer]


def stores(root: object, buffer: Buffer | None = None) -> list[BufferStore]:
    """The stores in `root`: all of them, or those to one buffer."""
    found = find_all(root, BufferStore)
    return [store for store in found if buffer is None or store.buffer is buffer]


def has_random_draw(root: object) -> bool:
    """Whether `root` contains a random draw, `rand`, whose value differs at each evaluation."""
    nodes = walk(root, _outside_buffers, summary.DRAW)
    return any(isinstance(node, Call) and node.intrinsic == "rand" for node in nodes)


def reducing_variables(realize: BlockRealize) -> set[Var]:
    """The variables that the block's reduction axes are bound to, and its spatial axes are not."""
    axes = list(zip(realize.block.iter_vars, realize.iter_values, strict=True))
    reduced, spatial = ([v for a, v in axes if a.is_reduction == kind] for kind in (True, False))
    return set(variables(reduced)) - set(variables(spatial))


def terms_of(kind: type[BinaryOp], expr: PrimExpr) -> list[PrimExpr]:
    """The operands that `expr` joins with one operator, however they are bracketed."""
    if isinstance(expr, kind):
        return terms_of(kind, expr.a) + terms_of(kind, expr.b)
    return [expr]


def conjuncts(condition: PrimExpr) -> list[PrimExpr]:
    """The conditions that `condition` joins with `and`."""
    return terms_of(And, condition)


class Accumulation(NamedTuple):
    """A store of the form `x[i] = combine(x[i], term)`, whose terms may come in any order."""

    combine: type[BinaryOp]
    term: PrimExpr


def as_accumulation(store: BufferStore) -> Accumulation | None:
    """`store` as an accumulation, or None if it does not have that form."""
    value = store.value
    if isinstance(value, Add | Mul | Min | Max | And | Or):
        for total, term in (value.a, value.b), (value.b, value.a):
            if (
                isinstance(total, BufferLoad)
                and total.buffer is store.buffer
                and structural_equal(total.indices, store.indices)
                and not loads(term, store.buffer)
            ):
                return Accumulation(type(value), term)
    return None


def identity_of(combine: type[BinaryOp], dtype: str) -> PrimExpr:
    """The value that leaves any other unchanged under `combine`."""
    if combine.neutral is not None:
        return const(combine.neutral, dtype)
    infinite = (-float("inf"), float("inf"))
    low, high = infinite if dtypes.is_float(dtype) else dtypes.integer_range(dtype)
    return const(high if combine is Min else low, dtype)


def is_identity(value: PrimExpr, combine: type[BinaryOp]) -> bool:
    return structural_equal(value, identity_of(combine, value.dtype))


def reductions_in(loop: For) -> list[tuple[BufferStore, type[BinaryOp]]]:
    """The accumulations into one element that nothing else in the loop touches."""
    local = {inner.loop_var for inner in find_all(loop, For)}
    local |= {let.var for let in find_all(loop, LetStmt)}
    return [
        (store, accumulation.combine)
        for store in stores(loop)
        if not uses(store.indices, local)
        and not loads(store.indices)
        and (accumulation := as_accumulation(store)) is not None
        and len(stores(loop, store.buffer)) == len(loads(loop, store.buffer)) == 1
    ]
