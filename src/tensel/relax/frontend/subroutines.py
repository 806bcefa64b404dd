"""Moves what some Python code emits into a private function, and calls that function instead."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from typing import Any

from tensel import tir
from tensel.error import ModelError
from tensel.ir.traversal import find_all
from tensel.relax import lattice
from tensel.relax.analysis.variables import free_vars
from tensel.relax.block_builder import BlockBuilder
from tensel.relax.expr import Call, Expr, Function, MatchCast, Var
from tensel.relax.renaming import rename
from tensel.relax.struct_info import ShapeExpr, ShapeStructInfo


def call_as_subroutine(class_name: str, arguments: Any, trace: Callable[[], Any]) -> Var:
    """Emits a call of a function whose body is what `trace` emits and returns.

    The function takes the variables in `arguments`, which may be nested, then any others that it
    reads, then a shape with any symbols that those do not define. Equal functions are added once.
    """
    if (builder := BlockBuilder.current()) is None:
        raise ModelError("a subroutine can be called only while a function is being built")
    is_dataflow = builder.current_block_is_dataflow()
    draft = builder.get_unique_name("_subroutine_draft")
    with builder.function(draft, [], private=True):
        with builder.dataflow() if is_dataflow else nullcontext():
            result = builder.emit_output(trace()) if is_dataflow else trace()
        builder.emit_func_output(result)
    traced = builder.get()[draft]
    del builder.get()[draft]
    assert isinstance(traced, Function)

    inputs = list(dict.fromkeys([*_variables_in(arguments), *free_vars(traced)]))
    casts = (each.struct_info for each in traced.body.bindings if isinstance(each, MatchCast))
    in_signature = set(lattice.definable_symbols(var.struct_info for var in inputs))
    local = {each for each in lattice.definable_symbols(casts) if not builder.defines(each)}
    symbols = find_all([inputs, traced.body], tir.Var)
    undefined = [each for each in symbols if each not in in_signature and each not in local]

    fresh: dict[Any, Any] = {each: each.replace() for each in symbols}
    params = [Var(var.name_hint, rename(var.struct_info, fresh)) for var in inputs]
    body = rename(traced.body, {**fresh, **dict(zip(inputs, params, strict=True))})
    operands: list[Expr] = list(inputs)
    if undefined:
        params.append(Var("sizes", ShapeStructInfo([fresh[each] for each in undefined])))
        operands.append(ShapeExpr(undefined))
    name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", class_name).lower()
    return builder.emit(Call(builder.add_func(Function(params, body), name), operands))


def _variables_in(value: Any) -> Iterator[Var]:
    if isinstance(value, Var):
        yield value
    elif isinstance(value, list | tuple | Mapping):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _variables_in(item)
