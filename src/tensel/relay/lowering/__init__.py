"""Lowers a typed Relay module to a graph (Relax) module.

Tensors and tuples stay as they are, so a first-order program becomes an ordinary graph. Values of
data types, references and closures become objects, handled by `relax.op.program.objects`.

    fn (%x: float32) {                          def main(x: R.Tensor((), "float32")):
      let %f = fn (%y) { add(%x, %y) };    ->       gv = R.exp(x)
      %f(exp(%x))                                   gv1 = R.add(x, gv)
    }                                               return gv1

`lower`, in this file, runs a worklist of functions to emit. Read it first, and then:

- `instances.py`: which specialised copies of each function are needed, and what closures capture.
- `expressions.py` and `patterns.py`: the bindings that each expression becomes.
- `types.py`: the struct info that each type becomes.
- `flattened_data.py`: a native version of an entry point that only reads its data types.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensel import relax, tir
from tensel.ir.module import IRModule
from tensel.ir.traversal import find_all
from tensel.ir.type import Type
from tensel.relax.analysis.effects import contains_impure_call
from tensel.relax.analysis.native import is_data
from tensel.relax.analysis.variables import all_global_vars
from tensel.relax.op.program.objects import Admit, Export
from tensel.relay.expr import Var
from tensel.relay.function import Function
from tensel.relay.lowering.expressions import Emitter
from tensel.relay.lowering.flattened_data import add_flattened_version
from tensel.relay.lowering.instances import (
    Instance,
    InstanceTable,
    KernelSharingBuilder,
    KnownFunction,
    Template,
    Value,
)
from tensel.relay.lowering.types import (
    data_types_in,
    definitions_of,
    struct_info_of,
    symbolic_struct_info_of,
    term_of,
    with_new_symbols,
)
from tensel.relay.ty import RefType

# The attribute of a module that names the one function to compile.
ONLY_ENTRY = "relay.only_entry"


def entry_points(module: IRModule) -> list[str]:
    """The functions to compile: "main" and those that have a `global_symbol`.

    If there are none, all functions that are not generic, or failing that all functions.
    """
    if only := module.get_attr(ONLY_ENTRY):
        return [only]
    functions = {name: each for name, each in module.definitions if isinstance(each, Function)}
    public = [n for n, f in functions.items() if n == "main" or f.attrs.get("global_symbol")]
    return public or [n for n, f in functions.items() if not f.type_params] or list(functions)


def lower(module: IRModule, entries: Sequence[str]) -> IRModule:
    """A graph module with the public functions `entries`, and whatever they call."""
    instances = InstanceTable(module, entries)
    for name in entries:
        instances.lowered[name] = _lower_entry(instances, name)
    while instances.pending:
        instance = instances.pending.pop()
        instances.lowered[instance.name] = _lower_instance(instances, instance)
    for name in entries:
        add_flattened_version(instances.lowered, name, instances.names)
    return instances.lowered


def _function(
    params: list[relax.Var], body: relax.Expr, declared: relax.StructInfo, attrs: dict[str, Any]
) -> relax.Function:
    draft = relax.Function(params, body, declared, not contains_impure_call(body), attrs)
    function = relax.BlockBuilder().normalize(draft)
    assert isinstance(function, relax.Function)
    return function


def _lower_instance(instances: InstanceTable, instance: Instance) -> relax.Function:
    """The private graph function for an instance.

    Only type-checked code calls it, so it is marked "Typed" and does not check its arguments.
    """
    _, template, types, known_args = instance
    params: list[relax.Var] = []

    def capturing(template: Template) -> KnownFunction:
        """Adds a parameter for each variable that `template` captures."""
        captured = tuple(
            relax.Var(var.name_hint, with_new_symbols(var.struct_info, var.name_hint))
            for var in template.captured
        )
        params.extend(captured)
        return KnownFunction(template, captured)

    def parameter(var: Var) -> relax.Var:
        info = symbolic_struct_info_of(var.checked_type, types, var.name_hint)
        params.append(relax.Var(var.name_hint, info))
        return params[-1]

    pairs = zip(template.function.params, known_args, strict=True)
    args: list[Value] = [capturing(known) if known else parameter(var) for var, known in pairs]
    callee = capturing(template)
    builder = KernelSharingBuilder(instances)
    generation = max([template.generation, *(each.generation + 1 for each in known_args if each)])
    with builder._open_sequence(params) as blocks:
        result = Emitter(instances, builder, generation).body(callee, types, args)
    declared = struct_info_of(template.function.checked_type.ret_type, types)
    return _function(params, relax.SeqExpr(blocks, result), declared, {"Typed": True})


def _lower_entry(instances: InstanceTable, name: str) -> relax.Function:
    """The public graph function for an entry point. A type parameter stands for any value."""
    module = instances.source
    template = instances.template(name)
    signature = template.function.checked_type
    symbols: dict[tir.Var, tir.Var] = {}
    params = [
        relax.Var(
            each.name_hint, symbolic_struct_info_of(each.checked_type, {}, each.name_hint, symbols)
        )
        for each in template.function.params
    ]
    builder = KernelSharingBuilder(instances)

    def convert(value: relax.Expr, relay_type: Type, input_name: str | None = None) -> relax.Expr:
        """Checks an object that comes from Python as `input_name`, or else exports one to it."""
        if is_data(info := struct_info_of(relay_type, {})):
            return value
        known = term_of(relay_type), definitions_of(data_types_in(relay_type, module))
        operator = Export(*known) if input_name is None else Admit(*known, input_name)
        return builder.emit(operator.call(value, sinfo_args=[info]))

    emitter = Emitter(instances, builder, generation=0)
    declared = struct_info_of(signature.ret_type, {})
    with builder._open_sequence(params) as blocks:
        inputs = zip(params, signature.arg_types, strict=True)
        args = [convert(p, relay_type, f"input {p.name_hint!r}") for p, relay_type in inputs]
        if any(var.name_hint == name for var in all_global_vars(template.function)):
            # A recursive function needs an instance anyway, so call that and emit the body once.
            result = emitter.call(KnownFunction(template), (), args, declared)
        else:
            result = emitter.body(KnownFunction(template), {}, args)
        for arg, relay_type in zip(args, signature.arg_types, strict=True):
            if find_all([relay_type, *data_types_in(relay_type, module)], RefType):
                convert(arg, relay_type)  # So that Python sees the writes to its references.
        result = convert(result, signature.ret_type)
    return _function(params, relax.SeqExpr(blocks, result), declared, {"global_symbol": name})
