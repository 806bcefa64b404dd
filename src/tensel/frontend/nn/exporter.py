"""Turns a module's methods into graph functions, by calling them on placeholders.

A function takes the method's arguments, then the state of the effects, then the weights. Its
attribute "num_input" counts those before the weights. If there are effects, it returns the pair of
the method's result and the new state, and the function `_initialize_effect` makes the first state.
"""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import islice
from typing import Any, ClassVar

from tensel import relax, tir
from tensel.error import ModelError
from tensel.frontend.nn import spec
from tensel.frontend.nn.effects import Effect, IOEffect
from tensel.frontend.nn.tensor import Object, Parameter, Tensor, emit, symbol, unwrap
from tensel.ir import IRModule
from tensel.ir.traversal import find_all
from tensel.relax.analysis.variables import free_vars
from tensel.relax.renaming import rename
from tensel.relax.struct_info import dims_of
from tensel.tir.analysis import variables


class Exporter:
    """Exports one module. With `debug`, the first effect is the one that `debug_func` needs."""

    _active: ClassVar[ContextVar[Exporter | None]] = ContextVar("exporter", default=None)

    def __init__(self, module_spec: spec.ModuleSpec, debug: bool) -> None:
        self._spec, self._builder = module_spec, relax.BlockBuilder()
        self.params = list(module_spec.module.named_parameters())
        self.io_effect = IOEffect() if debug else None
        self.effects: list[tuple[str, Effect]] = [("", self.io_effect)] if self.io_effect else []
        # An effect that two modules share has one state.
        self.effects += {id(each[1]): each for each in module_spec.module.named_effects()}.values()
        # Among the weights' shapes, symbols with one name are one size.
        symbols = variables([param.shape for _, param in self.params])
        first = {each.name: each for each in reversed(symbols)}
        self._aliases = {each: first[each.name] for each in symbols if each is not first[each.name]}

    @staticmethod
    def current() -> Exporter | None:
        return Exporter._active.get()

    def build(self) -> IRModule:
        token = Exporter._active.set(self)
        try:
            if self.effects:
                self._emit_initializer()
            for name, method in zip(self._spec.method_names, self._spec.method_specs, strict=True):
                self._emit_method(name, method)
        finally:
            Exporter._active.reset(token)
        return self._builder.finalize()

    def _emit_initializer(self) -> None:
        builder = self._builder
        with builder.function("_initialize_effect", []):
            with builder.dataflow():
                state = [
                    var for name, each in self.effects for var in each.emit_init(name, builder)
                ]
                output = builder.emit_output(builder.emit(relax.Tuple(state)))
            builder.emit_func_output(output)

    def _emit_method(self, name: str, method: spec.MethodSpec) -> None:
        builder = self._builder
        arguments = list(zip(method.arg_names, method.arg_specs, strict=False))
        inputs = [relax.Var(arg, _struct_info(arg, each)) for arg, each in arguments]
        states = [effect.create(prefix) for prefix, effect in self.effects]
        state = [var for each in states for var in each]
        weights = [relax.Var(path, self._weight_info(param)) for path, param in self.params]
        state_inputs = _inputs(state, method.effect_mode, "packed_effects")
        weight_inputs = _inputs(weights, method.param_mode, "packed_params")
        attrs: dict[str, Any] = {"num_input": len(inputs) + len(state_inputs)}
        read = {id(param): path for path, param in self.params}
        if tied := {path: read[id(x)] for path, x in self.params if read[id(x)] != path}:
            attrs["tied_params"] = tied

        with builder.function(name, [*inputs, *state_inputs, *weight_inputs], attrs):
            with builder.dataflow():
                current = iter(_unpacked(state, method.effect_mode, state_inputs))
                for (_, effect), own in zip(self.effects, states, strict=True):
                    effect.set_state(list(islice(current, len(own))))
                with self._weights_as(_unpacked(weights, method.param_mode, weight_inputs)):
                    values = {
                        arg: _value(each, var)
                        for (arg, each), var in zip(arguments, inputs, strict=True)
                    }
                    result = as_result(_call(method, values))
                new_state = [var for _, effect in self.effects for var in effect.finalize()]
                if new_state and method.effect_mode != "none":
                    result = relax.Tuple([result, new_state])
                output = builder.emit_output(result)
            builder.emit_func_output(output)
        builder.update_func(name, self._closed(name, builder.get()[name]))

    def _weight_info(self, param: Parameter) -> relax.StructInfo:
        return rename(relax.TensorStructInfo(param.shape, param.dtype), self._aliases)

    @contextmanager
    def _weights_as(self, weights: Sequence[relax.Var]) -> Iterator[None]:
        for (_, param), var in zip(self.params, weights, strict=True):
            param._expr = var
        try:
            yield
        finally:
            for _, param in self.params:
                vars(param).pop("_expr", None)

    def _closed(self, name: str, function: Any) -> relax.Function:
        """The function with symbols of its own, after a check that it takes all that it reads."""
        for var in free_vars(function):
            raise ModelError(
                f"{name} reads {var.name_hint!r}, which is none of its inputs: a parameter must be "
                'an attribute of a Module, in a ModuleList and not a list, and not of mode "none"'
            )
        fresh = {each: each.replace() for each in find_all(function, tir.Var)}
        fresh |= {alias: fresh[each] for alias, each in self._aliases.items() if each in fresh}
        closed: relax.Function = rename(function, fresh)
        return closed


