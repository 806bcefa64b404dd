"""Tensor maps, which describe the boxes that bulk copies fetch, and the swizzle of their rows."""

from __future__ import annotations

import struct
from dataclasses import dataclass

from tensel.testing.cuda.fault import Array, require

SIZE, ALIGNMENT = 128, 64
# By `CUtensorMapDataType`, up to bfloat16, and by `CUtensorMapSwizzle`.
ELEMENT_BYTES = (1, 2, 4, 4, 8, 8, 2, 4, 8, 2)
SWIZZLE_SPANS = (16, 32, 64, 128)
# The hardware's format is opaque. This one starts with a mark, so that other bytes are refused.
_FORMAT, _MARK = struct.Struct("<8sQ2I5I5Q5I"), b"tensmap1"


def swizzle(addresses: Array, span: int | Array) -> Array:
    """XORs the number of each 16-byte piece in its `span` with the number of its 128-byte line."""
    swizzled: Array = addresses ^ (addresses >> 3 & span - 16)
    return swizzled


@dataclass(frozen=True)
class TensorMap:
    """Dimensions are listed from the innermost. Strides are in bytes; the first is the element."""

    address: int
    swizzle_span: int
    dims: tuple[int, ...]
    strides: tuple[int, ...]
    box: tuple[int, ...]

    def check(self) -> None:
        """The requirements that `cuda.h` states for `cuTensorMapEncodeTiled`."""
        require(self.address % 16 == 0, "a tensor map's tensor must be aligned to 16 bytes")
        require(all(0 < each <= 2**31 for each in self.dims), f"bad dimensions {self.dims}")
        require(
            all(each % 16 == 0 and each < 2**40 for each in self.strides[1:]),
            f"the strides {self.strides[1:]} must be multiples of 16 below 2 ** 40",
        )
        require(all(0 < each <= 256 for each in self.box), f"the box {self.box} is not in 1..256")
        row = self.box[0] * self.strides[0]
        require(row % 16 == 0, f"a box's row must be a multiple of 16 bytes, not {row}")
        # The driver refuses longer rows too, but accepts shorter ones.
        require(
            self.swizzle_span in (16, row),
            f"a row of {row} bytes must fill its swizzle of {self.swizzle_span} to be simulated",
        )

    def encode(self) -> bytes:
        rank = len(self.dims)
        lists = [n for each in (self.dims, self.strides, self.box) for n in (*each, 0, 0, 0, 0)[:5]]
        packed = _FORMAT.pack(_MARK, self.address, self.swizzle_span, rank, *lists)
        return packed.ljust(SIZE, b"\0")

    @staticmethod
    def decode(data: bytes) -> TensorMap:
        mark, address, span, rank, *lists = _FORMAT.unpack_from(data)
        require(mark == _MARK, "the operand does not point to a tensor map")
        return TensorMap(address, span, *(tuple(lists[i : i + rank]) for i in (0, 5, 10)))
