"""Reads PyTorch's guards: what it assumed of the sizes while tracing, such as which way an `if`
went.

A program is right only where its guards hold, so they become run-time checks. PyTorch stores them
as the text of Python expressions, which this module parses and never executes.
"""

from __future__ import annotations

import ast
import math
import operator
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import reduce
from typing import Any

import torch
from torch.utils import _pytree as pytree
from torch.utils._sympy.printers import PythonPrinter

from tensel import tir
from tensel.error import TenselError, UnsupportedError
from tensel.frontend.torch.symbols import formula_of
from tensel.ir import dtype as dtypes
from tensel.tir.expr import PrimExpr

# Matches the parts of a guard that concern memory layout: an input's stride or offset, a size of
# the tensor that its example was a view of, or PyTorch's test for dense strides.
_LAYOUT = re.compile(
    r"L\[[^()]*?(\._base\.\w+\(\)|\.stride\(\)|\.storage_offset\(\))(\[\d+\])?"
    r"|IsNonOverlappingAndDenseIndicator"
)


def text_of(formula: Any) -> str:
    """A SymPy formula as Python text."""
    try:
        return str(PythonPrinter().doprint(formula))
    except (AssertionError, NotImplementedError):
        raise _unreadable(str(formula)) from None


def _unreadable(guard: str) -> UnsupportedError:
    return UnsupportedError(f"the export assumed {guard}, which Tensel cannot check")


def is_of_layout(guard: str) -> bool:
    return _LAYOUT.search(guard) is not None


def guards_of(program: Any, inputs: Sequence[Any]) -> list[str]:
    """The export's guards on sizes, rewritten in terms of PyTorch's symbols.

    `inputs` holds the traced value of each leaf of the arguments.
    """
    guards, meanings = list(program._guards_code), dict[str, Any]()
    for sources, traced in zip(_sources(program) if guards else (), inputs, strict=False):
        sizes = {f".size()[{a}]": n for a, n in enumerate(getattr(traced, "shape", ()))}
        for suffix, size in {"": traced, **sizes}.items():
            if isinstance(size, int | torch.SymInt):
                meanings |= {source + suffix: formula_of(size) for source in sources}
    # The shape environment names the source of each symbol exactly, except in a loaded program.
    if shape_env := _shape_env(inputs):
        told = symbols_of(inputs)
        for symbol, origins in shape_env.var_to_sources.items():
            if (formula := shape_env.replace(symbol)).free_symbols <= told:
                meanings |= {each.name: formula for each in origins if each.name.startswith("L[")}
    for source in sorted(meanings, key=len, reverse=True):
        guards = [each.replace(source, f"({text_of(meanings[source])})") for each in guards]
    for guard in filter(is_of_layout, guards):
        if not _only_orders_memory(guard, inputs):
            raise _unreadable(guard)
    return [each for each in guards if not is_of_layout(each)] + _stated_minimums(program, inputs)


def _sources(program: Any) -> Iterator[list[str]]:
    """For each leaf of the arguments, the spellings by which a guard may refer to it."""
    names, nesting = program.module_call_graph[0].signature.forward_arg_names, program.call_spec[0]
    example = program.example_inputs or nesting.unflatten([0] * nesting.num_leaves)
    leaves, _ = pytree.tree_flatten_with_path(example)
    for place, ((_, argument, *inner), _) in enumerate(leaves):
        found, key = [f"L['flat_args'][{place}]"], getattr(argument, "key", None)
        if name := key or (names and names[argument.idx]):
            variadic = re.sub(r"_(\d+)'\]$", r"'][\1]", plain := f"L[{name!r}]")
            forms = plain, variadic, *[f"L['kwargs'][{key!r}]"] * bool(key)
            found += (each + pytree.keystr(tuple(inner)) for each in forms)
        yield found


def _only_orders_memory(guard: str, inputs: Sequence[Any]) -> bool:
    """Whether a guard only compares strides with sizes, as PyTorch does to choose a result's
    layout.

    That choice changes no value. Where a value does depend on a layout, `required_layouts` fixes
    it.
    """
    tensors = [each for each in inputs if isinstance(each, torch.Tensor)]
    axes = [axis for each in tensors for axis in zip(each.shape, each.stride(), strict=True)]
    usual = {0, 1, *(formula_of(n) for size, step in axes for n in (size, step, size * step))}

    def is_usual(side: ast.expr) -> bool:
        if isinstance(side, ast.Constant):
            return side.value in usual
        return not any(isinstance(each, ast.Mod | ast.BitAnd) for each in ast.walk(side))

    if "IsNonOverlappingAndDenseIndicator" in guard:
        return True
    parts = ast.walk(ast.parse(_LAYOUT.sub("layout", guard), mode="eval"))
    comparisons = (each for each in parts if isinstance(each, ast.Compare))
    return all(is_usual(side) for each in comparisons for side in (each.left, *each.comparators))


