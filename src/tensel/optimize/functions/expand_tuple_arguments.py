"""Passes the fields of tuples to private functions one by one."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tensel import relax
from tensel.ir.module import IRModule
from tensel.ir.transform import Pass
from tensel.optimize.functions.private_functions import Change, change_parameters
from tensel.relax.analysis.effects import remove_unused_computations
from tensel.relax.rewriting.canonicalize_bindings import canonicalize
from tensel.relax.rewriting.passes import map_functions


class ExpandTupleArguments(Pass):
    """Replaces each parameter that is a tuple, however nested, by one for each of its leaves.

    def f(t): return t[0]               def f(t_0, t_1): return t_0
    y = cls.f((x, w))           ->      y = cls.f(x, w)
    """

    def transform(self, module: IRModule) -> IRModule:
        before = module.clone()
        module = change_parameters(module, _expanded)
        unchanged = {id(function) for _, function in before.definitions}

        def tidy(function: relax.Function) -> relax.Function:
            if id(function) in unchanged:
                return function
            tidied: relax.Function = remove_unused_computations(canonicalize(function, module))
            return tidied

        return map_functions(module, tidy)


def _expanded(function: relax.Function) -> Change | None:
    params: list[relax.Var] = []

    def from_leaves(name: str, info: relax.StructInfo) -> relax.Expr:
        if isinstance(info, relax.TupleStructInfo):
            return relax.Tuple(from_leaves(f"{name}_{i}", f) for i, f in enumerate(info.fields))
        params.append(relax.Var(name, info))
        return params[-1]

    packing = []
    for param in function.params:
        if isinstance(param.struct_info, relax.TupleStructInfo):
            packing.append(relax.VarBinding(param, from_leaves(param.name_hint, param.struct_info)))
        else:
            params.append(param)
    if not packing:
        return None

    def arguments(old: Sequence[relax.Expr]) -> list[relax.Expr]:
        pairs = zip(old, function.params, strict=True)
        return [leaf for arg, param in pairs for leaf in _leaves(arg, param.struct_info)]

    body = relax.SeqExpr([relax.BindingBlock(packing), *function.body.blocks], function.body.body)
    relax.update_struct_info(body, function.body.struct_info)
    return Change(function.replace(params=params, body=body), arguments)


def _leaves(value: relax.Expr, info: relax.StructInfo) -> Iterator[relax.Expr]:
    if not isinstance(info, relax.TupleStructInfo):
        yield value
        return
    for index, field in enumerate(info.fields):
        item = (
            value.fields[index]
            if isinstance(value, relax.Tuple)
            else relax.TupleGetItem(value, index)
        )
        yield from _leaves(item, field)
