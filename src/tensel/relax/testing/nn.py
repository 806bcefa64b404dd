"""TVM's small, older way to write a network: modules that emit into the open `BlockBuilder`.

Its values are plain graph expressions. For models, use `relax.frontend.nn`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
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
            dims = dims_of(info)
            if dims is None or not all(isinstance(dim, IntImm) for dim in dims):
                raise ModelError(f"the parameter {param.name_hint!r} has no fixed shape")
            arrays.append(np.zeros([int(dim) for dim in dims], dtypes.to_numpy(info.dtype)))
    return [runtime.Tensor(array) for array in arrays]


class Sequential(Module):
    def __init__(self, *modules: Module) -> None:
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
