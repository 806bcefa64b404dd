"""Generates sample inputs from a model's signature, for those that no file gives."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import click
import numpy as np

from tensel.cli.inputs import Given, bind
from tensel.cli.values import heading, leaves
from tensel.error import ArgumentError, TenselError
from tensel.runtime import Model, TensorSpec
from tensel.runtime.values.marshal import numpy_dtype

_OPERATORS: dict[type | str, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    "min": min,
    "max": max,
}


def _evaluate(node: ast.expr, sizes: Mapping[str, int]) -> int:
    match node:
        case ast.Constant(value=int(value)):
            return value
        case ast.Name(id=name):
            return sizes[name]
        case ast.UnaryOp(op=ast.USub(), operand=a):
            return -_evaluate(a, sizes)
        case ast.BinOp(left=a, op=op, right=b):
            return _OPERATORS[type(op)](_evaluate(a, sizes), _evaluate(b, sizes))
        case ast.Call(func=ast.Name(id=name), args=[a, b]):
            return _OPERATORS[name](_evaluate(a, sizes), _evaluate(b, sizes))
    raise KeyError(node)


def _derived(dim: str, sizes: Mapping[str, int]) -> int | None:
    """The value of a dimension such as `n + 1`; None if it is a symbol, whose name is any text."""
    try:
        return _evaluate(ast.parse(dim, mode="eval").body, sizes)
    except (SyntaxError, ValueError, KeyError, ZeroDivisionError):
        return None


def solve(
    specs: Sequence[TensorSpec], given: Mapping[str, np.ndarray], sizes: Mapping[str, int]
) -> tuple[dict[str, int], list[str]]:
    """Returns a size for each symbolic dimension, and the list of those that defaulted to 1."""
    dims = list(dict.fromkeys(d for spec in specs for d in spec.shape or () if isinstance(d, str)))
    for name in sizes:
        if name not in dims:
            raise ArgumentError(f"no input has a dimension {name!r}; the symbolic ones are {dims}")
    known = dict(sizes)
    for spec in specs:
        actual = given[spec.name].shape if spec.name in given else ()
        for dim, size in zip(spec.shape or (), actual, strict=False):  # the model checks the rank
            if isinstance(dim, str) and dim != "?" and known.setdefault(dim, size) != size:
                raise ArgumentError(f"{dim!r} is {known[dim]}, but {size} in {spec.name!r}")
    symbols = {dim: known.get(dim, 1) for dim in dims if dim.isidentifier()}
    for dim in dims:
        if dim not in symbols and (size := _derived(dim, symbols)) is not None:
            known.setdefault(dim, size)
    unsized = [dim for dim in dims if dim not in known]
    return known | dict.fromkeys(unsized, 1), unsized


def make(
    specs: Sequence[TensorSpec], sizes: Mapping[str, int], integer: int
) -> dict[str, np.ndarray]:
    """Seeded normal floats; integers and booleans all equal to `integer`."""
    random = np.random.default_rng(0)
    made = {}
    for spec in specs:
        if spec.shape is None or not spec.dtype:
            raise ArgumentError(f"{spec.name!r} may have any rank or dtype: give a file for it")
        shape = [sizes[dim] if isinstance(dim, str) else dim for dim in spec.shape]
        dtype = numpy_dtype(spec.dtype)
        try:
            if dtype.kind in "biu":
                made[spec.name] = np.full(shape, integer, dtype)
            else:
                made[spec.name] = random.standard_normal(shape).astype(dtype)
        except ValueError as error:
            raise ArgumentError(f"cannot make {spec.name!r} of shape {shape}: {error}") from error
    return made


def complete(model: Model, given: Sequence[Given], sizes: Mapping[str, int]) -> dict[str, Any]:
    """Adds sample inputs to the given ones, and runs the model once to check that it takes them."""
    bound = bind(given, model)
    specs = [spec for spec in model.inputs if isinstance(spec, TensorSpec)]
    sizes, unsized = solve(specs, bound, sizes)
    if unsized:
        click.echo(f"Taking 1 for {unsized}; --shape NAME=SIZE sets a size.", err=True)
    absent = [spec for spec in specs if spec.name not in bound]
    # Try 1 for integers first: it suits masks and divisors. As an index it fails on a table of one
    # row, so 0 is the fallback.
    arguments = bound | make(absent, sizes, integer=1)
    try:
        model.run(arguments)
    except TenselError:
        arguments = bound | make(absent, sizes, integer=0)
        model.run(arguments)
    return {spec.name: arguments[spec.name] for spec in model.inputs}


def print_setup(model: Model, arguments: Mapping[str, Any], target: str) -> None:
    """Prints the inputs with which a model was timed, and its thread count or its GPU."""
    for name, leaf in leaves(arguments):
        click.echo(f"input    {heading(name, leaf)}")
    click.echo(f"target   {target}" if target.startswith("cuda") else f"threads  {model.threads}")
