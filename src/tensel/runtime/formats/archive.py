"""The .tsl container: a description in JSON, then blocks of bytes, all with checksums.

docs/reference/runtime.md gives the format. Every released version must load for ever: to
change the container, the description or `abi.py`, raise `VERSION` and translate the older files.
"""

from __future__ import annotations

import json
import struct
import zlib
from collections.abc import Sequence
from typing import IO, Any, NamedTuple

from tensel.error import ModelError, UnsupportedError
from tensel.runtime.formats.files import by_pieces

# As in PNG, the first bytes show whether the file has been copied as text.
MAGIC, VERSION = b"\x89TSL\r\n\x1a\n", 3
# The magic, the version, and the checksum and length of the JSON.
_HEAD = struct.Struct("<8sIIQ")
_ALIGNMENT = 4096


class Archive(NamedTuple):
    description: Any
    blocks: Sequence[memoryview]


def lists_to_tuples(value: Any) -> Any:
    """Restores the tuples in a part of a description, which JSON has turned into lists."""
    return tuple(map(lists_to_tuples, value)) if isinstance(value, list) else value


def write(file: IO[bytes], archive: Archive) -> None:
    blocks = [{"size": len(b), "checksums": by_pieces(zlib.crc32, b)} for b in archive.blocks]
    fields = {"version": VERSION, "description": archive.description, "blocks": blocks}
    text = json.dumps(fields).encode()
    position = file.write(_HEAD.pack(MAGIC, VERSION, zlib.crc32(text), len(text)) + text)
    for block in archive.blocks:
        position += file.write(bytes(-position % _ALIGNMENT)) + file.write(block)


def check_magic(start: bytes | memoryview, name: object) -> None:
    """Refuses data that is not an archive. Data that ends inside the magic passes."""
    if not start or not MAGIC.startswith(start[: len(MAGIC)]):
        raise ModelError(f"{name} is not a saved Tensel model")


def read(data: memoryview, name: object) -> Archive:
    """Parses and verifies an archive. Its blocks are views of `data`. `name` is for errors."""
    check_magic(data, name)

    def take(start: int, size: int) -> memoryview:
        if len(data) < start + size:
            raise ModelError(f"{name} is truncated: it ends after {len(data)} bytes")
        return data[start : start + size]

    def check(is_intact: bool, part: str) -> None:
        if not is_intact:
            raise ModelError(f"{name} is damaged: {part}")

    _, version, checksum, size = _HEAD.unpack(take(0, _HEAD.size))
    if version > VERSION:
        raise UnsupportedError(
            f"{name} has format version {version}, and this release reads up to {VERSION}: "
            "upgrade Tensel"
        )
    text = take(_HEAD.size, size)
    check(version > 0 and zlib.crc32(text) == checksum, "its description fails its checksum")
    parsed = json.loads(bytes(text))
    # From version 3 on, the JSON repeats the version, so that a checksum covers it.
    check(parsed.get("version", min(version, 2)) == version, "it states two versions")
    position = _HEAD.size + size
    blocks = []
    for each in parsed["blocks"]:
        start = position + -position % _ALIGNMENT
        block = take(start, each["size"])
        blocks.append(block)
        is_intact = by_pieces(zlib.crc32, block) == each["checksums"]
        check(is_intact and not any(data[position:start]), "its code or weights fail a checksum")
        position = start + len(block)
    check(position == len(data), "there are bytes after its end")
    return Archive(parsed["description"], blocks)
