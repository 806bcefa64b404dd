"""A small ELF linker, which joins Tensel's own object files into a shared library.

It merges the input sections into .text, .rodata and .data, gives each imported function a GOT slot
and a stub, assigns addresses, and applies the relocations. The system's linker would have to be
installed for each target, and would tie the library to the version of the C library beside it. This
one names no symbol versions.
"""

from __future__ import annotations

import struct
from collections.abc import Mapping, Sequence

from tensel.error import InternalError
from tensel.export import elf
from tensel.export.elf import ALLOC, EXECUTE, WRITE, Relocation, Section, Symbol
from tensel.export.relocations import MACHINES

_NEEDED = ("libc.so.6", "libm.so.6")
_SEGMENTS = 5


def link(objects: Sequence[bytes], exports: Mapping[str, str], soname: str) -> bytes:
    """`exports` maps each public name to a symbol. Undefined symbols come from libc or libm."""
    return _Linker([elf.read_object(each) for each in objects]).write(exports, soname)


class _StringTable:
    def __init__(self, name: str, flags: int) -> None:
        self.section = Section(name, elf.STRTAB, flags, 1, bytearray(1))

    def add(self, text: str) -> int:
        self.section.data += text.encode() + b"\0"
        return len(self.section.data) - len(text.encode()) - 1


