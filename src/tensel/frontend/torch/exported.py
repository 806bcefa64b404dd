"""Imports the programs of `torch.export`, with their weights, mutable state and arguments."""

from __future__ import annotations

import copy
import os
import warnings
import zipfile
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind
from torch.utils._sympy.numbers import int_oo
from torch.utils._sympy.value_ranges import ValueRanges

from tensel.error import ArgumentError, ModelError, UnsupportedError
from tensel.frontend.torch.aliases import all_nodes, storage_id, traced
from tensel.frontend.torch.assumptions import (
    declared_inputs,
    default_dtype_of,
    merged_inputs,
    required_layouts,
    sizes_other_than_one,
    tracing_with,
    user_inputs,
)
from tensel.frontend.torch.graph import Input, Output, import_graph, placeholders, results
from tensel.frontend.torch.guards import guards_of, is_of_layout, later_guards
from tensel.frontend.torch.retracing import retrace
from tensel.frontend.torch.rounding import widen_softshrink
from tensel.frontend.torch.schemas import decompositions
from tensel.frontend.torch.storage import copy_of, follow_storage, may_see_storage
from tensel.ir import IRModule
from tensel.ir.names import NameSupply
from tensel.relax import Constant
from tensel.reporting import compile_log
from tensel.runtime.torch_convention import Layout
from tensel.runtime.values.torch_tensors import on_host

_WEIGHTS = InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR
_OF_STATE = OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION


class Functional(NamedTuple):
    """A program after functionalisation and decomposition, and the conditions for it to be right.

    `guards` are conditions on sizes, as Python text. `layouts` and `merged` are the results of
    `assumptions.required_layouts` and `assumptions.merged_inputs`.
    """

    program: Any
    default_dtype: torch.dtype
    guards: Sequence[str]
    layouts: Sequence[Layout]
    merged: Sequence[tuple[str, str]]


def functionalize(source: torch.export.ExportedProgram | str | os.PathLike[str]) -> Functional:
    """Functionalises and decomposes a copy of a program, or the program in a .pt2 file."""
    if isinstance(source, str | os.PathLike):
        with tracing_with(torch.float32):
            source = _load(source)
    elif not isinstance(source, torch.export.ExportedProgram):
        raise ArgumentError(f"expected an ExportedProgram, not {type(source).__name__}")
    if _has_users_operator(source.graph_module):
        compile_log.current().uses_user_code = True
    with warnings.catch_warnings(), tracing_with(dtype := default_dtype_of(source)):
        # PyTorch warns here about its own code.
        warnings.simplefilter("ignore", FutureWarning)
        separate = _without_unused_aliases(source)
        separate._graph_module = copy_of(source.graph_module)
        separate._guards_code = [each for each in source._guards_code if not is_of_layout(each)]
        inputs = user_inputs(separate)
        values = [node.meta.get("val") for node in placeholders(separate.graph_module)]
        if shape_env := getattr(torch._guards.detect_fake_mode(values), "shape_env", None):
            _bound_strides(shape_env)
        # Here tests of symbolic sizes answer for the example, and add no guard.
        with shape_env.suppress_guards() if shape_env else nullcontext():
            dependences = []
            if may_see_storage(separate.graph_module):
                retrace(separate.graph_module)
                dependences = follow_storage(separate.graph_module, knows_offsets=True)
            layouts = required_layouts(inputs, dependences)
            guards = guards_of(source, list(map(traced, inputs)))
            guards += sizes_other_than_one(source, dependences)
        widen_softshrink(separate.graph_module)
        try:
            program = separate.run_decompositions(dict(decompositions()))
        except Exception as error:
            _check_state_is_unaliased(separate, separate.graph_signature.buffers)
            raise UnsupportedError(f"PyTorch cannot decompose the program: {error}") from error
    guards += later_guards(list(map(traced, user_inputs(program))))
    return Functional(program, dtype, guards, layouts, merged_inputs(source))


