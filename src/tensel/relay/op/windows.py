"""What convolutions and pooling share: layouts, and the attributes of a sliding window."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

from tensel.relax.op.shape_rules import need_rank
from tensel.relay.op.record import Attrs

_PER_AXIS = ("strides", "padding", "dilation", "kernel_size", "pool_size", "output_padding")


def spatial_axes(rank: int) -> str:
    """The layout letters of the spatial axes, such as "HW" for rank 2."""
    return "DHW"[-rank:]


def axis_letters(layout: str, shape: Sequence[Any]) -> list[str]:
    """The letter of each axis of a layout such as NCHW16c. Checks that `shape` has that rank."""
    letters = [each for each in layout if each.isalpha()]
    need_rank(f"a tensor of layout {layout}", shape, len(letters))
    return letters


class WindowAttrs(Attrs, abstract=True):
    """A window that slides along `rank` axes."""

    rank: ClassVar[int]

    @classmethod
    def _expanded(cls, fields: dict[str, Any]) -> dict[str, Any]:
        """Repeats a single number for each axis, and expands padding to both sides of each."""
        for name, value in fields.items():
            if name in _PER_AXIS and value is not None:
                given = tuple(value) if isinstance(value, Iterable) else (value,)
                count = cls.rank * (2 if name == "padding" else 1)
                # Any other length stays as it is, for the graph operator's shape rule to judge.
                repeats = count // len(given) if len(given) in (1, cls.rank) else 1
                fields[name] = given * repeats
        return fields
