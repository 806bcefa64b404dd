"""`DataType`: TVM's view of a dtype, as a string that also tells its parts."""

from __future__ import annotations

from enum import IntEnum
from typing import Any, Self

from tensel.ir import dtype as dtypes


class DataTypeCode(IntEnum):
    """The kinds of dtype, numbered as in DLPack."""

    INT = 0
    UINT = 1
    FLOAT = 2
    HANDLE = 3
    BFLOAT = 4
    Float8E4M3FN = 10
    Float8E4M3FNUZ = 11
    Float8E5M2 = 12
    Float8E5M2FNUZ = 13
    Float8E8M0FNU = 14
    Float6E2M3FN = 15
    Float6E3M2FN = 16
    Float4E2M1FN = 17


_CODES = {
    **{code.name.lower(): code for code in DataTypeCode},
    "bool": DataTypeCode.UINT,  # Of one bit.
    "void": DataTypeCode.HANDLE,  # Of no bits.
}


class DataType(str):
    """A dtype's name, such as "float32" or "int8x4". It serves wherever the string does."""

    __slots__ = ()

    def __new__(cls, dtype: Any) -> Self:
        return super().__new__(cls, dtypes.canonical(dtype))

    @property
    def type_code(self) -> DataTypeCode:
        name = dtypes.element(str(self))
        narrow_float = _CODES.get(name.replace("_", ""))
        return narrow_float or _CODES[dtypes.parse(dtypes.widened(name)).kind]

    @property
    def bits(self) -> int:
        """The width of one lane."""
        return dtypes.bits(str(self))

    @property
    def lanes(self) -> int:
        return dtypes.lanes(str(self))

    @property
    def itemsize(self) -> int:
        """The bytes of all lanes together, packed."""
        return (self.bits * self.lanes + 7) // 8

    def with_lanes(self, lanes: int) -> DataType:
        return DataType(dtypes.with_lanes(str(self), lanes))
