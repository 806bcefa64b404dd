"""`relay.create_executor`: TVM's interface for compiling and evaluating a Relay expression."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

import tensel
from tensel.error import ArgumentError
from tensel.ir.module import IRModule
from tensel.ir.names import NameSupply
from tensel.optimize.prepare.bind_params import BindParams
from tensel.relay.adt import Constructor
from tensel.relay.expr import Constant, Expr, GlobalVar, Let, TupleWrapper, Var, as_expr
from tensel.relay.function import Function
from tensel.relay.lowering import ONLY_ENTRY
from tensel.runtime import Model
from tensel.runtime.devices import is_usable_gpu
from tensel.runtime.values.objects import ConstructorValue, map_value
from tensel.runtime.values.tensor import Tensor
from tensel.target import Target
from tensel.tvm_interface.relay_graph_executor import as_input

_KINDS = ("debug", "graph", "vm", "aot")


class Executor:
    """Evaluates expressions that may use the functions and data types of a module."""

    def __init__(self, kind: str, mod: IRModule, target: Target, params: Mapping[str, Any]) -> None:
        self.mod, self.target, self._kind, self._params = mod, target, kind, params

    def evaluate(self, expr: Any = None, binds: Mapping[Var, Any] | None = None) -> Any:
        """The value of `expr`, by default "main". A function evaluates to a Python callable.

        `binds` gives expressions or arrays for its free variables.
        """
        expr = GlobalVar("main") if expr is None else as_expr(expr)
        for var, value in reversed(list((binds or {}).items())):
            expr = Let(var, Constant(value) if isinstance(value, np.ndarray) else value, expr)
        module = self.mod.clone()
        if isinstance(expr, GlobalVar):
            return self._compile(module, expr.name_hint)
        name = NameSupply(name for name, _ in module.definitions).fresh("main")
        module[name] = expr if isinstance(expr, Function) else Function([], expr)
        compiled = self._compile(module, name)
        return compiled if isinstance(expr, Function) else compiled()

    def _compile(self, module: IRModule, name: str) -> _Callable:
        names = {param.name_hint for param in module[name].params}
        bound = {key: self._argument(value) for key, value in self._params.items() if key in names}
        passes = [BindParams(name, bound)] if bound else []
        if isinstance(module[name], Function):  # The importer's modules are in the graph IR.
            module = module.with_attr(ONLY_ENTRY, name)
        model = tensel.compile(module, self.target, passes=passes)
        constructors = {
            (each.tag, each.name_hint): each
            for data in module.type_definitions.values()
            for each in data.constructors
        }
        function = model[name]
        is_graph = self._kind == "graph"
        return _Callable(
            self, partial(_call_converting, function) if is_graph else function, constructors
        )

    def _argument(self, value: Any) -> Any:
        if isinstance(value, Constant):
            return value.array
        return self.evaluate(value) if isinstance(value, Expr | TupleWrapper) else value


def _call_converting(model: Model, /, *args: Any, **kwargs: Any) -> Any:
    """Calls a model as TVM's graph executor does, which converts arrays to the inputs' dtypes."""
    specs = {spec.name: spec for spec in model.inputs}
    args = (*map(as_input, args, model.inputs), *args[len(model.inputs) :])
    return model(*args, **{name: as_input(x, specs.get(name)) for name, x in kwargs.items()})


@dataclass(eq=False)
class _Callable:
    """A compiled Relay function. Arguments may be expressions, and results are Relay values."""

    _executor: Executor
    _function: Callable[..., Any]
    _constructors: Mapping[tuple[int, Any], Constructor]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        argument = self._executor._argument
        result = self._function(*map(argument, args), **{k: argument(v) for k, v in kwargs.items()})
        return map_value(result, self._leaf, self._constructor)

    def _leaf(self, value: Any) -> Any:
        if callable(value) and not isinstance(value, _Callable):
            return _Callable(self._executor, value, self._constructors)
        return Tensor(value) if isinstance(value, np.ndarray | np.generic) else value

    def _constructor(self, value: ConstructorValue) -> Any:
        key = value.tag, getattr(value.constructor, "name_hint", None)
        return self._constructors.get(key, value.constructor)

    def __repr__(self) -> str:
        return repr(self._function)


def create_executor(
    kind: str = "debug",
    mod: IRModule | None = None,
    device: object = None,
    target: str | Target | None = "llvm",
    params: Mapping[str, Any] | None = None,
) -> Executor:
    """Every kind compiles to the same code. `params` become constants of the function evaluated."""
    if kind not in _KINDS:
        raise ArgumentError(f"unknown executor {kind!r}; the kinds are {', '.join(_KINDS)}")
    if not isinstance(mod, IRModule | None):
        raise ArgumentError(f"mod must be an IRModule, not {type(mod).__name__}")
    on_gpu = is_usable_gpu(device)
    chosen = Target(target or ("cuda" if on_gpu else "host"))
    if on_gpu and not chosen.gpu:
        raise ArgumentError(f"a GPU cannot run code for {chosen}: pass target='cuda'")
    return Executor(kind, IRModule() if mod is None else mod, chosen, params or {})