def _sizes(inputs: Sequence[Any]) -> list[torch.SymInt]:
    sizes = (size for each in inputs for size in getattr(each, "shape", [each]))
    return [size for size in sizes if isinstance(size, torch.SymInt)]


def _shape_env(inputs: Sequence[Any]) -> Any:
    """PyTorch's `ShapeEnv` of the inputs' symbolic sizes, or None if they have none."""
    return next((size.node.shape_env for size in _sizes(inputs)), None)


def symbols_of(inputs: Sequence[Any]) -> set[Any]:
    return {symbol for size in _sizes(inputs) for symbol in size.node.expr.free_symbols}


def stated_name(size: torch.SymInt) -> str | None:
    """The name of the `torch.export.Dim` of a size. A program loaded from a file has none."""
    shape_env = size.node.shape_env
    sources = shape_env.var_to_sources.get(size.node.expr, ())
    names = (shape_env.source_name_to_debug_name.get(source.name) for source in sources)
    return next((name for name in names if name and name.isidentifier()), None)


def _stated_minimums(program: Any, inputs: Sequence[Any]) -> list[str]:
    """Guards for lower bounds of 2 that the user stated with a named `Dim`.

    For `Dim.AUTO`, that bound is only PyTorch's default.
    """
    named = (formula_of(size) for size in _sizes(inputs) if stated_name(size))
    ranges = program.range_constraints
    return [f"{each} >= 2" for each in named if each in ranges and ranges[each].lower == 2]


def later_guards(inputs: Sequence[Any]) -> list[str]:
    """The guards in the shape environment after decomposition, which may have added some.

    Those that only choose strides are left out: they mention an input's strides, or say that a size
    is not 1.
    """
    if (shape_env := _shape_env(inputs)) is None:
        return []
    tensors = [each for each in inputs if isinstance(each, torch.Tensor)]
    of_layouts = symbols_of([n for x in tensors for n in (*x.stride(), x.storage_offset())])
    sources = shape_env.var_to_sources.items()
    of_layouts |= {symbol for symbol, (first, *_) in sources if is_of_layout(first.name)}
    of_layouts -= symbols_of(inputs)
    formulas = (shape_env.replace(guard.expr) for guard in shape_env.guards)
    texts = (text_of(each) for each in formulas if not each.free_symbols & of_layouts)
    return [text for text in texts if not text.endswith(" != 1") and not is_of_layout(text)]


def _to_integer(function: Callable[[PrimExpr], PrimExpr]) -> Callable[[PrimExpr], PrimExpr]:
    return lambda x: function(x).astype("int64") if dtypes.is_float(x.dtype) else x


_UNARY: dict[str, Callable[[PrimExpr], PrimExpr]] = {
    "Not": operator.invert,
    "USub": operator.neg,
    "abs": tir.abs,
    "float": lambda x: x.astype("float64"),
    "math.ceil": _to_integer(tir.ceil),
    "math.floor": _to_integer(tir.floor),
    "math.trunc": _to_integer(tir.trunc),
    "round": _to_integer(tir.round),
    "torch._sym_sqrt": lambda x: tir.sqrt(x.astype("float64")),
    "torch.sym_float": lambda x: x.astype("float64"),
}
_BINARY: dict[str, Callable[[PrimExpr, PrimExpr], PrimExpr]] = {
    "Add": operator.add,
    "And": operator.and_,
    "BitAnd": operator.and_,
    "BitOr": operator.or_,
    "BitXor": operator.xor,
    "Div": lambda a, b: a.astype("float64") / b.astype("float64"),
    "Eq": operator.eq,
    "FloorDiv": operator.floordiv,
    "Gt": operator.gt,
    "GtE": operator.ge,
    "LShift": operator.lshift,
    "Lt": operator.lt,
    "LtE": operator.le,
    "Mod": operator.mod,
    "Mult": operator.mul,
    "NotEq": operator.ne,
    "Or": operator.or_,
    "Pow": tir.pow,
    "RShift": operator.rshift,
    "Sub": operator.sub,
    "max": tir.max,
    "min": tir.min,
    "torch.sym_max": tir.max,
    "torch.sym_min": tir.min,
}


def expression_of(text: str, symbols: Mapping[str, PrimExpr]) -> PrimExpr:
    """Parses a guard, or another formula of sizes. Raises `UnsupportedError` if it cannot."""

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
            case ast.IfExp(test, then, otherwise):
                return tir.Select.of(read(test), read(then), read(otherwise))
            case ast.Attribute(ast.Name("math"), "inf"):
                return tir.const(math.inf, "float64")
            case ast.Call(function, operands, []):
                return apply(ast.unparse(function), operands)
        raise KeyError(node)

    try:
        return read(ast.parse(text, mode="eval").body)
    except (KeyError, SyntaxError, TenselError):
        raise _unreadable(text) from None
