"""Remembers the arguments that a function gets again and again, such as a model's weights.

To check and describe hundreds of tensors takes Python longer than a GPU needs for a small step.
"""

from __future__ import annotations

import operator
import weakref
from collections.abc import Sequence
from itertools import takewhile
from typing import Any

from tensel.runtime.cuda.recorder import PLACEHOLDER_BYTES
from tensel.runtime.cuda.tensor import CudaTensor

_STREAMS = operator.attrgetter("_streams")


class Recurring:
    """The last arguments of a call, as far as they are tensors that kernels take as they are.

    They get the first placeholders, and are not kept alive.
    """

    def __init__(self, args: Sequence[Any] = (), conformed: Sequence[Any] = ()) -> None:
        def is_ready(pair: tuple[Any, Any]) -> bool:
            given, tensor = pair
            is_own = given is tensor and type(tensor) is CudaTensor
            return is_own and tensor.is_usable_in_place and not tensor._streams

        pairs = zip(reversed(args), reversed(conformed), strict=True)
        tensors = [tensor for tensor, _ in takewhile(is_ready, pairs)][::-1]
        self._references = list(map(weakref.ref, tensors))
        # The address behind each placeholder's number, and the host function's argument words.
        self.addresses = {number: each._address for number, each in enumerate(tensors, 1)}
        self.words = [
            word
            for number, each in enumerate(tensors, 1)
            for word in (0, number * PLACEHOLDER_BYTES, *each.shape)
        ]

    def __len__(self) -> int:
        return len(self._references)

    def ends(self, args: Sequence[Any]) -> bool:
        """Whether there are such tensors, `args` end in them, and no other library has any."""
        last = args[len(args) - len(self) :]
        # A reference to a dead tensor gives None, which may also be an argument.
        return (
            set(map(type, last)) == {CudaTensor}
            and all(map(operator.is_, map(operator.call, self._references), last))
            and not any(map(_STREAMS, last))
        )
