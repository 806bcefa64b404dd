"""Calls into Windows, for the other modules of this folder. It can be imported on any system."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import byref, c_size_t, c_uint32, c_void_p
from functools import cache
from pathlib import Path
from typing import Any

_THIS_PROCESS, _THIS_PROCESS_TOKEN = c_void_p(-1), c_void_p(-4)
_TOKEN_USER, _FILE_OBJECT, _OWNER_AND_DACL = 1, 1, 0x5
_ALLOWING_ENTRY, _DENYING_ENTRY, _INHERIT_ONLY = 0, 1, 0x8
_CACHE_RELATION = 2
EVERYONE, ALL_RIGHTS = "S-1-1-0", 0xFFFFFFFF


@cache
def library(name: str) -> Any:
    return getattr(ctypes, "WinDLL")(name, use_last_error=True)  # noqa: B009


def _error(code: int | None = None) -> OSError:
    windows: Any = ctypes
    error: OSError = windows.WinError(windows.get_last_error() if code is None else code)
    return error


def allowed_processors() -> int:
    """The processors in the process's affinity mask, or 0 if it may use all, of any group."""
    own, present = c_size_t(), c_size_t()
    library("kernel32").GetProcessAffinityMask(_THIS_PROCESS, byref(own), byref(present))
    return own.value.bit_count() if own.value != present.value else 0


def level2_cache_bytes() -> int | None:
    query, size = library("kernel32").GetLogicalProcessorInformation, c_uint32()
    query(None, byref(size))
    records = ctypes.create_string_buffer(size.value)
    if not query(records, byref(size)):
        return None
    # Of each SYSTEM_LOGICAL_PROCESSOR_INFORMATION: the relation, and a cache's level and size.
    fields = struct.iter_unpack("<8xI4xB3xI8x", records.raw)
    return next((held for *kind, held in fields if kind == [_CACHE_RELATION, 2]), None)


def leave_working_set(address: int, size: int) -> None:
    """Unlocking pages that are not locked takes them out of the process's physical memory."""
    library("kernel32").VirtualUnlock(c_void_p(address), c_size_t(size))


@cache
def user() -> str:
    """The security identifier of the user who runs this process, as text."""
    record = (c_void_p * 16)()  # A pointer to the identifier, which follows in 68 bytes at most.
    size = c_uint32(ctypes.sizeof(record))
    query = library("advapi32").GetTokenInformation
    if not query(_THIS_PROCESS_TOKEN, _TOKEN_USER, record, size, byref(size)):
        raise _error()
    return _identifier(record[0] or 0)


def owner_and_grants(path: Path) -> tuple[str, list[tuple[str, int]]]:
    """A file's owner, and each identifier that its access control list gives rights, with those."""
    owner, access_list = c_void_p(), c_void_p()
    with _allocated() as descriptor:
        found = byref(owner), None, byref(access_list), None, byref(descriptor)
        query = library("advapi32").GetNamedSecurityInfoW
        if code := query(str(path), _FILE_OBJECT, _OWNER_AND_DACL, *found):
            raise _error(code)
        # A file has no list on FAT, and is then open to all.
        grants = _grants(access_list.value) if access_list.value else [(EVERYONE, ALL_RIGHTS)]
        return _identifier(owner.value) if owner.value else EVERYONE, list(grants)


def _grants(access_list: int) -> Iterator[tuple[str, int]]:
    (count,) = struct.unpack("<4xH2x", ctypes.string_at(access_list, 8))
    entry = access_list + 8
    for _ in range(count):
        kind, flags, size, rights = struct.unpack("<BBHI", ctypes.string_at(entry, 8))
        if kind != _DENYING_ENTRY and not flags & _INHERIT_ONLY:
            # An entry of a rarer kind has a condition, which anyone might meet.
            yield _identifier(entry + 8) if kind == _ALLOWING_ENTRY else EVERYONE, rights
        entry += size


def _identifier(address: int) -> str:
    with _allocated() as text:
        if not library("advapi32").ConvertSidToStringSidW(c_void_p(address), byref(text)):
            raise _error()
        return ctypes.wstring_at(text)


@contextmanager
def _allocated() -> Iterator[c_void_p]:
    """A pointer for Windows to set. What it then points to is freed after the `with` block."""
    pointer = c_void_p()
    try:
        yield pointer
    finally:
        library("kernel32").LocalFree(pointer)