def _bound_strides(shape_env: Any) -> None:
    """Gives each symbol a range. Files store none for strides, and PyTorch needs one to trace."""
    for symbol in shape_env.backed_var_to_val:
        if symbol.is_Symbol:
            shape_env.var_to_range.setdefault(symbol, ValueRanges(0, int_oo))


def _has_users_operator(module: Any) -> bool:
    namespaces = {getattr(node.target, "namespace", "aten") for node in all_nodes(module)}
    return not namespaces <= {"aten", "prims", "higher_order"}


def _weights(program: Any, are_read: bool) -> dict[str, torch.Tensor]:
    """The weights that the graph reads, or else those that it does not, by name."""
    held = {**program.state_dict, **program.constants}
    return {
        spec.target: held[spec.target]
        for spec, node in declared_inputs(program)
        if spec.kind in _WEIGHTS and bool(node.users) == are_read
    }


def _without_unused_aliases(program: Any) -> Any:
    """A shallow copy of a program, in which unused names of a buffer get storage of their own.

    A buffer may have several names, of which the graph uses one. PyTorch fails on the others.
    """
    used = set(map(storage_id, _weights(program, are_read=True).values()))
    separate = copy.copy(program)
    separate._state_dict, separate._constants = dict(program.state_dict), dict(program.constants)
    for name, weight in _weights(program, are_read=False).items():
        if name in program.graph_signature.buffers and storage_id(weight) in used:
            holder = separate._state_dict if name in program.state_dict else separate._constants
            holder[name] = weight.clone()
    return separate


def _check_state_is_unaliased(program: Any, state: Iterable[str]) -> None:
    """Refuses a program in which a buffer in `state` shares its storage with another weight."""
    weights = _weights(program, are_read=True)
    for name in filter(weights.__contains__, state):
        for other, weight in weights.items():
            if other != name and storage_id(weight) == storage_id(weights[name]):
                raise UnsupportedError(f"the buffer {name!r} shares memory with {other!r}")


def _load(path: str | os.PathLike[str]) -> Any:
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.namelist()
    except OSError as error:
        raise ArgumentError(f"cannot read {path}: {error.strerror}") from None
    except zipfile.BadZipFile:
        raise ModelError(f"{path} is cut short, or is no file of torch.export.save") from None
    if any(name.endswith("/data.pkl") for name in members):
        raise ModelError(f"{path} is a file of torch.save, not of torch.export.save")
    try:
        with open(path, "rb") as file:
            return torch.export.load(file)
    except Exception as error:
        raise ModelError(f"PyTorch cannot load {path} as an exported program: {error}") from None


class Imported(NamedTuple):
    """An imported program. `state` has the initial value of each weight that the program changes.

    Those weights are the last parameters of "main", and their new values are its last results.
    """

    module: IRModule
    state: dict[str, np.ndarray]
    # For each leaf of the arguments: its name and value if the export fixed it, and otherwise None.
    fixed: Sequence[tuple[str, Any] | None]
    # For each leaf of the result: an `Output` or a constant.
    returned: Sequence[Any]
    # The inputs that the program writes to. Their new values follow the program's own results.
    written: Sequence[str]


