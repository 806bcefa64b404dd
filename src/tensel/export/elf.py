"""The structures of 64-bit little-endian ELF, and a reader for object files."""

from __future__ import annotations

import struct
from dataclasses import dataclass, field
from typing import NamedTuple

HEADER = struct.Struct("<16sHHIQQQIHHHHHH")
SEGMENT = struct.Struct("<IIQQQQQQ")
SECTION = struct.Struct("<IIQQQQIIQQ")
SYMBOL = struct.Struct("<IBBHQQ")
RELOCATION = struct.Struct("<QIIq")
TAG = struct.Struct("<QQ")  # A row of the dynamic section.

# Section types (SHT_*) and flags (SHF_*).
PROGBITS, SYMTAB, STRTAB, RELA, HASH, DYNAMIC, NOBITS, DYNSYM = 1, 2, 3, 4, 5, 6, 8, 11
WRITE, ALLOC, EXECUTE = 1, 2, 4
# STB_GLOBAL and STT_FUNC, as they stand in the two halves of a symbol's `info` byte.
GLOBAL, FUNCTION = 0x10, 2


@dataclass(eq=False)
class Section:
    name: str
    kind: int
    flags: int
    alignment: int
    data: bytearray
    # ELF's sh_link, sh_info and sh_entsize, which tables such as the symbol table use.
    link: Section | None = None
    info: int = 0
    row_size: int = 0
    address: int = 0
    relocations: list[Relocation] = field(default_factory=list)


class Symbol(NamedTuple):
    """A symbol. One without a section is undefined in its file."""

    name: str
    info: int
    section: Section | None
    offset: int = 0
    size: int = 0

    @property
    def address(self) -> int:
        return self.section.address + self.offset if self.section else 0


class Relocation(NamedTuple):
    offset: int
    kind: int
    symbol: Symbol
    addend: int


class ObjectFile(NamedTuple):
    machine: int
    sections: list[Section]
    symbols: list[Symbol]


def read_object(data: bytes) -> ObjectFile:
    _, _, machine, _, _, _, start, *_, count, names = HEADER.unpack_from(data)
    rows = list(SECTION.iter_unpack(data[start : start + count * SECTION.size]))

    def text(table: int, offset: int) -> str:
        start = rows[table][4] + offset
        return data[start : data.index(0, start)].decode()

    sections = []
    for name, kind, flags, _, start, size, _, _, alignment, _ in rows:
        content = bytearray(size if kind == NOBITS else data[start : start + size])
        sections.append(Section(text(names, name), kind, flags, max(alignment, 1), content))
    ((table, strings),) = [
        (each, row[6]) for each, row in zip(sections, rows, strict=True) if each.kind == SYMTAB
    ]
    symbols = [
        Symbol(text(strings, name), info, sections[index] if 0 < index < count else None, *place)
        for name, info, _, index, *place in SYMBOL.iter_unpack(table.data)
    ]
    for each, row in zip(sections, rows, strict=True):
        if each.kind == RELA:
            sections[row[7]].relocations = [
                Relocation(offset, kind, symbols[index], addend)
                for offset, kind, index, addend in RELOCATION.iter_unpack(each.data)
            ]
    return ObjectFile(machine, sections, symbols)
