"""Generates the C header of an exported library, from `header.h.in`."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from importlib.resources import files
from string import Template

from tensel.backend.llvm.text import identifier
from tensel.export.interface import DTYPES, HIGHEST_RANK, Function
from tensel.ir.names import NameSupply
from tensel.runtime.values.marshal import show_dims


def header(name: str, functions: Sequence[Function], has_dispatch: bool) -> str:
    constants = NameSupply(separator="_")
    parts = ["\n".join(_lines(name, each, constants)) for each in functions]
    if has_dispatch:
        comment = "/* Runs the first of the variants above that takes these inputs. */"
        parts.append("\n".join([comment, *_declaration(name, "run")]))
    template = Template((files(__package__) / "header.h.in").read_text("utf-8"))
    return template.substitute(
        name=name,
        rank=HIGHEST_RANK,
        dtypes=",\n".join(f"    TENSEL_{dtype.upper()} = {code}" for dtype, code in DTYPES.items()),
        functions="\n\n".join(parts),
    )


def _lines(name: str, function: Function, constants: NameSupply) -> Iterator[str]:
    """Declares one function, and enumerations of its inputs' and outputs' positions."""
    stem = f"{name}{function.symbol.removeprefix('run')}".upper()
    yield f"/* The function {_comment(function.name)}, and the places of its tensors. */"
    for side, leaves in ("INPUT", function.inputs), ("OUTPUT", function.outputs):
        count = constants.fresh(f"{stem}_{side}S")
        yield "enum {"
        for place, leaf in enumerate(leaves):
            constant = constants.fresh(f"{stem}_{side}_{identifier(leaf.name).upper()}")
            text = _comment(f"{leaf.name}: {leaf.dtype}{show_dims(leaf.shape)}")
            is_written = side == "INPUT" and place in function.signature.written
            yield f"    {constant}, /* {text}{', written to' * is_written} */"
        yield f"    {count}\n}};"
    yield from _declaration(name, function.symbol)


def _declaration(name: str, symbol: str) -> Iterator[str]:
    start = f"int {name}_{symbol}("
    yield f"{start}{name}_instance *model, const tensel_tensor *inputs, size_t input_count,"
    yield f"{' ' * len(start)}tensel_tensor *outputs, size_t output_count, tensel_error *error);"


def _comment(text: str) -> str:
    """Escapes text for a C comment, so that it has no "*/", "/*", line splice or trigraph."""
    risky = r"(?<=\*)/|/(?=\*)|(?<=\?)\?"
    return re.sub(risky, lambda found: f"\\u{ord(found[0]):04x}", json.dumps(text)[1:-1])
