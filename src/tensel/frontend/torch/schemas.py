"""Finds and calls the converter of an ATen operator, and chooses decompositions for the rest."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import guard_scalar

from tensel.error import UnsupportedError
from tensel.frontend.torch.aliases import all_nodes, traced
from tensel.frontend.torch.converters import CONVERTERS
from tensel.frontend.torch.foreach import foreach_decompositions
from tensel.frontend.torch.rounding import rounding_once
from tensel.frontend.torch.site import Converter, Site
from tensel.frontend.torch.whole_gradients import BACKWARD_OPERATORS
from tensel.relax import Expr
from tensel.tir.expr import PrimExpr

# Arguments that a converter may ignore: they change no value, or show in the result's dtype.
_IGNORABLE_ARGUMENTS = {
    *("device", "dtype", "layout", "memory_format", "non_blocking", "out_dtype", "pin_memory"),
    *("cudnn_enable", "cudnn_enabled", "implicit", "out_int32", "sparse_grad"),
}
_PLAIN_NUMBERS = "float", "float | None", "int", "int | None"
_CONVOLUTION_SETTINGS = "dilation", "output_padding", "padding", "stride"


def name_of(target: Any) -> str:
    """An operator's key in `CONVERTERS`, such as "add.Tensor", "cond" or "operator.add"."""
    if isinstance(target, torch._ops.OpOverload):
        return str(target).removeprefix("aten.")
    name = getattr(target, "__name__", str(target))
    return name if isinstance(target, torch._ops.OperatorBase) else f"operator.{name}"


def converter_of(target: Any) -> Converter | None:
    """The converter of this overload, or else the one registered for all overloads."""
    name = name_of(target)
    if isinstance(target, torch._ops.OpOverload) and name not in CONVERTERS:
        return None if target._schema.is_mutable else CONVERTERS.get(name.rpartition(".")[0])
    return CONVERTERS.get(name)


@cache
def _capacity(converter: Converter) -> tuple[float, frozenset[str]]:
    """How many of an operator's arguments a converter takes by position, and which by name."""
    parameters = inspect.signature(converter).parameters.values()
    named = frozenset(each.name for each in parameters if each.kind is each.KEYWORD_ONLY)
    takes_any = any(each.kind is each.VAR_POSITIONAL for each in parameters)
    return float("inf") if takes_any else len(parameters) - len(named) - 1, named


@cache
def constant_arguments(target: Any) -> dict[str, int]:
    """The names and positions of the arguments that an operator's converter needs as constants.

    Those are the ones that it annotates as plain numbers, and the settings of a convolution.
    """
    if not isinstance(target, torch._ops.OpOverload) or (converter := converter_of(target)) is None:
        return {}
    _, *parameters = inspect.signature(converter).parameters.values()
    named = {each.name: each for each in parameters if each.kind is each.KEYWORD_ONLY}
    others = (each for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD)
    found = {}
    for position, formal in enumerate(target._schema.arguments):
        parameter = named.get(formal.name) or (None if formal.kwarg_only else next(others, None))
        is_setting = "convolution" in name_of(target) and formal.name in _CONVOLUTION_SETTINGS
        if is_setting or getattr(parameter, "annotation", None) in _PLAIN_NUMBERS:
            found[formal.name] = position
    return found


def specialize_constants(module: torch.fx.GraphModule) -> None:
    """Replaces the symbolic numbers among `constant_arguments` by their values in the trace.

    Dynamo then guards on those, and traces again for others.
    """

    def constant(node: torch.fx.Node) -> Any:
        value = traced(node)
        is_known = isinstance(value, torch.SymInt | torch.SymFloat) and value.node.has_hint()
        return guard_scalar(value) if is_known else node

    for node in all_nodes(module):
        for name, position in constant_arguments(node.target).items():
            if position < len(node.args):
                node.update_arg(position, torch.fx.map_arg(node.args[position], constant))
            elif name in node.kwargs:
                node.update_kwarg(name, torch.fx.map_arg(node.kwargs[name], constant))


def convert(site: Site, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Calls a node's converter, with the arguments matched to the operator's schema."""
    target = site.source.target
    if (converter := converter_of(target)) is None:
        raise UnsupportedError(f"the operator {shown(site.source)}")
    if not isinstance(target, torch._ops.OpOverload):
        return converter(site, *args, **kwargs)
    most, named = _capacity(converter)
    positional: list[Any] = []
    keywords = {}
    for position, formal in enumerate(target._schema.arguments):
        default = formal.default_value
        value = args[position] if position < len(args) else kwargs.get(formal.name, default)
        if formal.name in constant_arguments(target) and isinstance(value, Expr | PrimExpr):
            raise UnsupportedError(f"a symbolic {formal.name!r} of {target}")
        is_default = type(value) is type(default) and value == default
        if formal.name in named:
            keywords[formal.name] = value
        elif not formal.kwarg_only and len(positional) < most:
            positional.append(value)
        elif formal.name not in _IGNORABLE_ARGUMENTS and not is_default:
            raise UnsupportedError(f"the argument {formal.name!r} of {target}")
    return converter(site, *positional, **keywords)


def shown(node: torch.fx.Node) -> str:
    """The name of a node's operator in messages. PyTorch wraps one that writes or has effects."""
    target = next((x for x in node.args if isinstance(x, torch._ops.OpOverload)), node.target)
    return str(target) if isinstance(target, torch._ops.OperatorBase) else name_of(target)


def decompositions(*, for_training: bool = False) -> dict[Any, Any]:
    """PyTorch's decompositions of all operators without a converter.

    Operators that have one, such as linear, attention and the norms, stay whole. So do, for
    training, the backward operators that `whole_gradients` restates.
    """
    table = _decompositions(frozenset(torch._C._dispatch_get_all_op_names()))
    if for_training:
        return {target: rule for target, rule in table.items() if target not in BACKWARD_OPERATORS}
    return table


@lru_cache(1)
def _decompositions(operators: frozenset[str]) -> dict[Any, Any]:
    """Takes the names of all operators, since users may define new operators at any time."""
    everything = torch._decomp.decomposition_table
    functional = {
        target: rule
        for target, rule in everything.items()
        if isinstance(target, torch._ops.OpOverload)
        and target.namespace == "aten"
        and not target._schema.is_mutable
    }
    table = functional | torch.export.default_decompositions().materialize()
    table |= foreach_decompositions(operators)
    # Tracing needs `lift_fresh` itself to capture a constant.
    del table[torch.ops.aten.lift_fresh.default]
    kept = (target for target in table if converter_of(target) is None)
    return {target: rounding_once(target, table[target]) for target in kept}
