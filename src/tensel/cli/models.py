"""The model that a command is given: a source to compile, or a saved file."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tensel
from tensel.error import ArgumentError

if TYPE_CHECKING:
    from tensel.runtime import Model

# The options that a saved model cannot change, each with its value when the user gives none.
_FIXED = {"target": "host", "precision": "float32", "extra_outputs": ()}


def obtain(source: Path, sizes: Mapping[str, int] | None = None, **settings: Any) -> Model:
    """Compiles a source, or loads a saved model. `settings` are options of `tensel.compile`."""
    from tensel.runtime import saving

    if not saving.is_saved(source):
        return tensel.compile(source, shapes=sizes or None, **settings)
    if sizes or any(settings.get(name, default) != default for name, default in _FIXED.items()):
        raise ArgumentError(
            f"{source} is compiled already: its target, precision, shapes and outputs are fixed"
        )
    # Unlike `load`, this takes code for another processor, which can still be exported.
    return saving.from_archive(saving.read_archive(source), settings.get("threads"))
