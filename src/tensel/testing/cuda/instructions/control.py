"""Branches, calls and exits."""

from __future__ import annotations

import numpy as np

from tensel.testing.cuda.fault import Array, Fault, forbid, require
from tensel.testing.cuda.instructions.operands import Operands
from tensel.testing.cuda.instructions.table import EXIT, Step, instruction
from tensel.testing.cuda.parser import Variable
from tensel.testing.cuda.threads import Threads


@instruction("bra(?:.uni)?")
def _branch(o: Operands) -> Step:
    target = np.array([o.label(o[0])])
    return Step(lambda t: target)


@instruction("brx.idx(?:.uni)?")
def _branch_by_table(o: Operands) -> Step:
    require(o[1] in o.function.jump_tables, f"there is no jump table {o[1]}")
    targets = np.array([o.label(each) for each in o.function.jump_tables[o[1]]])
    read = o.reader(o[0], "u32")

    def run(t: Threads) -> Array:
        index = read(t)
        forbid(index >= len(targets), "the index {} is past the end of the jump table", index)
        return targets.take(index)

    return Step(run)


@instruction("trap")
def _trap(o: Operands) -> Step:
    def run(t: Threads) -> None:
        raise Fault("it trapped")

    return Step(run)


def _copy_params(t: Threads, group: Array, copies: list[tuple[int, int, int]]) -> None:
    frames = t.spaces["local"].reshape(t.count, -1)
    for target, source, size in copies:
        frames[group, target : target + size] = frames[group, source : source + size]


def _arguments(o: Operands, index: int, params: list[Variable]) -> list[tuple[int, int, int]]:
    """The address in the callee, the address in the caller, and the size of each parameter."""
    names = o.items(index) if 0 <= index < len(o) else []
    require(len(names) == len(params), "the call does not match the function's parameters")
    copies = []
    for name, param in zip(names, params, strict=True):
        variable = o.variable(name)
        if variable is None or variable.size != param.size:
            raise Fault(f"{name} is not a .param variable of {param.size} bytes")
        copies.append((o.addresses[param], o.addresses[variable], param.size))
    return copies


class _Results(dict[int, list[tuple[int, int, int]]]):
    """For each step that a call returns to, the copies that hand over its results."""

    def __init__(self, threads: Threads) -> None:
        super().__init__()


@instruction("call(?:.uni)?")
def _call(o: Operands) -> Step:
    position = int(o[0].startswith("("))
    callee = o.module.functions[o[position]]
    arguments = _arguments(o, position + 1, callee.params)
    results = [(to, of, size) for of, to, size in _arguments(o, position - 1, callee.results)]
    entry, back = np.array([o.entries[callee.name]]), np.array([o.at + 1], np.int64)

    def run(t: Threads) -> Array:
        _copy_params(t, t.active, arguments)
        t.unit(_Results)[o.at + 1] = results
        t.put(f"{callee.name} return address", back)
        return entry

    return Step(run)


@instruction("(ret|exit)(?:.uni)?")
def _return(o: Operands, name: str) -> Step:
    if name == "exit" or o.function.is_kernel:
        return Step(lambda t: np.array([EXIT]), exits=True)

    def run(t: Threads) -> Array:
        targets, group = t.get(f"{o.function.name} return address", np.dtype(np.int64)), t.active
        for target in np.unique(targets).tolist():
            _copy_params(t, group[t.each(targets == target)], t.unit(_Results)[target])
        return targets

    return Step(run)
