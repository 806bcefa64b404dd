"""Translates TVM's ways to write a target, such as "llvm -mcpu=skylake", into Tensel's names."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from tensel.error import ArgumentError
from tensel.runtime.native.loader import architecture
from tensel.runtime.platform import system

# Processors that TVM programs often name with `-mcpu`, and the level that each reaches.
_PROCESSORS = {
    "native": "host",
    **dict.fromkeys(["core-avx2", "haswell", "skylake", "znver2", "znver3"], "x86-64-v3"),
    **dict.fromkeys(["skylake-avx512", "cascadelake", "sapphirerapids", "znver4"], "x86-64-v4"),
}
_BASELINES = {"x86_64": "x86-64", "aarch64": "aarch64"}

# Options that only guide TVM's tuning, or its choice of libraries. They change no result.
_HINTS = {"host", "keys", "libs", "model", "num-cores", "opt-level", "tag"}
_OPTIONS = {"llvm": {"mcpu", "mtriple"}, "cuda": {"arch"}}


def own_spelling(target: str | Mapping[str, Any]) -> str:
    """Tensel's name for a target. Text that is not in TVM's style comes back as it is."""
    if isinstance(target, Mapping):
        options = dict(target)
        kind = str(options.pop("kind", ""))
    else:
        kind, *words = re.split(r"\s+--?", target.strip())
        if kind.partition("+")[0] in ("llvm", "native", *_PROCESSORS) and not words:
            level, plus, extensions = kind.partition("+")
            return _PROCESSORS.get(level, "host") + plus + extensions
        if kind not in _OPTIONS:
            return target
        options = {key: value for key, _, value in map(_split_option, words)}
    if kind not in _OPTIONS:
        raise ArgumentError(f"unknown kind of target {kind!r}; the kinds are llvm and cuda")
    if unknown := sorted(options.keys() - _OPTIONS[kind] - _HINTS):
        raise ArgumentError(f"unknown target {target!r}: {kind} has no option {unknown[0]!r}")
    if kind == "cuda":
        return f"cuda:{options['arch']}" if "arch" in options else "cuda"
    if "mcpu" in options:
        level, plus, extensions = str(options["mcpu"]).partition("+")
        return _PROCESSORS.get(level, level) + plus + extensions
    family = architecture(options.get("mtriple", system.host_triple()))
    return (
        "host" if family == architecture(system.host_triple()) else _BASELINES.get(family, family)
    )


def _split_option(word: str) -> tuple[str, str, str]:
    """A space may stand between an option and its value, in place of "="."""
    return word.replace(" ", "=", 1).partition("=")
