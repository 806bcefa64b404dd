"""Prints calls as script.

A call of an operator is printed with the operator's function in `relax.op`, usually with operands
by position and attributes by keyword. To be sure that the text parses back, the printer calls that
function and compares the result. If no candidate rebuilds the call, it falls back on `R.Call`.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from tensel.ir.expr import GlobalVar, Op
from tensel.ir.printer import Printer, print_expression
from tensel.ir.structural import structural_equal
from tensel.ir.syntax import Code, call, is_identifier, list_of
from tensel.relax import op
from tensel.relax.expr import Call, ExternFunc, Var
from tensel.relax.op.definition import OPERATORS
from tensel.relax.struct_info import TupleStructInfo

# The arguments of a Python call: by position, and by keyword.
Arguments = tuple[list[Any], dict[str, Any]]

# How the names of the functions with a parameter `out_sinfo` begin.
_HAVE_OUT_SINFO = ("call_tir", "call_dps", "call_py_func")


def _symbol(value: Any) -> Any:
    """The name of an external function without attributes. Any other value is unchanged."""
    return value.global_symbol if isinstance(value, ExternFunc) and not value.attrs else value


def _candidate_arguments(name: str, expr: Call) -> Iterator[Arguments]:
    """Arguments with which the function `R.<name>` may build `expr`, the most readable first."""
    args, attrs, infos = list(expr.args), dict(expr.attrs or {}), list(expr.sinfo_args)
    named = [_symbol(arg) for arg in args[:1]] + args[1:]
    match name, args, infos:
        case "print", [text, *values], _:
            yield values, {"format": text}
        case "assert_op", [condition, text, *values], _:
            yield [condition, values] if values else [condition], {"format": text}
        case _, [_, _, *symbols], [result] if name.startswith(_HAVE_OUT_SINFO):
            fields = result.fields if isinstance(result, TupleStructInfo) else ()
            outputs = {"out_sinfo": fields if len(fields) > 1 else result}
            yield named[:2], attrs | outputs | ({"tir_vars": symbols[0]} if symbols else {})
    keywords = attrs | ({"sinfo_args": infos} if infos else {})
    yield named, keywords
    yield args, keywords


def _rebuilds(function: Any, arguments: Arguments, expr: Call) -> bool:
    """Whether calling `function` with `arguments` builds a call that equals `expr`."""
    try:
        built = function(*arguments[0], **arguments[1])
    except (TypeError, ValueError):
        return False
    if not isinstance(built, Call) or built.op is not expr.op or len(built.args) != len(expr.args):
        return False
    ours, theirs = ((*each.args, each.attrs, each.sinfo_args) for each in (built, expr))
    return all(a is b or structural_equal(a, b) for a, b in zip(ours, theirs, strict=True))


def _as_function_call(expr: Call) -> tuple[str, Arguments] | None:
    """The name of the function in `R` that builds `expr`, and its arguments, if there is one."""
    attrs, infos = dict(expr.attrs or {}), list(expr.sinfo_args)
    if {"sinfo_args", "func"} & attrs.keys() or not all(map(is_identifier, attrs)):
        return None
    keywords = attrs | ({"sinfo_args": infos} if infos else {})
    if isinstance(symbol := _symbol(expr.op), str):
        return "call_packed", ([symbol, *expr.args], keywords)
    if not isinstance(expr.op, Op) or expr.op.name not in OPERATORS:
        return None
    name = expr.op.name.removeprefix("relax.")
    if "." not in name and name not in op.__all__:  # `R` offers a generic builder for these.
        return name, (list(expr.args), keywords)
    function: Any = op
    for part in name.split("."):
        function = getattr(function, part, None)
    fitting = (each for each in _candidate_arguments(name, expr) if _rebuilds(function, each, expr))
    return next(((name, arguments) for arguments in fitting), None)


@print_expression.register
def _call(expr: Call, printer: Printer) -> Code:
    if isinstance(expr.op, Var | GlobalVar) and not expr.attrs and not expr.sinfo_args:
        return call(printer.code(expr.op).text, *map(printer.code, expr.args))
    if (found := _as_function_call(expr)) is None:
        callee, args = printer.code(expr.op), list_of(map(printer.code, expr.args))
        attrs, infos = printer.optional(expr.attrs), printer.optional(expr.sinfo_args)
        return call("R.Call", callee, args, attrs=attrs, sinfo_args=infos)
    name, (operands, keywords) = found
    listed = [printer.value(operand) for operand in operands]
    return call(f"R.{name}", *listed, **{key: printer.value(v) for key, v in keywords.items()})
