"""Changes the PTX that LLVM emits where NVIDIA's assembler would translate it wrongly."""

from __future__ import annotations

import re

# The groups: the instruction up to its value, the bits that it stores, and the value's registers.
_STORE = re.compile(rb"^\t((?:@!?%p\d+ )?st\.[\w.:]*\.[bus](8|16|32) \s*\[[^\]]*\], )(.*);$", re.M)
_REGISTER = re.compile(rb"%(rs|r|rd)\d+")
_BITS = {b"rs": 16, b"r": 32, b"rd": 64}


def with_untyped_stores(ptx: bytes) -> bytes:
    """Passes each register that is wider than its store through a `mov`, which costs nothing.

    Such a store must keep the low bits. But if a float instruction wrote the register, the
    assembler of CUDA 13.0, which its driver contains, converts that float to an integer instead.
    """

    def rewrite(store: re.Match[bytes]) -> bytes:
        moves: list[bytes] = []

        def moved(register: re.Match[bytes]) -> bytes:
            if (bits := _BITS[register[1]]) <= int(store[2]):
                return register[0]
            name = b"bits%d" % len(moves)
            moves.append(b".reg .b%d %b; mov.b%d %b, %b; " % (bits, name, bits, name, register[0]))
            return name

        value = _REGISTER.sub(moved, store[3])
        return b"\t{ %b%b%b; }" % (b"".join(moves), store[1], value) if moves else store[0]

    return _STORE.sub(rewrite, ptx)