def as_result(result: Any) -> relax.Expr:
    """What a method returns, as one graph expression."""
    if isinstance(result, tuple | list):
        return relax.Tuple(map(as_result, result))
    if not isinstance(result, Tensor | Object):
        raise ModelError(
            f"a method returns tensors, objects or tuples of them, not {type(result).__name__}"
        )
    expr: relax.Expr = unwrap(result)
    return expr


def _call(method: spec.MethodSpec, values: dict[str, Any]) -> Any:
    """Calls by position, unless the spec leaves out an argument before one that it has."""
    declared = list(inspect.signature(method.method).parameters)
    if declared[: len(values)] != list(values) and values.keys() <= set(declared):
        return method.method(**values)
    return method.method(*values.values())


def _inputs(values: list[relax.Var], mode: str, tuple_name: str) -> list[relax.Var]:
    """The parameters through which a function takes these values."""
    if mode == "packed":
        return [relax.Var(tuple_name, relax.TupleStructInfo(var.struct_info for var in values))]
    return values if mode == "plain" else []


def _unpacked(values: list[relax.Var], mode: str, inputs: list[relax.Var]) -> list[relax.Var]:
    if mode != "packed":
        return values
    return [emit(inputs[0][index], var.name_hint) for index, var in enumerate(values)]


def _struct_info(name: str, argument: spec.ArgSpec) -> relax.StructInfo:
    match argument:
        case spec.Int():
            return relax.ShapeStructInfo([symbol(name)])
        case spec.Tensor():
            return Tensor.placeholder(argument.shape, argument.dtype)._expr.struct_info
        case spec.Tuple():
            elements = enumerate(argument.elements)
            return relax.TupleStructInfo(_struct_info(f"{name}_{i}", each) for i, each in elements)
    return relax.ObjectStructInfo()


def _value(argument: spec.ArgSpec, var: relax.Var) -> Any:
    """What the method gets for an argument that the function takes as `var`."""
    match argument:
        case spec.Int():
            (size,) = dims_of(var.struct_info) or ()
            return size
        case spec.Tensor():
            return Tensor(_expr=var)
        case spec.Object():
            return argument.object_type(_expr=var, _name=var.name_hint)
    return type(argument.elements)(
        _value(each, emit(var[index], f"{var.name_hint}_{index}"))
        for index, each in enumerate(argument.elements)
    )
