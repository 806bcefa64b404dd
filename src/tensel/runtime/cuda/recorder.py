"""Links a GPU's host code with `recorder.ll`, so that running it yields a log of commands."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator, Sequence
from functools import cache
from importlib.resources import files
from string import Template

from tensel.runtime.artifact import Artifact
from tensel.runtime.native import abi
from tensel.runtime.native.loader import compile_support, link_library, support_code

# In the log, an address is `number * PLACEHOLDER_BYTES + offset`. The number names one allocation.
PLACEHOLDER_BYTES = 1 << 38
_LOG_WORDS = 1 << 15

Flush = ctypes.CFUNCTYPE(None)
Entry = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p)
_REPLACED = ("acquire", "release", "append", "isolate", "end")


class Recording(ctypes.Structure):
    """The context of a call, as `recorder.ll` extends it."""

    _fields_ = (
        ("context", abi.Context),
        ("copied_bytes", ctypes.c_int64 * 2),
        ("length", ctypes.c_int64),
        ("placeholders", ctypes.c_int64),
        ("flush", Flush),
        ("has_failed", ctypes.c_int64),
        ("log", ctypes.c_int64 * _LOG_WORDS),
    )

    def logged(self) -> bytes:
        return ctypes.string_at(self.log, 8 * self.length)


def commands_in(log: bytes) -> Iterator[tuple[int, Sequence[int]]]:
    """The kind and the operands of each command."""
    words, start = memoryview(log).cast("q").tolist(), 0
    while start < len(words):
        end = start + 2 + words[start + 1]
        yield words[start], words[start + 2 : end]
        start = end


@cache
def _support() -> tuple[object, dict[str, int]]:
    """The linked recorder, and the address of each function that host code calls."""
    source = Template((files(__package__) / "recorder.ll").read_text("utf-8")).substitute(
        vars(abi),
        LOG_WORDS=_LOG_WORDS,
        PLACEHOLDER_BYTES=PLACEHOLDER_BYTES,
        PLACEHOLDERS=2**63 // PLACEHOLDER_BYTES,
    )
    layouts = (files("tensel.runtime.native") / "layouts.ll").read_text("utf-8")
    names = {f"tensel_{name}": f"tensel_gpu_{name}" for name in _REPLACED}
    names |= {name: name for name in abi.GPU_SUPPORT}
    usual = support_code().addresses
    linked = link_library([compile_support(layouts + source)], names.values(), usual)
    return linked, usual | {name: linked[own] for name, own in names.items()}


def is_ptx(code: bytes) -> bool:
    """Whether one of an artifact's objects is a module for the GPU."""
    return code.startswith(b"//")


class HostCode:
    """The host functions of an artifact, loaded for as long as this object lives."""

    def __init__(self, artifact: Artifact) -> None:
        symbols = {name: each.symbol for name, each in artifact.functions.items() if each.symbol}
        objects = [code for code in artifact.objects if not is_ptx(code)]
        self._support, addresses = _support()
        self._linked = link_library(objects, symbols.values(), addresses) if symbols else {}
        self.entries = {name: Entry(self._linked[symbol]) for name, symbol in symbols.items()}
