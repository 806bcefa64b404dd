"""Moves, loads, stores and atomic operations."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensel.testing.cuda.fault import Array, require
from tensel.testing.cuda.instructions.operands import Operands, dtype_of
from tensel.testing.cuda.instructions.table import Step, elementwise, instruction
from tensel.testing.cuda.memory import WINDOW_BITS, WINDOWS
from tensel.testing.cuda.threads import Threads

_TYPE = "([bsu](?:8|16|32|64)|f32|f64)"
_SPACE = "(?:.(global|const|shared|local|param)(?:::cta|::entry|::func)?)?"
# Memory is sequentially consistent here and has no caches, so these modifiers change nothing.
_ORDER = "(?:.(?:weak|volatile|relaxed|acquire|release|acq_rel|cta|cluster|gpu|sys))*"
_CACHE = r"(?:.(?:nc|ca|cg|cs|lu|cv|wb|wt|L1::\w+|L2::\d+B))*"


@instruction("mov.(pred|[bsu](?:16|32|64)|f32|f64)")
def _move(o: Operands, type_: str) -> Step:
    return elementwise(o, lambda a: a, type_, type_)


@instruction(f"selp.{_TYPE}")
def _select(o: Operands, type_: str) -> Step:
    def choose(a: Array, b: Array, predicate: Array) -> Array:
        return np.where(predicate, a, b)

    return elementwise(o, choose, type_, type_, type_, "pred")


@instruction("cvta(.to)?.(global|const|shared|local|param)(?:::cta)?.u64")
def _convert_address(o: Operands, from_generic: str | None, space: str) -> Step:
    base = WINDOWS.get(space, 0) << WINDOW_BITS
    return elementwise(o, lambda a: a - base if from_generic else a + base, "s64", "s64")


def _memory_of(o: Operands, space: str | None, address: str) -> str | None:
    """Constants are kept in global memory, and the parameters of calls in local memory."""
    if space == "param":
        variable = o.variable(address.strip("[]").partition("+")[0].strip())
        of_kernel = o.function.is_kernel and (variable is None or variable in o.function.params)
        return "param" if of_kernel else "local"
    return "global" if space == "const" else space


@instruction(f"(ld|ldu|st){_ORDER}{_SPACE}{_CACHE}(?:.v(2|4))?.{_TYPE}")
def _load_or_store(o: Operands, name: str, space: str | None, count: str, type_: str) -> Step:
    place = int(name != "st")
    address, names = o.address(o[place]), o.items(1 - place)
    memory, size = _memory_of(o, space, o[place]), dtype_of(type_).itemsize * len(names)
    require(len(names) == int(count or 1), "the number of registers does not match the vector")
    require(size <= 16, "an access can have at most 16 bytes")
    if name == "st":
        require(space != "const", "constant memory is read-only")
        read = o.vector_reader(names, type_)
        return Step(lambda t: t.store(memory, address(t), read(t).view(f"V{size}")[:, 0]))
    write = o.vector_writer(names, type_)
    return Step(lambda t: write(t, t.load(memory, address(t), size)))


_ATOMIC: dict[str, Any] = {
    "add": np.add,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "exch": lambda old, new: new,
    "cas": lambda old, expected, new: np.where(old == expected, new, old),
    "inc": lambda old, limit: np.where(old >= limit, 0, old + 1),
    "dec": lambda old, limit: np.where((old == 0) | (old > limit), limit, old - 1),
}


@instruction(
    f"(atom|red){_ORDER}{_SPACE}{_ORDER}.({'|'.join(_ATOMIC)})(?:.noftz)?.([bsuf](?:16|32|64)|bf16)"
)
def _atomic(o: Operands, name: str, space: str | None, operation: str, type_: str) -> Step:
    place, dtype = int(name == "atom"), dtype_of(type_)
    write, address = o.writer(o[0] if place else "_", type_), o.address(o[place])
    readers = [o.reader(o[place + i], type_) for i in range(1, 3 if operation == "cas" else 2)]

    def run(t: Threads) -> None:
        sources, results = [t.each(each(t)) for each in readers], np.empty(len(t.active), dtype)
        for part, data, rows in t.locate(space, t.each(address(t)), dtype.itemsize, "atomic"):
            positions, values = np.arange(len(t.active))[part], data.view(dtype)
            # Threads queue at each address in a random order. Each round serves the queues' heads.
            order = np.lexsort((t.launch.random.random(len(rows)), rows))
            rows, positions = rows[order], positions[order]
            heads = np.unique(rows, return_index=True)[1]
            ends = np.append(heads[1:], len(rows))
            while len(heads):
                served = positions[heads]
                results[served] = old = values[rows[heads]]
                values[rows[heads]] = _ATOMIC[operation](old, *[each[served] for each in sources])
                more = heads + 1 < ends
                heads, ends = heads[more] + 1, ends[more]
        write(t, results)

    return Step(run)
