"""Turns each kernel of a module, with the functions that it calls, into one list of steps.

Nothing may recurse, so every function has a single set of registers and one place in local memory.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field

import numpy as np

from tensel.testing.cuda.fault import Fault, require
from tensel.testing.cuda.instructions import Operands, Step, decode, literal
from tensel.testing.cuda.memory import GlobalMemory, Layout
from tensel.testing.cuda.parser import Function, Instruction, Module, Variable

MAX_STATIC_SHARED_BYTES = 48 * 1024


@dataclass(eq=False)
class Kernel:
    function: Function
    steps: list[Step] = field(default_factory=list)
    entry: int = 0
    register_bytes: int = 0
    param_offsets: list[int] = field(default_factory=list)
    layouts: dict[str, Layout] = field(default_factory=dict)
    max_dynamic_shared_bytes: int = 0


def allocate_globals(module: Module, memory: GlobalMemory, addresses: dict[Variable, int]) -> None:
    """Places the module's `.global` and `.const` variables. Those with no values are zero."""
    for variable in module.variables.values():
        if variable.space in ("global", "const"):
            addresses[variable] = memory.allocate(variable.size)
            data = memory.bytes_at(addresses[variable], variable.size)
            data[:] = 0
            if variable.values:
                values = np.concatenate([literal(each, variable.type) for each in variable.values])
                data[: values.nbytes] = values.view(np.uint8)


def link(module: Module, function: Function, addresses: dict[Variable, int]) -> Kernel:
    gaps = {"param": 0, "local": 16, "shared": 128}
    kernel = Kernel(function, layouts={space: Layout(space, gap) for space, gap in gaps.items()})
    functions: dict[str, Function] = {}
    _add_with_callees(module, function, functions, ())
    addresses = addresses | _place_variables(module, kernel, list(functions.values()))
    kernel.param_offsets = [addresses[each] for each in function.params]
    static = kernel.layouts["shared"].used_bytes
    require(static <= MAX_STATIC_SHARED_BYTES, f"{function.name} has {static} static shared bytes")
    kernel.max_dynamic_shared_bytes = MAX_STATIC_SHARED_BYTES - static
    entries: dict[str, int] = {}
    for each in functions.values():
        entries[each.name] = kernel.entry = len(kernel.steps)
        kernel.register_bytes += sum(each.register_bits.values()) // 8
        for instruction in each.body:
            operands = Operands(module, each, instruction, len(kernel.steps), entries, addresses)
            try:
                kernel.steps.append(decode(operands))
            except Fault as fault:
                raise Fault(f"in {each.name}, at `{instruction.text}`: {fault}") from None
    return kernel


def _callee(instruction: Instruction) -> str:
    return next((each for each in instruction.operands if not each.startswith("(")), "")


def _add_with_callees(
    module: Module, function: Function, found: dict[str, Function], callers: tuple[str, ...]
) -> None:
    """Lists callees before callers, so that the scheduler finishes a call before it goes on."""
    require(function.name not in callers, f"{function.name} is recursive")
    if function.name not in found:
        for instruction in function.body:
            if instruction.opcode.startswith("call"):
                name = _callee(instruction)
                require(name in module.functions, f"{function.name} calls {name}, not defined")
                _add_with_callees(module, module.functions[name], found, (*callers, function.name))
        found[function.name] = function


def _place_variables(
    module: Module, kernel: Kernel, functions: list[Function]
) -> dict[Variable, int]:
    variables = [variable for each in functions for variable in each.variables.values()]
    if shared := [each for each in module.variables.values() if each.space == "shared"]:
        text = " ".join(instruction.text for each in functions for instruction in each.body)
        names = set(re.findall(r"[\w$]+", text))
        variables += [each for each in shared if each.name in names]
    addresses, dynamic = {}, []
    for variable in variables:
        if variable.space == "shared" and not variable.size:
            dynamic.append(variable)
            continue
        # The parameters of calls live in local memory.
        of_call = variable.space == "param" and variable not in kernel.function.params
        space = "local" if of_call else variable.space
        require(space in kernel.layouts, f"{variable.name} must be declared outside functions")
        addresses[variable] = kernel.layouts[space].add(variable.size, variable.alignment)
    # Dynamic shared memory comes last, and each launch sets its end.
    start = kernel.layouts["shared"].add(0, max([16, *(each.alignment for each in dynamic)]))
    return addresses | dict.fromkeys(dynamic, start)
