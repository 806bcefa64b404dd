"""`R`: the script's names for graph functions, including each operator of `tensel.relax.op`."""

from __future__ import annotations

import builtins
from collections import abc
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from tensel import relax
from tensel.error import ModelError
from tensel.importing.facades import defined_names
from tensel.importing.lazy import explain, upward
from tensel.importing.upward_names import UPWARD_NAMES
from tensel.ir.expr import Op
from tensel.ir.module import IRModule
from tensel.relax import Call, ExternFunc, ShapeExpr, TupleGetItem, const
from tensel.relax.dpl import PatternMatchingRewriter
from tensel.relax.op.definition import OPERATORS
from tensel.relax.struct_info import as_struct_info
from tensel.runtime.values.tensor import cpu, cuda, device
from tensel.script.parsing import struct_info
from tensel.script.parsing.decorators import function, ir_module
from tensel.script.parsing.decorators import graph_macro as macro
from tensel.script.parsing.graph import Cast, Dataflow, GraphParser
from tensel.script.parsing.struct_info import Callable, Object, Prim, Shape, Tensor, Tuple
from tensel.script.parsing.symbols import dimension

str = relax.StringImm
dtype = relax.DataTypeImm


def tuple(*fields: Any) -> relax.Tuple:
    return relax.Tuple(fields)


def rewriter(rewriter_mod: IRModule | type) -> PatternMatchingRewriter:
    """Decorates a class with the graph functions `pattern` and `replacement`."""
    module = rewriter_mod if isinstance(rewriter_mod, IRModule) else ir_module(rewriter_mod)
    return PatternMatchingRewriter.from_module(module)


# As under `I.ir_module`, the functions of the class are parsed together, and may call each other.
vars(rewriter)["script_kind"] = vars(ir_module)["script_kind"]


def shape(value: abc.Iterable[Any]) -> relax.ShapeExpr:
    return relax.ShapeExpr(struct_info.dimensions(value))


def prim_value(value: Any) -> relax.PrimValue:
    return relax.PrimValue(dimension(value))


def match_cast(value: Any, struct_info: Any) -> Cast:
    """Checks at run time that `value` fits, and defines the symbols that are new."""
    return Cast(relax.expr.to_expr(value), as_struct_info(struct_info))


def dataflow() -> AbstractContextManager[Dataflow]:
    """A block without effects. Only the variables that `output` lists outlive it."""
    return GraphParser.current("R.dataflow").dataflow()


def output(*variables: relax.Var) -> None:
    GraphParser.current("R.output").output(variables)


def func_attr(attrs: abc.Mapping[builtins.str, Any]) -> None:
    GraphParser.current("R.func_attr").add_attrs(attrs)


def emit(value: Any, annotate_struct_info: Any = None) -> relax.Var:
    """Binds `value` here and now, as Python functions that a script calls need to."""
    info = None if annotate_struct_info is None else as_struct_info(annotate_struct_info)
    return GraphParser.current("R.emit").emit(value, info=info)


def emit_match_cast(value: Any, struct_info: Any) -> relax.Var:
    """`emit` for a `match_cast`."""
    return emit(match_cast(value, struct_info))


def emit_te(func: abc.Callable[..., Any], *args: Any, **kwargs: Any) -> relax.Call:
    """A call of the loop function that `func` describes, which is added to the module."""
    parser = GraphParser.current("R.emit_te")
    if parser.module is None:
        raise ModelError("R.emit_te adds a function to the module, so it needs @I.ir_module")
    return parser.builder.call_te(func, *args, **kwargs)


def to_vdevice(data: relax.Expr, dst_vdevice: Any) -> relax.Call:
    """The operator, with a device that may be named as in `R.Tensor`."""
    return relax.op.to_vdevice(data, struct_info.find_vdevice(dst_vdevice))


def inline() -> AbstractContextManager[None]:
    """A no-op, with which the printer shows statements nested inside an expression."""
    return nullcontext()


sequence = inline


__path__: list[builtins.str] = []  # So that importing a missing name explains it too.


def __getattr__(name: builtins.str) -> Any:
    if name in relax.op.__all__:
        return getattr(relax.op, name)
    if f"relax.{name}" in OPERATORS:  # An internal operator, which has no function of its own.
        op = Op.get(f"relax.{name}")
        return lambda *args, sinfo_args=None, **attrs: Call(op, args, attrs, sinfo_args)
    if (path := f"{__name__}.{name}") in UPWARD_NAMES:
        return upward(path)
    raise AttributeError(explain(__name__, name) or f"R has no {name!r}")


__all__ = [
    "Call",
    "Callable",
    "ExternFunc",
    "Object",
    "Prim",
    "Shape",
    "ShapeExpr",
    "Tensor",
    "Tuple",
    "TupleGetItem",
    "const",
    "cpu",
    "cuda",
    "device",
    "dtype",
    "function",
    "macro",
    "str",
    *defined_names(globals()),
]
