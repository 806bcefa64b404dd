"""What the system reports about the processor's cores."""

from __future__ import annotations

import ctypes
import os
import sys
from pathlib import Path

import llvmlite.binding as llvm

from tensel.runtime.platform import system, win32

# For each of LLVM's features of AArch64 that kernels use: its name for `sysctl` on macOS, and its
# entry (AT_HWCAP or AT_HWCAP2) and bit in Linux's auxiliary vector.
_ARM_FEATURES = {
    "dotprod": (b"hw.optional.arm.FEAT_DotProd", 16, 20),
    "bf16": (b"hw.optional.arm.FEAT_BF16", 26, 14),
}


def allowed_processors() -> int:
    """How many logical processors the calling thread's affinity lets it run on."""
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return (sys.platform == "win32" and win32.allowed_processors()) or os.cpu_count() or 1


def level2_cache_bytes() -> int | None:
    """The size of the first core's L2 cache, or None if the system does not report it."""
    if sys.platform == "win32":
        return win32.level2_cache_bytes()
    report = Path("/sys/devices/system/cpu/cpu0/cache/index2/size")
    return int(report.read_text("ascii").strip().rstrip("K")) * 1024 if report.exists() else None


def features() -> dict[str, bool]:
    """Whether the processor has each extension of its instruction set, under LLVM's names."""
    triple = system.host_triple()
    if triple.startswith("x86_64"):
        return dict(llvm.get_host_cpu_features())
    # LLVM finds no features on Apple's processors, and not these on Linux.
    if system.name_of(triple) == "macos":
        found = {name: bool(_sysctl(key)) for name, (key, _, _) in _ARM_FEATURES.items()}
        return found | {"neon": True}
    found = {name: bool(_auxiliary(at) >> bit & 1) for name, (_, at, bit) in _ARM_FEATURES.items()}
    return dict(llvm.get_host_cpu_features()) | found


def _sysctl(name: bytes) -> int:
    """A setting of macOS that is a C `int`, or 0 if there is none of that name."""
    value, size = ctypes.c_int(), ctypes.c_size_t(ctypes.sizeof(ctypes.c_int))
    read = ctypes.CDLL(None).sysctlbyname
    read(name, ctypes.byref(value), ctypes.byref(size), None, ctypes.c_size_t(0))
    return value.value


def _auxiliary(entry: int) -> int:
    read = ctypes.CFUNCTYPE(ctypes.c_ulong, ctypes.c_ulong)(("getauxval", ctypes.CDLL(None)))
    return int(read(entry))
