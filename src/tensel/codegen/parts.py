"""Cuts a module into parts as it is written, so that LLVM can work on some during the next."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable

from tensel.codegen.text import ModuleText

# Of text. LLVM takes about a quarter of a second for so much, and a hundredth to start on a part.
_PART_BYTES = 50_000
_SYMBOL = re.compile(r"@([\w.]+)")


class Parts:
    """Gives `take` modules of LLVM IR whose object files, linked, are the code of the whole.

    A kernel is never inlined, so it is defined in one part and declared in the others. Any other
    definition is copied into each part that uses it.
    """

    def __init__(self, module: ModuleText, take: Callable[[str], object]) -> None:
        self._module, self._take = module, take
        self._waiting: list[str] = []
        self._declarations: dict[str, str] = {}
        self._taken: set[str] = set()

    def add(self, kernel: str) -> None:
        """Is told the symbol of each kernel, once that is written."""
        self._waiting.append(kernel)
        part = self._reached(self._waiting)
        if sum(map(len, part.values())) < _PART_BYTES:
            return
        for symbol in self._waiting:
            part[symbol] = part[symbol].replace("define internal", "define hidden", 1)
            header = part[symbol].partition(" {\n")[0]
            self._declarations[symbol] = header.replace("define", "declare", 1)
        self._waiting.clear()
        self._taken.update(part)
        self._take(self._module.finish(part.values()))

    def finish(self) -> None:
        rest = (symbol for symbol in self._module.definitions if symbol not in self._taken)
        self._take(self._module.finish(self._reached(rest).values()))

    def _reached(self, symbols: Iterable[str]) -> dict[str, str]:
        """The text of these symbols, and of all that they refer to."""
        definitions, found, named = self._module.definitions, dict[str, str](), list(symbols)
        for symbol in named:  # It grows meanwhile.
            if symbol in definitions and symbol not in found:  # LLVM declares its intrinsics.
                found[symbol] = self._declarations.get(symbol, definitions[symbol])
                named += _SYMBOL.findall(found[symbol])
        return found
