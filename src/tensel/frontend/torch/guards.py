"""What PyTorch assumed of the sizes while it traced, such as the way that an `if` went.

A program is right only where these hold. PyTorch keeps them as the text of Python expressions,
which is read here and never executed.
"""

from __future__ import annotations

import ast
import operator
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import reduce
from typing import Any

import torch
from torch.utils import _pytree as pytree
from torch.utils._sympy.printers import PythonPrinter

from tensel import tir
from tensel.frontend.torch.symbols import formula_of
from tensel.ir import dtype as dtypes
from tensel.tir.expr import PrimExpr

_text: Callable[[Any], str] = PythonPrinter().doprint


def guards_of(program: Any, inputs: Sequence[Any]) -> list[str]:
    """Those of the export, in PyTorch's symbols. `inputs` has each traced leaf of the arguments."""
    guards = list(program._guards_code)
    for sources, traced in zip(_sources(program) if guards else (), inputs, strict=False):
        is_tensor = isinstance(traced, torch.Tensor)
        sizes = (
            {f".size()[{a}]": n for a, n in enumerate(traced.shape)} if is_tensor else {"": traced}
        )
        for suffix, size in sizes.items():
            if isinstance(size, int | torch.SymInt):
                pattern = "|".join(re.escape(source + suffix) for source in sources)
                guards = [re.sub(pattern, f"({_text(formula_of(size))})", g) for g in guards]
    return guards


def _sources(program: Any) -> Iterator[list[str]]:
    """The ways in which a guard may refer to each leaf of the arguments."""
    names = program.module_call_graph[0].signature.forward_arg_names
    leaves, _ = pytree.tree_flatten_with_path(program.example_inputs or ())
    for place, ((_, argument, *inner), _) in enumerate(leaves):
        found = [f"L['flat_args'][{place}]"]
        if name := getattr(argument, "key", None) or (names and names[argument.idx]):
            variadic = re.sub(r"_(\d+)'\]$", r"'][\1]", plain := f"L[{name!r}]")
            found += (each + pytree.keystr(tuple(inner)) for each in (plain, variadic))
        yield found


def later_guards(inputs: Sequence[Any]) -> list[str]:
    """With those that decompositions added. That a size is not 1 matters only to strides there."""
    sizes = (size for each in inputs for size in getattr(each, "shape", [each]))
    facts = next((size.node.shape_env for size in sizes if isinstance(size, torch.SymInt)), None)
    texts = [_text(facts.replace(guard.expr)) for guard in facts.guards] if facts else []
    return [text for text in texts if not text.endswith(" != 1")]


def _whole(function: Callable[[PrimExpr], PrimExpr]) -> Callable[[PrimExpr], PrimExpr]:
    return lambda x: function(x).astype("int64") if dtypes.is_float(x.dtype) else x


_UNARY: dict[str, Callable[[PrimExpr], PrimExpr]] = {
    "Not": operator.invert,
    "USub": operator.neg,
    "abs": tir.abs,
    "float": lambda x: x.astype("float64"),
    "math.ceil": _whole(tir.ceil),
    "math.floor": _whole(tir.floor),
    "math.trunc": _whole(tir.trunc),
    "torch.sym_float": lambda x: x.astype("float64"),
}
_BINARY: dict[str, Callable[[PrimExpr, PrimExpr], PrimExpr]] = {
    "Add": operator.add,
    "And": operator.and_,
    "Div": lambda a, b: a.astype("float64") / b.astype("float64"),
    "Eq": operator.eq,
    "FloorDiv": operator.floordiv,
    "Gt": operator.gt,
    "GtE": operator.ge,
    "Lt": operator.lt,
    "LtE": operator.le,
    "Mod": operator.mod,
    "Mult": operator.mul,
    "NotEq": operator.ne,
    "Or": operator.or_,
    "Pow": tir.pow,
    "Sub": operator.sub,
    "max": tir.max,
    "min": tir.min,
}


def condition_of(guard: str, symbols: Mapping[str, PrimExpr]) -> PrimExpr | None:
    """None for a guard on something else than the inputs' sizes, such as a stride."""

    def apply(name: str, parts: Sequence[ast.expr]) -> PrimExpr:
        values = list(map(read, parts))
        if any(dtypes.is_float(each.dtype) for each in values):
            values = [each.astype("float64") for each in values]
        return _UNARY[name](*values) if len(values) == 1 else reduce(_BINARY[name], values)

    def read(node: ast.expr) -> PrimExpr:
        match node:
            case ast.Name(name):
                return symbols[name]
            case ast.Constant(int(value) | float(value)):
                return tir.const(value, {bool: "bool", int: "int64", float: "float64"}[type(value)])
            case ast.BinOp(left, kind, right) | ast.Compare(left, [kind], [right]):
                return apply(type(kind).__name__, [left, right])
            case ast.UnaryOp(sign, operand):
                return apply(type(sign).__name__, [operand])
            case ast.BoolOp(connective, operands):
                return apply(type(connective).__name__, operands)
            case ast.Call(function, operands):
                return apply(ast.unparse(function), operands)
        raise KeyError(node)

    try:
        return read(ast.parse(guard, mode="eval").body)
    except (KeyError, SyntaxError):
        return None
