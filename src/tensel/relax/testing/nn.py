"""TVM's small, older way to write a network: modules that emit into the open `BlockBuilder`.

Its values are plain graph expressions. For models, use `relax.frontend.nn`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any
from weakref import WeakSet

import numpy as np

from tensel import runtime
from tensel.error import ModelError
from tensel.ir import dtype as dtypes
from tensel.ir.module import IRModule
from tensel.relax import op
from tensel.relax.block_builder import BlockBuilder
from tensel.relax.expr import Expr, Function, Var
from tensel.relax.frontend.subroutines import call_as_subroutine
from tensel.relax.struct_info import TensorStructInfo, dims_of
from tensel.tir import IntImm

# The variables that `Parameter` has made. They are plain variables, so that modules compare equal.
_PARAMETERS: WeakSet[Var] = WeakSet()


def _builder() -> BlockBuilder:
    if (builder := BlockBuilder.current()) is None:
        raise ModelError("no function is open: use `with builder.function(...)`")
    return builder


def emit(expr: Expr, name_hint: str = "") -> Var:
    return _builder().emit(expr, name_hint)


def emit_te(func: Callable[..., Any], *args: Any, **kwargs: Any) -> Var:
    return _builder().emit_te(func, *args, **kwargs)


def _map_expressions(function: Callable[[Expr], Expr], values: Iterable[Any]) -> list[Any]:
    return [function(each) if isinstance(each, Expr) else each for each in values]


def _map_arguments(
    function: Callable[[Expr], Expr], args: Iterable[Any], kwargs: Mapping[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    positional = tuple(_map_expressions(function, args))
    return positional, dict(zip(kwargs, _map_expressions(function, kwargs.values()), strict=True))


def checkpoint(func: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Calls `func` between marks, so that `Gradient` recomputes its values, and keeps none."""
    args, kwargs = _map_arguments(op.grad.start_checkpoint, args, kwargs)
    if isinstance(result := func(*args, **kwargs), list | tuple):
        return _map_expressions(op.grad.end_checkpoint, result)
    return op.grad.end_checkpoint(result)


def emit_checkpoint(func: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Like `checkpoint`, but emits the marks, with names that end in "_scp" and "_ecp"."""

    def start(value: Expr) -> Expr:
        if not isinstance(value, Var):
            return value
        return emit(op.grad.start_checkpoint(value), f"{value.name_hint}_scp")

    def end(value: Expr) -> Var:
        var = value if isinstance(value, Var) else emit(value)
        return emit(op.grad.end_checkpoint(var), f"{var.name_hint}_ecp")

    args, kwargs = _map_arguments(start, args, kwargs)
    if isinstance(result := func(*args, **kwargs), list | tuple):
        return _map_expressions(end, result)
    return end(emit(result))


def emit_checkpoint_sequential(
    functions: Sequence[Callable[..., Any]],
    segments: int | Sequence[int],
    input: Var,
    checkpoint_last: bool = False,
) -> Var:
    """Applies the functions in turn, with `emit_checkpoint` around each segment but the last.

    `segments` is how many there are, or the index at which each starts.
    """
    count = len(functions)
    starts = range(0, count, max(count // segments, 1)) if isinstance(segments, int) else segments
    for start, end in pairwise(sorted({0, *starts, count})):
        segment = Sequential(*functions[start:end])
        input = (
            emit_checkpoint(segment, input) if checkpoint_last or end < count else segment(input)
        )
    return input if isinstance(input, Var) else emit(input)


def Placeholder(shape: Iterable[Any], dtype: str = "float32", name: str = "data") -> Var:
    """A variable for an input."""
    builder = BlockBuilder.current()
    return Var(builder.get_unique_name(name) if builder else name, TensorStructInfo(shape, dtype))


def Parameter(shape: Iterable[Any], dtype: str = "float32", name: str = "param") -> Var:
    """A variable for a weight, which `Module.parameters` finds."""
    _PARAMETERS.add(var := Placeholder(shape, dtype, name))
    return var


def _parameters_in(value: Any) -> Iterator[Var]:
    if isinstance(value, Module):
        yield from value.parameters()
    elif isinstance(value, list | tuple | Mapping):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _parameters_in(item)
    elif isinstance(value, Var) and value in _PARAMETERS:
        yield value


class Module:
    """A layer. With `define_subroutine` true, calling it calls a private function."""

    define_subroutine = False

    def parameters(self) -> list[Var]:
        """The weights among its attributes, including those of submodules."""
        return list(dict.fromkeys(_parameters_in(vars(self))))

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no method forward")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not self.define_subroutine:
            return self.forward(*args, **kwargs)
        # An argument is computed by the caller, even if it has not been emitted yet.
        args, kwargs = _map_arguments(_builder().normalize_argument, args, kwargs)
        inputs = [args, kwargs, self.parameters()]
        return call_as_subroutine(
            type(self).__name__, inputs, lambda: self.forward(*args, **kwargs)
        )


def init_params(mod: IRModule) -> list[runtime.Tensor]:
    """Zeros for the parameters of "main", but for those whose name starts with "data"."""
    main = mod["main"]
    assert isinstance(main, Function)
    arrays = []
    for param in main.params:
        info = param.struct_info
        if isinstance(info, TensorStructInfo) and not param.name_hint.startswith("data"):
            sizes = [dim.value for dim in dims_of(info) or () if isinstance(dim, IntImm)]
            if len(sizes) != info.ndim:
                raise ModelError(f"the parameter {param.name_hint!r} has no fixed shape")
            arrays.append(np.zeros(sizes, dtypes.to_numpy(info.dtype)))
    return [runtime.Tensor(array) for array in arrays]


class Sequential(Module):
    def __init__(self, *modules: Callable[..., Any]) -> None:
        self.modules = modules

    def forward(self, input: Expr) -> Expr:
        for module in self.modules:
            input = module(input)
        return input


class ReLU(Module):
    def forward(self, input: Expr) -> Var:
        return emit(op.nn.relu(input))


class LogSoftmax(Module):
    def forward(self, input: Expr) -> Var:
        return emit(op.nn.log_softmax(input))


class Linear(Module):
    """`input @ weight + bias`. The weight has the shape (in_features, out_features)."""

    def __init__(self, in_features: Any, out_features: Any, bias: bool = True) -> None:
        self.in_features, self.out_features = in_features, out_features
        self.weight = Parameter((in_features, out_features), name="linear_weight")
        self.bias = Parameter((out_features,), name="linear_bias") if bias else None

    def forward(self, input: Expr) -> Var:
        product = emit(op.matmul(input, self.weight))
        return product if self.bias is None else emit(op.add(product, self.bias))
