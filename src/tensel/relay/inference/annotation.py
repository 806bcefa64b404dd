"""Runs type inference on a module, and writes the inferred types into a copy of it."""

from __future__ import annotations

from functools import partial
from typing import Any

from tensel.ir.module import IRModule
from tensel.ir.node import Node
from tensel.ir.traversal import find_all
from tensel.ir.type import TupleType, Type, TypeCall
from tensel.relay import adt, analysis, ty
from tensel.relay import expr as e
from tensel.relay.function import Function
from tensel.relay.inference.checker import FunctionChecker, ModuleChecker
from tensel.relay.inference.conditions import TypingSite
from tensel.relay.inference.solver import DimHole
from tensel.relay.traversal import rebuild


def infer_types(module: IRModule) -> IRModule:
    """A module in which every Relay expression has its type."""
    checker = ModuleChecker(module)
    checker.check()
    _default_type_arguments(checker)
    names: dict[str, e.GlobalVar] = {}
    for name, found in checker.functions.items():
        function, var = module[name], e.as_expr(module.get_global_var(name))
        assert isinstance(var, e.GlobalVar)
        # An unannotated parameter is the likeliest cause of an unknown type, so report it first.
        for param in function.params:
            _final_type(found.types[id(param)], found.site(param))
        site = found.site(function)
        signature = _final_type(found.types[id(function)], site)
        if stray := analysis.free_type_vars(signature):
            raise site.error(
                f"its type {signature} would need a caller's type parameter, {stray[0]}"
            )
        names[name] = var._typed(signature)
    result = module.clone()
    for name, found in checker.functions.items():
        result[names[name]] = rebuild(module[name], partial(_annotate, found, names))
    return result


def _default_type_arguments(checker: ModuleChecker) -> None:
    """Makes the empty tuple of each unknown type that is only an argument of a data type.

    The element type of a list that stays empty is such a one. No value has it, so any type serves.
    """
    solver = checker.solver
    types = (t for found in checker.functions.values() for t in found.types.values())
    incomplete = [known for known, holes in map(solver.resolve, types) if holes]
    needed = {id(t) for t in incomplete} | {id(t) for each in solver.pending.values() for t in each}
    for call in find_all(incomplete, TypeCall):
        for hole in call.args:
            if isinstance(solver.find(hole), ty.IncompleteType) and id(hole) not in needed:
                solver.fill(hole, TupleType([]))


def _final_type(t: Type, site: TypingSite) -> Any:
    """`t` without holes. An unsolved dimension becomes `Any`; an unsolved type is an error."""
    known, holes = site.solver.resolve(t)
    if not all(isinstance(hole, DimHole) for hole in holes):
        raise site.error(f"its type is known only as {known}: add an annotation")
    for hole in holes:
        site.solver.fill(hole, ty.Any())
    return site.solver.resolve(t)[0]


def _check_no_escape(function: Function, site: TypingSite) -> None:
    """Refuses a generic function whose type parameter is in a captured variable's type.

    Each call chooses the type parameters afresh, but a captured variable outlives the call.
    """
    for var in analysis.free_vars(function) if function.type_params else ():
        for param in analysis.free_type_vars(var.checked_type):
            if param in function.type_params:
                raise site.error(
                    f"the type parameter {param} escapes into %{var.name_hint}, "
                    f"of type {var.checked_type}"
                )


def _annotate(found: FunctionChecker, names: dict[str, e.GlobalVar], old: Node, new: Any) -> Any:
    """The typed replacement of the node `old`. `new` is `old` with typed children."""
    if not isinstance(old, e.Expr):
        return new
    site = found.site(old)
    if isinstance(old, adt.Constructor):
        return found.constructor(old, site)
    if isinstance(old, e.GlobalVar):
        return names[old.name_hint]
    known = _final_type(found.types[id(old)], site)
    match old:
        case e.Var() if known is not old.type_annotation:
            new = old.replace(type_annotation=known)
            new._assign(_original=old.vid)
        case e.Var():  # A fully annotated variable has one type everywhere, so needs no copy.
            pass
        case e.Call():
            new = new.replace(
                type_args=[_final_type(arg, site) for arg in found.type_args[id(old)]]
            )
        case Function():
            new = new.replace(ret_type=known.ret_type)
            _check_no_escape(new, site)
        case _ if new is old:
            new = old.replace()
    new._assign(_checked_type_=known)
    return new
