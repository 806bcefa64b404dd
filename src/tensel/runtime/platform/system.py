"""Which operating system code is for, and the system's part of the native support code."""

from __future__ import annotations

from importlib.resources import files

import llvmlite.binding as llvm

_SUPPORT_FILES = {
    "linux": ("posix.ll", "linux.ll", "control_groups.ll"),
    "macos": ("posix.ll", "macos.ll"),
    "windows": ("windows.ll",),
}


def host_triple() -> str:
    """The LLVM target triple of the code that this process can load."""
    triple: str = llvm.get_process_triple()
    # Windows' calling convention in ELF files, for which LLVM's linker needs no runtime library.
    return f"{triple}-elf" if name_of(triple) == "windows" else triple


def name_of(triple: str) -> str:
    """Which of "linux", "macos" and "windows" a triple is for."""
    parts = triple.split("-")
    return "windows" if "windows" in parts else "macos" if "apple" in parts else "linux"


def code_model(triple: str) -> dict[str, str]:
    """The arguments of llvmlite's `create_target_machine` that say how code finds addresses."""
    if has_jitlink(triple):
        return {"reloc": "pic", "codemodel": "default"}
    # LLVM's older linker may place an object's sections more than 2 GB apart.
    return {"reloc": "static", "codemodel": "large"}


def has_jitlink(triple: str) -> bool:
    """Whether llvmlite offers JITLink, the newer of LLVM's two in-memory linkers."""
    return name_of(triple) != "windows"


def support_source(triple: str) -> str:
    """The LLVM IR through which the support code reaches the system."""
    names = _SUPPORT_FILES[name_of(triple)]
    return "\n".join((files(__package__) / name).read_text("utf-8") for name in names)
