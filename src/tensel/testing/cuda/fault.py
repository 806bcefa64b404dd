"""What goes wrong in a driver call or in a kernel."""

from __future__ import annotations

import enum
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


class Status(enum.IntEnum):
    """The values of `CUresult` that the simulator returns."""

    INVALID_VALUE = 1
    OUT_OF_MEMORY = 2
    INVALID_DEVICE = 101
    INVALID_CONTEXT = 201
    INVALID_PTX = 218
    INVALID_HANDLE = 400
    NOT_FOUND = 500
    LAUNCH_FAILED = 719
    NOT_SUPPORTED = 801
    UNKNOWN = 999


class Fault(Exception):
    """Ends a driver call. In a kernel, `position` says which of the active threads is at fault."""

    def __init__(self, cause: str, status: Status = Status.INVALID_VALUE, position: int = 0):
        super().__init__(cause)
        self.status, self.position = status, position


def require(condition: object, cause: str, status: Status = Status.INVALID_VALUE) -> None:
    if not condition:
        raise Fault(cause, status)


def forbid(wrong: Array, cause: str, values: Array | None = None) -> None:
    """Faults in the first active thread that is `wrong`, whose value fills `{}` in `cause`."""
    if wrong.any():
        position = int(np.nonzero(wrong)[0][0])
        if values is not None:
            cause = cause.format(int(values[position]))
        raise Fault(cause, position=position)
