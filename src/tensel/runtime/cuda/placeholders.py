"""The memory of one call: the real address behind each placeholder in its log."""

from __future__ import annotations

from tensel.runtime.cuda.device import Chunk, Gpu
from tensel.runtime.cuda.recorder import PLACEHOLDER_BYTES


class Placeholders:
    """Both tables are keyed by a placeholder's number. `chunks` has those that the call owns."""

    def __init__(self, gpu: Gpu, borrowed: dict[int, int]) -> None:
        """`borrowed` has the addresses of the placeholders from 1 on."""
        self._gpu, self.addresses = gpu, borrowed.copy()
        self.chunks: dict[int, Chunk] = {}

    def borrow(self, address: int) -> int:
        """The next placeholder, for memory that was there before the host function ran."""
        number = len(self.addresses) + 1
        self.addresses[number] = address
        return number * PLACEHOLDER_BYTES

    def own(self, chunk: Chunk) -> int:
        """Like `borrow`, for a chunk that goes back to the pool after the call."""
        self.chunks[len(self.addresses) + 1] = chunk
        return self.borrow(chunk.address)

    def allocate(self, number: int, size: int) -> None:
        chunk = self.chunks[number] = self._gpu.acquire(size)
        self.addresses[number] = chunk.address

    def free(self, number: int) -> None:
        del self.addresses[number]
        self._gpu.release(self.chunks.pop(number))

    def resolve(self, placeholder: int) -> int:
        number, offset = divmod(placeholder, PLACEHOLDER_BYTES)
        return self.addresses[number] + offset

    def release_all(self) -> None:
        while self.chunks:
            self._gpu.release(self.chunks.popitem()[1])
