"""Sequences and optionals as named arrays: item 2 of the sequence `s` is the array `s[2]`."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tensel.cli.report import printable
from tensel.error import ArgumentError


def leaves(values: Mapping[str, Any]) -> Iterator[tuple[str, np.ndarray | str]]:
    """Yields each array with its name; "absent" stands for None, and "empty" for no items."""
    for name, value in values.items():
        if value is None:
            yield name, "absent"
        elif not isinstance(value, list | tuple):
            array = np.asarray(value)
            yield name, array.astype(str) if array.dtype == object else array
        elif value and isinstance(value[0], dict):  # From ZipMap: a column for each key.
            for key in sorted(value[0]):
                yield f"{name}[{key!r}]", np.array([row[key] for row in value], np.float32)
        elif value:
            yield from leaves({f"{name}[{index}]": item for index, item in enumerate(value)})
        else:
            yield name, "empty"


def flatten(values: Mapping[str, Any]) -> dict[str, np.ndarray]:
    arrays: dict[str, np.ndarray] = {}
    for name, leaf in leaves(values):
        if not isinstance(leaf, str) and arrays.setdefault(name, leaf) is not leaf:
            raise ArgumentError(f"{name!r} names both a tensor and an item of a sequence")
    return arrays


def heading(name: str, leaf: np.ndarray | str) -> str:
    """Such as `input_ids: int64[1, 16]`, or `mask: absent`."""
    form = leaf if isinstance(leaf, str) else f"{leaf.dtype}{list(leaf.shape)}"
    return f"{printable(name)}: {form}"


def item_of(name: str) -> tuple[str, int] | None:
    """Splits a name such as `s[2]` into the sequence and the index, or returns None."""
    found = re.fullmatch(r"(.*)\[(0|[1-9][0-9]{0,17})\]", name, re.DOTALL)
    return (found[1], int(found[2])) if found else None