class _Linker:
    def __init__(self, objects: Sequence[elf.ObjectFile]) -> None:
        self._machine_number, self._machine = objects[0].machine, MACHINES[objects[0].machine]
        self._text = Section(".text", elf.PROGBITS, ALLOC | EXECUTE, 1, bytearray())
        self._constants = Section(".rodata", elf.PROGBITS, ALLOC, 1, bytearray())
        self._data = Section(".data", elf.PROGBITS, ALLOC | WRITE, 1, bytearray())
        self._got = Section(".got", elf.PROGBITS, ALLOC | WRITE, 8, bytearray())
        self._placements = {
            each: self._merge(each)
            for file in objects
            for each in file.sections
            if each.flags & ALLOC and each.name != ".eh_frame"
        }
        self._symbols = [
            self._merged_symbol(each)
            for file in objects
            for each in file.symbols
            if each.section in self._placements
        ]
        self._globals = {each.name: each for each in self._symbols if each.info & elf.GLOBAL}
        self._slots: dict[Symbol, Symbol] = {}
        self._stubs: dict[Symbol, Symbol] = {}
        for section, (merged, start) in self._placements.items():
            for offset, kind, symbol, addend in section.relocations:
                target = (
                    self._merged_symbol(symbol)
                    if symbol.section
                    else self._globals.get(symbol.name, symbol)
                )
                self._add_relocation(merged, Relocation(start + offset, kind, target, addend))

    def _merge(self, part: Section) -> tuple[Section, int]:
        """Appends an input section to an output section. Returns that, and the offset in it."""
        is_code, is_data = part.name.startswith(".text"), part.flags & WRITE
        merged = self._text if is_code else self._data if is_data else self._constants
        merged.alignment = max(merged.alignment, part.alignment)
        return merged, _append(merged, part.data, part.alignment)

    def _merged_symbol(self, symbol: Symbol) -> Symbol:
        assert symbol.section is not None
        merged, start = self._placements[symbol.section]
        return symbol._replace(section=merged, offset=start + symbol.offset)

    def _add_relocation(self, section: Section, relocation: Relocation) -> None:
        """Records a relocation, redirected through a GOT slot or a stub where one is needed."""
        machine, symbol = self._machine, relocation.symbol
        if relocation.kind != machine.pointer and relocation.kind not in machine.patches:
            raise InternalError(f"the linker lacks the relocation {relocation.kind}")
        if relocation.kind in machine.through_got:
            if symbol not in self._slots:
                offset = _append(self._got, bytes(8), 8)
                self._slots[symbol] = Symbol("", 0, self._got, offset)
                self._got.relocations.append(Relocation(offset, machine.pointer, symbol, 0))
            symbol = self._slots[symbol]
        elif symbol.section is None:
            if symbol not in self._stubs:
                start = _append(self._text, machine.stub, 4)
                self._stubs[symbol] = Symbol("", 0, self._text, start)
                for offset, kind, addend in machine.stub_relocations:
                    self._add_relocation(
                        self._text, Relocation(start + offset, kind, symbol, addend)
                    )
            symbol = self._stubs[symbol]
        section.relocations.append(relocation._replace(symbol=symbol))

    def write(self, exports: Mapping[str, str], soname: str) -> bytes:
        """Builds the tables that the dynamic loader needs, and returns the finished file."""
        imports = list(dict.fromkeys(each.name for each in self._slots if each.section is None))
        shared = [Symbol(name, elf.GLOBAL | elf.FUNCTION, None) for name in imports]
        shared += (self._globals[own]._replace(name=name) for name, own in exports.items())
        # A profiler shows the kernels' names from these.
        named = [
            s._replace(info=elf.FUNCTION) for s in self._symbols if s.info & 15 == elf.FUNCTION
        ]
        strings, names = _StringTable(".dynstr", ALLOC), _StringTable(".strtab", 0)
        dynsym = _table(".dynsym", elf.DYNSYM, ALLOC, strings.section, elf.SYMBOL, len(shared) + 1)
        symtab = _table(".symtab", elf.SYMTAB, 0, names.section, elf.SYMBOL, len(named) + 1)
        dynsym.info, symtab.info = 1, len(named) + 1  # The index of the first global symbol.
        tables = {
            dynsym: [(strings.add(each.name), each) for each in shared],
            symtab: [(names.add(each.name), each) for each in named],
        }
        # A System V hash table with one bucket, whose chain runs through all the symbols.
        words = [1, len(shared) + 1, 1, 0, *range(2, len(shared) + 1), 0]
        hashed = bytearray(struct.pack(f"<{len(words)}I", *words))
        hash_section = Section(".hash", elf.HASH, ALLOC, 8, hashed, dynsym, row_size=4)
        pointers = [
            (section, each)
            for section in (self._got, self._data)
            for each in section.relocations
            if each.kind == self._machine.pointer
        ]
        dynamic_relocations = _table(
            ".rela.dyn", elf.RELA, ALLOC, dynsym, elf.RELOCATION, len(pointers)
        )
        tags: list[tuple[int, int | Section]] = [
            *((1, strings.add(each)) for each in _NEEDED),  # DT_NEEDED
            (14, strings.add(soname)),  # DT_SONAME
            (4, hash_section),  # DT_HASH
            (5, strings.section),  # DT_STRTAB
            (10, len(strings.section.data)),  # DT_STRSZ
            (6, dynsym),  # DT_SYMTAB
            (11, elf.SYMBOL.size),  # DT_SYMENT
            (7, dynamic_relocations),  # DT_RELA
            (8, len(dynamic_relocations.data)),  # DT_RELASZ
            (9, dynamic_relocations.row_size),  # DT_RELAENT
            (0, 0),
        ]
        dynamic = _table(
            ".dynamic", elf.DYNAMIC, ALLOC | WRITE, strings.section, elf.TAG, len(tags)
        )
        groups = [
            [hash_section, dynsym, strings.section, dynamic_relocations, self._constants],
            [self._text],
            [dynamic, self._got, self._data],
            [symtab, names.section],
        ]
        sections = [each for group in groups for each in group]
        self._assign_addresses(groups)

        for table, rows in tables.items():
            table.data[elf.SYMBOL.size :] = b"".join(
                elf.SYMBOL.pack(name, s.info, 0, _index(sections, s.section), s.address, s.size)
                for name, s in rows
            )
        dynamic.data[:] = b"".join(
            elf.TAG.pack(tag, value if isinstance(value, int) else value.address)
            for tag, value in tags
        )
        dynamic_relocations.data[:] = b"".join(
            self._dynamic_relocation(*each, imports) for each in pointers
        )
        for section in self._text, self._constants, self._data:
            self._patch(section)
        return self._file(sections, groups[:3], dynamic)

    def _assign_addresses(self, groups: Sequence[Sequence[Section]]) -> None:
        """A section's address is its offset in the file. Each group has pages of its own."""
        end = elf.HEADER.size + _SEGMENTS * elf.SEGMENT.size
        for group in groups:
            for section in group:
                section.address = end + -end % section.alignment
                end = section.address + len(section.data)
            end += -end % self._machine.page_size

    def _dynamic_relocation(
        self, section: Section, pointer: Relocation, imports: list[str]
    ) -> bytes:
        place, symbol, machine = section.address + pointer.offset, pointer.symbol, self._machine
        if symbol.section is None:
            return elf.RELOCATION.pack(place, machine.imported, 1 + imports.index(symbol.name), 0)
        return elf.RELOCATION.pack(place, machine.rebased, 0, symbol.address + pointer.addend)

    def _patch(self, section: Section) -> None:
        """Applies the relocations of a section, except pointers in .data, which the loader sets."""
        for offset, kind, symbol, addend in section.relocations:
            if kind != self._machine.pointer or section is not self._data:
                (word,) = struct.unpack_from("<I", section.data, offset)
                place, target = section.address + offset, symbol.address + addend
                word = self._machine.patches[kind](word, place, target)
                struct.pack_into("<I", section.data, offset, word)

    def _file(
        self, sections: list[Section], loaded: Sequence[Sequence[Section]], dynamic: Section
    ) -> bytes:
        """Serialises the ELF header, the program headers, the sections and their headers."""

        def segment(kind: int, access: int, start: int, last: Section, alignment: int) -> bytes:
            size = last.address + len(last.data) - start
            return elf.SEGMENT.pack(kind, access, start, start, start, size, size, alignment)

        starts = [0, *(group[0].address for group in loaded[1:])]
        segments = [
            *(  # PT_LOAD: to read, to execute, to write
                segment(1, access, start, group[-1], self._machine.page_size)
                for access, start, group in zip((4, 5, 6), starts, loaded, strict=True)
            ),
            segment(2, 6, dynamic.address, dynamic, 8),  # PT_DYNAMIC
            elf.SEGMENT.pack(0x6474E551, 6, 0, 0, 0, 0, 0, 16),  # PT_GNU_STACK: not executable
        ]
        section_names = _StringTable(".shstrtab", 0)
        section_names.section.address = sections[-1].address + len(sections[-1].data)
        sections = [*sections, section_names.section]
        offsets = [section_names.add(each.name) for each in sections]
        image, rows = bytearray(), [bytes(elf.SECTION.size)]
        for name_offset, each in zip(offsets, sections, strict=True):
            image += bytes(each.address - len(image)) + each.data
            address = each.address if each.flags & ALLOC else 0
            place = address, each.address, len(each.data)
            rest = _index(sections, each.link), each.info, each.alignment, each.row_size
            rows.append(elf.SECTION.pack(name_offset, each.kind, each.flags, *place, *rest))
        image += bytes(-len(image) % 8)
        tables = elf.HEADER.size, len(image), 0, elf.HEADER.size
        counts = elf.SEGMENT.size, _SEGMENTS, elf.SECTION.size, len(rows), len(sections)
        head = elf.HEADER.pack(b"\x7fELF\2\1\1", 3, self._machine_number, 1, 0, *tables, *counts)
        head += b"".join(segments)
        return head + image[len(head) :] + b"".join(rows)


def _append(section: Section, data: bytes | bytearray, alignment: int) -> int:
    section.data += bytes(-len(section.data) % alignment) + data
    return len(section.data) - len(data)


def _index(sections: list[Section], section: Section | None) -> int:
    return 1 + sections.index(section) if section else 0


def _table(
    name: str, kind: int, flags: int, link: Section, row: struct.Struct, count: int
) -> Section:
    """A section with room for `count` rows, which are filled in once addresses are known."""
    return Section(name, kind, flags, 8, bytearray(count * row.size), link, row_size=row.size)
