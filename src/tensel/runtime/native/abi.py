"""The binary interface between generated code and the runtime. `layouts.ll` has it in LLVM IR.

A public function is `i32 entry(Context *, i64 *words)`. It finds its arguments in `words` and
leaves its results there. It returns 0, or else 1 with the context's error record filled in.

- A tensor is its block (null for memory that the caller owns), its data pointer, then its
  dimensions. A block is a reference-counted allocation of the memory manager.
- A shape is its dimensions, and a tuple its fields in order.
- A scalar is one word: an integer extended to 64 bits, or the bits of a float64.

The code of a saved model calls only `SUPPORT` and the C library. So that it loads for ever, this
file may gain fields at the end of `Context`, and functions, but nothing in it may change.
"""

from __future__ import annotations

import ctypes

# The offset of a block's data, and the alignment of that data and of each weight, in bytes.
BLOCK_HEADER = ALIGNMENT = 64

# The kinds of block: memory that is released within the call, and memory that may hold a result.
TRANSIENT, LASTING = 0, 1

# How many integers an error record can hold, for the `{0}`, `{1}`, ... of its message.
ERROR_VALUES = 8


def aligned(size: int, alignment: int = ALIGNMENT) -> int:
    """`size` rounded up to a multiple of `alignment`."""
    return size + -size % alignment


class Context(ctypes.Structure):
    """The state of one call. It is reused, and keeps small free blocks for the next call."""

    _fields_ = (
        ("weights", ctypes.c_void_p),
        ("threads", ctypes.c_int64),
        ("process", ctypes.c_int64),
        ("stack_floor", ctypes.c_int64),
        ("used", ctypes.c_void_p),
        ("spare", ctypes.c_void_p * 2),
        # The error record: indices into `Artifact.messages` and `Artifact.sites`, and integers.
        ("message", ctypes.c_int64),
        ("site", ctypes.c_int64),
        ("values", ctypes.c_int64 * ERROR_VALUES),
        ("key", ctypes.c_uint64),
        # Null, or `i32 poll(Context *)`, which `tensel_poll` calls. A non-zero result ends the call
        # without an error record. Writes to state are then undone, as after any failure.
        ("poll", ctypes.c_void_p),
        ("poll_data", ctypes.c_void_p),
    )


# The functions of the support code that generated code calls: result, then parameters.
SUPPORT = {
    "tensel_acquire": ("ptr", "ptr", "i64", "i64"),
    "tensel_retain": ("void", "ptr"),
    "tensel_release": ("void", "ptr", "ptr"),
    "tensel_isolate": ("ptr", "ptr", "ptr", "i64"),
    "tensel_append": ("ptr", "ptr", "ptr", "ptr", "i64", "ptr", "i64"),
    "tensel_begin": ("void", "ptr"),
    "tensel_end": ("void", "ptr", "i32"),
    "tensel_parallel": ("i32", "ptr", "ptr", "ptr", "i64", "i64"),
    "tensel_poll": ("i32", "ptr"),
    "tensel_may_use_amx": ("i32",),
}

# Host code for a GPU runs no kernel itself. It records commands, which `runtime.cuda` carries out.
# `tensel_record(context, words, count)` appends one. `tensel_transfer(context, kind, to, from,
# bytes)` appends a READ or a WRITE, and waits for all. The word at a block's data is a device
# address, or 0 if the block is of the kind ON_HOST: its bytes then follow after `ALIGNMENT`.
GPU_SUPPORT = {
    "tensel_record": ("i32", "ptr", "ptr", "i64"),
    "tensel_transfer": ("i32", "ptr", "i64", "ptr", "ptr", "i64"),
}
ON_HOST = -1
# At this offset from the context, two words add up the bytes of all READs and of all WRITEs.
COPIED_BYTES = ctypes.sizeof(Context)

# A command is its kind, the number of words that follow, and these words:
# - ALLOCATE: the address, and the size. FREE: the address.
# - COPY, within the device, READ, to the host, and WRITE, from it: the target, source and size.
# - LAUNCH: the kernel's number, the sizes of the grid and of a block in x, y and z, the bytes of
#   shared memory, the site, the numbers of addresses and of tensor maps, and then the addresses,
#   the scalars and the maps. The last addresses are the maps' tensors. A map is the extent, stride
#   and box size of each of `MAP_AXES` axes, and zeros for axes that it lacks.
# A kernel takes the address of the `DeviceError`, a number above 0 for this launch, the site, the
# addresses, the scalars, and the maps as the driver encodes them.
ALLOCATE, FREE, COPY, READ, WRITE, LAUNCH = range(6)
MAP_AXES = 3

# Every address that a kernel gets is a multiple of this, except for a part of a buffer.
DEVICE_ALIGNMENT = 16


class DeviceError(ctypes.Structure):
    """The error record of kernels. The first thread that fails claims it for its launch.

    A kernel is compiled apart from its model's table, so `message` is a `Message.digest`.
    """

    _fields_ = (
        ("launch", ctypes.c_int64),
        ("message", ctypes.c_int64),
        ("site", ctypes.c_int64),
        ("values", ctypes.c_int64 * ERROR_VALUES),
    )
