"""The frames of graph functions. All other names are those of the script's `R`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from tensel import relax
from tensel.error import ModelError
from tensel.importing.facades import defined_names
from tensel.ir.expr import StructInfo
from tensel.relax.normalizer import check_condition
from tensel.relax.struct_info import as_struct_info
from tensel.script import relax as script
from tensel.script.ir_builder.base import Branches, IRBuilder, blank_definition, setting
from tensel.script.parsing.graph import GraphParser
from tensel.script.parsing.symbols import ACTIVE_PARSER


class _OpenFunction(GraphParser):
    """A parser whose signature comes from calls too."""

    name: str = ""
    params: tuple[relax.Var, ...] = ()
    result_info: StructInfo | None = None


def _open_function(user: str) -> _OpenFunction:
    if not isinstance(parser := ACTIVE_PARSER.get(), _OpenFunction):
        raise ModelError(f"{user} belongs inside the `with function():` of script.ir_builder.relax")
    return parser


@contextmanager
def function(is_pure: bool = True, is_private: bool = False) -> Iterator[None]:
    """A graph function, which ends with `func_ret_value`."""
    builder = IRBuilder.current()
    parser = _OpenFunction(blank_definition(private=is_private), builder._module)
    with setting(ACTIVE_PARSER, parser), parser.sequence() as sequence:
        yield
    if sequence.result is None:
        raise ModelError("a function must end with func_ret_value")
    parser.builder.begin_scope(parser.params)
    body = parser.builder.normalize(relax.SeqExpr(sequence.blocks, sequence.result))
    parser.builder.end_scope()
    attrs = parser.global_attrs(parser.name)
    built = relax.Function(parser.params, body, parser.result_info, is_pure, attrs)
    builder._finish_function(parser.name, built)


def func_name(name: str) -> None:
    _open_function("func_name").name = name


def arg(name: str, struct_info: Any) -> relax.Var:
    """Adds a parameter."""
    parser = _open_function("arg")
    param = relax.Var(name, parser.localize(as_struct_info(struct_info)))
    parser.params += (param,)
    parser.builder.begin_scope([param])  # It ends with the function's sequence.
    return param


def func_ret_struct_info(ret_sinfo: Any) -> None:
    parser = _open_function("func_ret_struct_info")
    parser.result_info = parser.localize(as_struct_info(ret_sinfo))


def func_ret_value(value: Any) -> None:
    _open_function("func_ret_value").return_value(value)


def emit_var_binding(value: relax.VarBinding) -> relax.Var:
    """Emits a binding whose variable exists already."""
    parser = _open_function("emit_var_binding")
    parser.declare_next(value.var)
    return parser.emit(value.value, value.var.name_hint)


@contextmanager
def If(condition: relax.Expr) -> Iterator[Branches]:
    """Holds a `Then` and an `Else`, which each give their last binding. Its `var` is the result."""
    parser = _open_function("If")
    if parser.builder.current_block_is_dataflow():
        raise ModelError("a dataflow block cannot hold an If")
    condition = parser.builder.normalize_argument(condition)
    check_condition(condition.struct_info)
    with IRBuilder.current()._choice() as branches:
        yield branches
    if "Else" not in branches.built:
        raise ModelError("an If of a graph function needs an Else")
    branches.var = parser.emit(relax.If(condition, branches.built["Then"], branches.built["Else"]))


@contextmanager
def _branch(which: str) -> Iterator[None]:
    parser, close = _open_function(which), IRBuilder.current()._branch(which)
    with parser.scope(), parser.sequence() as sequence:
        yield
    if sequence.last is None or sequence.result is not None:
        raise ModelError(f"{which} must end by emitting its value")
    close(relax.SeqExpr(sequence.blocks, sequence.last[1]))


def Then() -> AbstractContextManager[None]:
    return _branch("Then")


def Else() -> AbstractContextManager[None]:
    return _branch("Else")


def __getattr__(name: str) -> Any:
    return getattr(script, name)


__all__ = defined_names(globals())
