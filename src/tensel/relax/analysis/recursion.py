"""The call graph of a module. Any mention of a function counts as a call."""

from __future__ import annotations

from collections.abc import Iterable

from tensel.ir.expr import GlobalVar
from tensel.ir.module import IRModule
from tensel.ir.traversal import post_order
from tensel.relax.analysis.variables import all_global_vars
from tensel.relax.expr import Function

Graph = dict[GlobalVar, list[GlobalVar]]


def callees_first(module: IRModule, names: Iterable[str]) -> list[str]:
    """These functions and all that they reach, each after its callees unless they are recursive."""
    return post_order(
        list(names), lambda name: [var.name_hint for var in all_global_vars(module[name])], key=str
    )


def detect_recursion(mod: IRModule) -> list[list[GlobalVar]]:
    """The groups of mutually recursive functions."""
    callees: Graph = {var: [] for var, f in mod.functions_items() if isinstance(f, Function)}
    callers: Graph = {var: [] for var in callees}
    for var in callees:
        for callee in all_global_vars(mod[var]):
            if callee in callees:
                callees[var].append(mod.get_global_var(callee.name_hint))
                callers[callee].append(var)
    # Kosaraju's algorithm for strongly connected components.
    groups, ungrouped = [], set(callees)
    for var in reversed(post_order(list(callees), callees.__getitem__)):
        if var in ungrouped:
            group = post_order(var, lambda each: [x for x in callers[each] if x in ungrouped])
            ungrouped.difference_update(group)
            if len(group) > 1 or var in callees[var]:
                groups.append(sorted(group, key=lambda each: each.name_hint))
    return groups
