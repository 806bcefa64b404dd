"""Compiles an exported program into a model that takes and returns the same nested arguments."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from tensel.frontend.torch.aliases import traced
from tensel.frontend.torch.assumptions import user_inputs
from tensel.frontend.torch.complex_values import is_complex
from tensel.frontend.torch.exported import Functional, Imported, functionalize, import_program
from tensel.frontend.torch.graph import Output
from tensel.ir import IRModule
from tensel.runtime.executable import Functions
from tensel.runtime.model import Model
from tensel.runtime.rng_keys import Keys
from tensel.runtime.state import Stateful
from tensel.runtime.torch_convention import Convention, Nesting
from tensel.runtime.torch_model import TorchModel


def compile_exported(source: Any, build: Callable[[IRModule], Functions], keys: Keys) -> Model:
    prepared = functionalize(source)
    imported = import_program(prepared)
    module, state = imported.module, imported.state
    if state:
        module["main"] = module["main"].with_attr("state", list(state))
    functions = Stateful(build(module), state) if state else build(module)
    return TorchModel(functions, keys, _convention(prepared, imported))


def _convention(prepared: Functional, imported: Imported) -> Convention:
    """Describes how the program is called.

    A program does not record where its keyword arguments stand in `forward`, so they become
    keyword-only.
    """
    program = prepared.program
    taken, given = program.call_spec
    positional, keywords = taken.children()
    stated = program.module_call_graph[0].signature.forward_arg_names
    count = positional.num_children
    names = (stated or [f"argument_{index}" for index in range(count)])[:count]
    arguments = map(_nesting, (*positional.children(), *keywords.children()))
    return Convention(
        parameters=(*names, *["*"] * bool(keywords.context), *keywords.context),
        taken=Nesting("tuple", (), tuple(arguments)),
        given=_nesting(given),
        fixed=tuple(imported.fixed),
        returned=tuple(map(_returned, imported.returned)),
        written=tuple(imported.written),
        layouts=tuple(prepared.layouts),
        merged=tuple(prepared.merged),
        complex_inputs=tuple(x.name for x in user_inputs(program) if is_complex(traced(x))),
    )


def _returned(leaf: Any) -> str | tuple[Any]:
    """Describes one leaf of the result: its kind, or a constant in a tuple of one."""
    if not isinstance(leaf, Output):
        return (leaf,)
    if is_complex(value := traced(leaf.source)):
        return "complex"
    return "tensor" if isinstance(value, torch.Tensor) else "number"


def _nesting(structure: Any) -> Nesting:
    """Translates a pytree spec into the runtime's own description of nested containers."""
    if structure.is_leaf():
        return Nesting("leaf")
    children, context = tuple(map(_nesting, structure.children())), structure.context
    if structure.type in (tuple, list, dict):
        return Nesting(structure.type.__name__, tuple(context or ()), children)
    return Nesting("record", _field_names(context, len(children)), children, structure)


def _field_names(context: Any, count: int) -> tuple[str, ...]:
    """The field names in a pytree context, or numbered names if it has none.

    A named tuple's context is its class, and a dataclass's starts with a list of the names.
    """
    first = context[0] if isinstance(context, list) and context else None
    for names in getattr(context, "_fields", None), context, first:
        if isinstance(names, list | tuple) and [*map(type, names)] == [str] * count:
            return tuple(names)
    return tuple(f"output_{index}" for index in range(count))
