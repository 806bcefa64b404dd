"""Region analysis: whether loops cover a box of elements, or a block's domain, without gaps."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tensel import tir
from tensel.arith import Analyzer
from tensel.ir.traversal import substitute
from tensel.schedule.tree import Site
from tensel.tir.analysis import conjuncts, loads, uses
from tensel.tir.expr import PrimExpr, Var
from tensel.tir.stmt import BlockRealize, Range


def dense_box(
    indices: Sequence[PrimExpr], loops: Mapping[Var, Range], analyzer: Analyzer
) -> list[Range] | None:
    """The range of each index, if the loops visit every point of that box. Otherwise None.

    Each index must be a mixed-radix number whose digits are loop variables, and no two indices may
    share a loop. For `i_1 < 4` and `j < 8`, `i_0 * 32 + i_1 * 8 + j` covers 32 from `i_0 * 32`.
    """
    if loads([indices, list(loops.values())]) or uses(list(loops.values()), loops):
        return None
    left, box = dict(loops), []
    for index in indices:
        digits = {var: analyzer.split_linear(index, var) for var in loops if uses(index, {var})}
        size = tir.const(1, index.dtype)
        while digits:
            weights = {v: split[0] for v, split in digits.items() if split}
            fitting = [v for v, weight in weights.items() if analyzer.can_prove_equal(weight, size)]
            # Several digits have the same weight when some of them have one value only.
            fitting.sort(key=lambda v: not analyzer.can_prove(loops[v].extent == 1))
            if not fitting or (var := fitting[0]) not in left:
                return None
            size *= left.pop(var).extent
            del digits[var]
        start = substitute(index, {var: domain.min for var, domain in loops.items()})
        box.append(Range.from_min_extent(analyzer.simplify(start), analyzer.simplify(size)))
    return box


def only_trims(guards: Sequence[PrimExpr], realize: BlockRealize, analyzer: Analyzer) -> bool:
    """Whether the guards exclude nothing but points outside the block's domain."""
    domains = substitute([axis.dom for axis in realize.block.iter_vars], realize.bindings)
    pairs = zip(domains, realize.iter_values, strict=True)
    inside = tir.all(*((value >= dom.min) & (value < dom.min + dom.extent) for dom, value in pairs))
    with analyzer.constraint_scope(inside):
        return all(not loads(guard) and analyzer.can_prove(guard) for guard in guards)


def contains(analyzer: Analyzer, outer: Range | None, inner: Range | None) -> bool:
    """Whether both ranges are known, and `outer` provably contains `inner`."""
    if outer is None or inner is None:
        return False
    ends = inner.min + inner.extent <= outer.min + outer.extent
    return analyzer.can_prove((outer.min <= inner.min) & ends)


def leaves_gaps(site: Site[BlockRealize]) -> bool:
    """Whether a guard or a loop bound may make the block skip points of its domain.

    Loop bounds are checked only where `dense_box` understands the values of the axes.
    """
    realize, analyzer = site.stmt, site.analyzer()
    if any(isinstance(stmt, tir.IfThenElse | tir.While) for stmt in site.around):
        return True
    if not only_trims(conjuncts(realize.predicate), realize, analyzer):
        return True
    loops = {loop.loop_var: loop.domain for loop in site.loops}
    box = dense_box(realize.iter_values, loops, analyzer)
    return box is not None and not all(
        contains(analyzer, span, axis.dom)
        for span, axis in zip(box, realize.block.iter_vars, strict=True)
    )
