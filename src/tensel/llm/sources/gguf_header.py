"""Reads the header of a GGUF file: its metadata, and where its tensors are.

The `gguf` package's reader makes NumPy arrays for each string, so a vocabulary takes it seconds.
"""

from __future__ import annotations

import functools
import os
import re
import struct
from pathlib import Path
from typing import Any, NamedTuple

from tensel.error import ModelError, UnsupportedError
from tensel.llm.checkpoint import StoredTensor
from tensel.llm.settings import Settings
from tensel.llm.sources.stored_tensors import Stamp, byte_count, check_disjoint, in_file
from tensel.runtime.formats.files import reading
from tensel.runtime.platform import memory

# The types of values: `struct`'s code for each number, and the two that are not numbers.
_NUMBERS = {
    0: "B",
    1: "b",
    2: "H",
    3: "h",
    4: "I",
    5: "i",
    6: "f",
    7: "?",
    10: "Q",
    11: "q",
    12: "d",
}
_STRING, _ARRAY = 8, 9

_FORMATS = {
    0: "float32",
    1: "float16",
    2: "Q4_0",
    3: "Q4_1",
    6: "Q5_0",
    7: "Q5_1",
    8: "Q8_0",
    12: "Q4_K",
    13: "Q5_K",
    14: "Q6_K",
    30: "bfloat16",
}


class Header(NamedTuple):
    stamp: Stamp
    metadata: Settings
    # For each tensor: its name, shape, the number of its type, and its offset in the file.
    entries: list[tuple[str, tuple[int, ...], int, int]]

    def tensors(self) -> dict[str, StoredTensor]:
        path, tensors, spans = self.stamp.path, {}, []
        for name, shape, kind, offset in self.entries:
            if kind not in _FORMATS:
                raise UnsupportedError(
                    f"{path}: the tensor {name} has the type {_type_name(kind)}; "
                    f"these are supported: {', '.join(_FORMATS.values())}"
                )
            if name in tensors:
                raise ModelError(f"{path} holds the tensor {name} twice")
            tensors[name] = in_file(self.stamp, name, offset, _FORMATS[kind], shape)
            spans.append((offset, offset + byte_count(tensors[name]), name))
        check_disjoint(spans, path)
        return tensors


def read_gguf_metadata(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The metadata of a GGUF file. Callers share its lists, and must not change them."""
    return dict(read_header(split_paths(Path(path).absolute())[0]).metadata)


def split_names(name: str) -> list[str]:
    """The names of all the parts, if this is one like "model-00001-of-00003.gguf"; or just it."""
    part = re.fullmatch(r"(.*)-\d{5}-of-(?!00000)(\d{5})\.gguf", name)
    if part is None:
        return [name]
    return [f"{part[1]}-{number + 1:05}-of-{part[2]}.gguf" for number in range(int(part[2]))]


def split_paths(path: Path) -> list[Path]:
    return [path.with_name(name) for name in split_names(path.name)]


def read_header(path: Path) -> Header:
    with reading(path) as file:
        if file.read(4) != b"GGUF":
            raise ModelError(f"{path} is not a GGUF file; for safetensors, name their folder")
        return _read_header(Stamp.of(path, file))


@functools.lru_cache(maxsize=2)
def _read_header(stamp: Stamp) -> Header:
    path = stamp.path
    with reading(path) as file, memory.map_file(file) as data:
        cursor = _Cursor(data, 4)
        try:
            version, tensor_count, value_count = cursor.numbers("IQQ")
            if version not in (2, 3):
                kind = "big-endian GGUF" if version >> 24 else f"version {version} of GGUF"
                raise UnsupportedError(f"{path}: {kind} is not supported")
            metadata = Settings(dict(cursor.named_value() for _ in range(value_count)), path)
            entries = [cursor.tensor_entry() for _ in range(tensor_count)]
        except (struct.error, KeyError, OverflowError, RecursionError):
            raise ModelError(f"{path} is truncated or damaged: its header is invalid") from None
    start = cursor.at + -cursor.at % metadata.size("general.alignment", 32)
    return Header(stamp, metadata, [(*entry[:3], start + entry[3]) for entry in entries])


class _Cursor:
    """Reads values one after another. Reading past the end raises `struct.error`."""

    def __init__(self, data: memoryview, at: int) -> None:
        self.data, self.at = data, at

    def numbers(self, codes: str) -> tuple[Any, ...]:
        numbers = struct.unpack_from(f"<{codes}", self.data, self.at)
        self.at += struct.calcsize(f"<{codes}")
        return numbers

    def strings(self, count: int) -> list[str]:
        # A vocabulary has some 100,000 strings, so this loop keeps to local names.
        data, end, length_at, strings = self.data, self.at, struct.Struct("<Q").unpack_from, []
        for _ in range(count):
            start = end + 8
            end = start + length_at(data, end)[0]
            if end > len(data):
                raise struct.error
            strings.append(str(data[start:end], "utf-8", "replace"))
        self.at = end
        return strings

    def values(self, kind: int, count: int) -> list[Any]:
        if kind == _STRING:
            return self.strings(count)
        if kind == _ARRAY:
            return [self.values(*self.numbers("IQ")) for _ in range(count)]
        return list(self.numbers(f"{count}{_NUMBERS[kind]}"))

    def named_value(self) -> tuple[str, Any]:
        return self.strings(1)[0], self.values(self.numbers("I")[0], 1)[0]

    def tensor_entry(self) -> tuple[str, tuple[int, ...], int, int]:
        name = self.strings(1)[0]
        # GGUF lists the innermost axis first.
        shape = self.numbers(f"{self.numbers('I')[0]}Q")[::-1]
        kind, offset = self.numbers("IQ")
        return name, shape, kind, offset


def _type_name(kind: int) -> str:
    from gguf import GGMLQuantizationType

    return next((each.name for each in GGMLQuantizationType if each == kind), str(kind))
