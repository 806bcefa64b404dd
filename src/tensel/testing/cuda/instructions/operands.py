"""Turns the text of operands into functions that read and write them for the active threads."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import ml_dtypes
import numpy as np

from tensel.testing.cuda.fault import Array, Fault, require
from tensel.testing.cuda.parser import Function, Instruction, Module, Variable, bits_of, split
from tensel.testing.cuda.races import WARP
from tensel.testing.cuda.threads import Threads

Reader = Callable[[Threads], Array]
Writer = Callable[[Threads, Array], None]


@functools.cache
def dtype_of(type_: str) -> np.dtype[Any]:
    """Untyped bits and pairs such as `f16x2` are unsigned integers."""
    if type_ in ("pred", "bf16"):
        return np.dtype(bool if type_ == "pred" else ml_dtypes.bfloat16)
    kind = "u" if type_.endswith("x2") else {"s": "i", "f": "f"}.get(type_[0], "u")
    return np.dtype(f"{kind}{bits_of(type_) // 8}")


def literal(text: str, type_: str) -> Array:
    dtype = dtype_of(type_)
    if re.fullmatch(r"0[fF]\w{8}|0[dD]\w{16}", text):
        value = np.array([int(text[2:], 16)], f"u{len(text[2:]) // 2}")
        if value.itemsize == dtype.itemsize:
            return value.view(dtype)
        return value.view(f"f{value.itemsize}").astype(dtype)
    try:
        if dtype.kind == "f" and "x" not in text:
            return np.array([float(text)], dtype)
        number = int(text.removesuffix("U"), 0)
    except ValueError:
        raise Fault(f"{text} is not a declared name or a number") from None
    if type_ == "pred":
        return np.array([number != 0])
    return np.array([number % 2**64], np.uint64).astype(f"u{dtype.itemsize}").view(dtype)


def _special_register(name: str) -> Reader | None:
    if name in ("%laneid", "%warpid"):
        part = int(name == "%laneid")
        return lambda t: np.divmod(t.active % t.block_size, WARP)[part]
    if name == "WARP_SZ":
        return lambda t: np.array([WARP])
    if not (found := re.fullmatch(r"%(n?)(tid|ctaid)\.([xyz])", name)):
        return None
    is_extent, of_thread, axis = bool(found[1]), found[2] == "tid", "xyz".index(found[3])

    def read(t: Threads) -> Array:
        extents = t.launch.block if of_thread else t.launch.grid
        if is_extent or extents[axis] == 1:
            return np.array([extents[axis] if is_extent else 0])
        index = t.active % t.block_size if of_thread else t.blocks[t.active // t.block_size]
        return np.asarray(index // math.prod(extents[:axis]) % extents[axis])

    return read


@dataclass
class Operands:
    """One instruction, which becomes step `at`, and what the names in it mean."""

    module: Module
    function: Function
    instruction: Instruction
    at: int
    entries: dict[str, int]
    addresses: dict[Variable, int]
    registers: set[str] = field(default_factory=set)

    def __len__(self) -> int:
        return len(self.instruction.operands)

    def __getitem__(self, index: int) -> str:
        require(index < len(self), "an operand is missing")
        return self.instruction.operands[index]

    def items(self, index: int) -> list[str]:
        """The parts of a bracketed operand, or the operand alone."""
        return split(self[index][1:-1]) if self[index][0] in "{([" else [self[index]]

    def require_target(self, *targets: str) -> None:
        target = self.module.header["target"]
        require(target in targets, f"it needs the target {' or '.join(targets)}, not {target}")

    def variable(self, name: str) -> Variable | None:
        return self.function.variables.get(name) or self.module.variables.get(name)

    def label(self, name: str) -> int:
        require(name in self.function.labels, f"there is no label {name}")
        return self.entries[self.function.name] + self.function.labels[name]

    def _register(self, name: str, type_: str) -> tuple[str, np.dtype[Any]]:
        """The key of a register, and the unsigned dtype that it is kept in."""
        bits, wanted = self.function.register_bits.get(name, 0), bits_of(type_)
        require(bits, f"{name} is not a declared register")
        # Only these may use the low bits of a wider register.
        relaxed = self.instruction.opcode.startswith(("ld.", "st.", "cvt.")) and bits > wanted
        require(bits == wanted or relaxed, f"{name} has {bits} bits, which does not suit .{type_}")
        self.registers.add(key := f"{self.function.name} {name}")
        return key, dtype_of("pred" if bits == 1 else f"u{bits}")

    def reader(self, text: str, type_: str) -> Reader:
        dtype = dtype_of(type_)
        if text.startswith("!"):
            predicate = self.reader(text[1:], "pred")
            return lambda t: ~predicate(t)
        if text.startswith("{"):
            names = split(text[1:-1])
            parts = self.vector_reader(names, f"b{bits_of(type_) // len(names)}")
            return lambda t: parts(t).view(dtype)[:, 0]
        if text in self.function.register_bits:
            key, stored = self._register(text, type_)
            if stored == dtype:
                return lambda t: t.get(key, stored)
            if stored.itemsize == dtype.itemsize:
                return lambda t: t.get(key, stored).view(dtype)
            low_bits = np.dtype(f"u{dtype.itemsize}")
            return lambda t: t.get(key, stored).astype(low_bits).view(dtype)
        if special := _special_register(text):
            return lambda t: special(t).astype(dtype)
        variable = self.variable(text)
        value = literal(str(self.addresses[variable]) if variable else text, type_)
        return lambda t: value

    def writer(self, text: str, type_: str) -> Writer:
        """The values written must have the width of `type_`."""
        if text == "_":
            return lambda t, value: None
        if text.startswith("{"):
            names = split(text[1:-1])
            parts = self.vector_writer(names, f"b{bits_of(type_) // len(names)}")
            return lambda t, value: parts(t, np.ascontiguousarray(value))
        key, stored = self._register(text, type_)
        dtype = dtype_of(type_)
        if stored.itemsize == dtype.itemsize:
            return lambda t, value: t.put(key, value.view(stored))
        extended = dtype if dtype.kind == "i" else np.dtype(f"u{dtype.itemsize}")
        return lambda t, value: t.put(key, value.view(extended).astype(stored))

    def vector_reader(self, names: list[str], type_: str) -> Reader:
        """Reads a row for each thread, with a column for each name."""
        readers, dtype = [self.reader(each, type_) for each in names], dtype_of(type_)

        def read(t: Threads) -> Array:
            columns = [each(t) for each in readers]
            rows = np.empty((max(map(len, columns)), len(columns)), dtype)
            for i, column in enumerate(columns):
                rows[:, i] = column
            return rows

        return read

    def vector_writer(self, names: list[str], type_: str) -> Writer:
        """Deals each thread's contiguous bytes to the named registers."""
        writers, dtype = [self.writer(each, type_) for each in names], dtype_of(type_)

        def write(t: Threads, values: Array) -> None:
            columns = np.ascontiguousarray(values.view(dtype).reshape(-1, len(writers)).T)
            for writer, column in zip(writers, columns, strict=True):
                writer(t, column)

        return write

    def address(self, text: str) -> Reader:
        """Reads `[base+offset]` as int64. A sum with a 32-bit register wraps in 32 bits."""
        base, _, rest = text.strip("[]").partition("+")
        base, offset = base.strip(), literal(rest.strip() or "0", "s64")
        if self.function.register_bits.get(base) == 32:
            narrow, wrapped = self.reader(base, "u32"), offset.astype(np.uint32)
            return lambda t: (narrow(t) + wrapped).astype(np.int64)
        wide = self.reader(base, "s64")
        return (lambda t: wide(t) + offset) if rest else wide
