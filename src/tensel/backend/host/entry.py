"""Writes the entry point through which the runtime calls a host function, and its signature."""

from __future__ import annotations

from collections.abc import Sequence

from tensel import relax, tir
from tensel.backend.host.function import (
    HOST_PARAMS,
    HOST_TRAITS,
    Host,
    byte_size,
    written_arguments,
)
from tensel.backend.host.size_conditions import size_conditions
from tensel.backend.host.values import Tensor, Words, spec_of
from tensel.backend.llvm.arithmetic import Arithmetic
from tensel.backend.llvm.text import FunctionText
from tensel.ir.module import IRModule
from tensel.relax.analysis.writes import MAY_WRITE
from tensel.relax.struct_info import prim_func_struct_info
from tensel.runtime.artifact import AbsentSpec, SequenceSpec, Signature, Spec, TensorSpec, TupleSpec


def signature_of(module: IRModule, name: str, symbol: str = "") -> Signature:
    """The runtime's description of a function's inputs and results."""
    function = module[name]
    if isinstance(function, tir.PrimFunc):
        infos = prim_func_struct_info(function).params or ()
        inputs = tuple(map(spec_of, infos, (each.name for each in function.arguments)))
        return Signature(symbol, inputs, None, written_arguments(function, module))
    given = [spec_of(param.struct_info, param.name_hint) for param in function.params]
    inputs = _as_kinds(given, function.attrs.get("input_kinds", ()))
    result, kinds = _result_spec(function), function.attrs.get("output_kinds", ())
    if len(kinds) == 1:
        (result,) = _as_kinds([result], kinds)
    elif isinstance(result, TupleSpec):
        result = TupleSpec(result.name, _as_kinds(result.fields, kinds))
    renewed, devices = function.attrs.get("state", ()), function.attrs.get("output_devices", "")
    conditions = size_conditions(function)
    written = tuple(range(len(inputs))) if function.attrs.get(MAY_WRITE) == "inputs" else ()
    return Signature(symbol, inputs, result, written, tuple(renewed), devices, conditions)


def _as_kinds(specs: Sequence[Spec], kinds: Sequence[str]) -> tuple[Spec, ...]:
    """Marks the tuples that Python should see as a list of tensors, or as None."""
    shown = list(specs)
    for position, kind in enumerate(kinds):
        match kind, specs[position]:
            case "sequence", TupleSpec(name, (TensorSpec(dtype=dtype), _)):
                shown[position] = SequenceSpec(name, dtype)
            case "absent", TupleSpec(name):
                shown[position] = AbsentSpec(name)
    return tuple(shown)


def write_entry(host: Host, name: str) -> Signature:
    """Writes a wrapper that begins a call, runs the function, isolates its results and ends it."""
    symbol = host.module.new_symbol("tensel", name)
    signature = signature_of(host.source, name, symbol)
    arguments = ", ".join(HOST_PARAMS)

    run = FunctionText(host.module)
    run.propagate(run.assign(f"call i32 @{host.symbol(name)}({arguments})"))
    if signature.result is not None:
        _isolate(run, Words(run), spec_of(host.source[name].ret_struct_info, "output"))
    run.finish(f"{symbol}.run", "i32", HOST_PARAMS, traits=HOST_TRAITS)

    entry = FunctionText(host.module)
    entry.call("tensel_begin", "%context")
    status = entry.assign(f"call i32 @{symbol}.run({arguments})")
    entry.call("tensel_end", "%context", status)
    entry.finish(symbol, "i32", HOST_PARAMS, f"ret i32 {status}", linkage="")
    return signature


def _result_spec(function: relax.Function) -> Spec:
    names = function.attrs.get("output_names", ())
    is_one = len(function.attrs.get("output_kinds", ())) == 1  # A sequence is a tuple too.
    if isinstance(function.ret_struct_info, relax.TupleStructInfo) and not is_one:
        return spec_of(function.ret_struct_info, "output", names)
    return spec_of(function.ret_struct_info, names[0] if names else "output")


def _isolate(text: FunctionText, words: Words, spec: Spec) -> None:
    """Copies each tensor that shares its memory with an input, a weight or another result."""
    if isinstance(spec, TupleSpec):
        for field in spec.fields:
            _isolate(text, words, field)
        return
    address, value = words.address(), words.read(spec)
    if isinstance(value, Tensor):
        size = byte_size(Arithmetic(text), value.dims, value.dtype)
        text.require_memory(text.call("tensel_isolate", "%context", address, size), size)