def import_program(
    prepared: Functional,
    params_as_inputs: bool = False,
    unwraps: bool = False,
    kept: Callable[[torch.Tensor], torch.Tensor] = lambda weight: weight,
) -> Imported:
    """Imports a prepared program. With `unwraps`, a single result is not put in a tuple.

    The module's constants share the memory of the tensor that `kept` returns for each weight.
    """
    program = prepared.program
    graph, signature = program.graph_module, program.graph_signature
    weights = {**program.state_dict, **program.constants}
    produced = list(zip(signature.output_specs, results(graph), strict=True))
    changed = {spec.target: node for spec, node in produced if spec.kind in _OF_STATE}
    _check_state_is_unaliased(program, changed)
    fixed, state = list[tuple[str, Any] | None](), {}
    # What each placeholder stands for, in three groups.
    of_user, of_weights, of_state = dict[torch.fx.Node, Any](), {}, {}
    parameters: list[np.ndarray] = []  # The values of the weights that become inputs.
    taken = NameSupply((node.name for node in user_inputs(program)), separator="_")
    for spec, node in declared_inputs(program):
        if spec.kind == InputKind.USER_INPUT:
            is_fixed, name = isinstance(spec.arg, ConstantArgument), spec.arg.name
            fixed.append((name, spec.arg.value) if is_fixed else None)
            of_user[node] = spec.arg.value if is_fixed else Input(name)
        elif spec.kind == InputKind.TOKEN:  # It orders side effects, and holds nothing.
            of_weights[node] = torch.empty(0)
        elif spec.kind not in _WEIGHTS:
            raise UnsupportedError(f"the program has an input of kind {spec.kind.name.lower()}")
        elif spec.target in changed:
            state[spec.target] = np.array(on_host(weights[spec.target]), order="C")
            # A fresh name, since an argument may have the same name as the buffer.
            of_state[node] = Input(taken.fresh(spec.target))
        else:
            weight = weights[spec.target]
            of_weights[node] = Input(spec.arg.name) if params_as_inputs else kept(weight)
            parameters += [on_host(kept(weight))] if params_as_inputs else []

    names = NameSupply(separator="_")
    returned = [
        Output(names.fresh(name), node) if isinstance(node, torch.fx.Node) else node
        for name, node in zip(
            _leaf_names(program.call_spec.out_spec),
            (node for spec, node in produced if spec.kind == OutputKind.USER_OUTPUT),
            strict=True,
        )
    ]
    written = {s.target: node for s, node in produced if s.kind == OutputKind.USER_INPUT_MUTATION}
    outputs = [each for each in returned if isinstance(each, Output)]
    outputs += (Output(names.fresh(name), node) for name, node in written.items())
    outputs += (Output(names.fresh(name), changed[name]) for name in state)

    with tracing_with(prepared.default_dtype):
        module = import_graph(
            graph,
            {**of_user, **of_weights, **of_state},
            outputs,
            ranges=program.range_constraints,
            guards=prepared.guards,
            as_tuple=not unwraps or len(outputs) != 1,
        )
    if params_as_inputs and not state:
        attrs = {"num_input": fixed.count(None), "params": list(map(Constant, parameters))}
        module["main"] = module["main"].with_attrs(attrs)
    return Imported(module, state, fixed, returned, list(written))


def _leaf_names(structure: Any) -> list[str]:
    """Names each leaf of a result: "logits" for a dict's key, "output_0_1" in nested tuples."""
    if structure.is_leaf():
        return ["output"]
    children, keys = structure.children(), structure.context
    if not isinstance(keys, list) or [*map(type, keys)] != [str] * len(children):
        keys = [f"output_{index}" for index in range(len(children))]
    return [
        key + ("" if leaf == "output" else f"_{leaf.removeprefix('output_')}")
        for key, child in zip(keys, children, strict=True)
        for leaf in _leaf_names(child)
    ]


def from_exported_program(
    exported_program: torch.export.ExportedProgram | str | os.PathLike[str],
    *,
    keep_params_as_input: bool = False,
    unwrap_unit_return_tuple: bool = False,
    no_bind_return_tuple: bool = False,
    run_ep_decomposition: bool = True,
) -> IRModule:
    """A program of `torch.export`, or the one in a .pt2 file, as a module with the function "main".

    It takes the tensors among the program's arguments, then with `keep_params_as_input` the
    weights, then the buffers that the program changes. It gives a tuple: the tensors among the
    results, then the new value of each input and buffer that is changed. Its constants are
    copies of the weights. A complex tensor is a real one with a last axis for its two parts. The
    last two arguments are TVM's, and change nothing.
    """
    prepared = functionalize(exported_program)
    # The module outlives this call, and PyTorch may free a weight's memory by resizing it. A weight
    # on the GPU is copied in any case.
    copied = cache(lambda weight: weight if weight.is_cuda else weight.detach().clone())
    return import_program(prepared, keep_params_as_input, unwrap_unit_return_tuple, copied).module
