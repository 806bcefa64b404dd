"""Generates the check that the CPU has the features that a library's code was compiled for."""

from __future__ import annotations

from collections.abc import Sequence

from tensel.backend.llvm.text import FunctionText, ModuleText, byte_array

_EAX, _EBX, _ECX, _EDX = range(4)

# By CPUID's leaf, subleaf and register, the bit of each feature that generated code may use.
_X86 = {
    (1, 0, _ECX): {"sse3": 0, "ssse3": 9, "fma": 12, "sse4.1": 19, "sse4.2": 20, "movbe": 22}
    | {"popcnt": 23, "avx": 28, "f16c": 29},
    (7, 0, _EBX): {"bmi": 3, "avx2": 5, "bmi2": 8, "avx512f": 16, "avx512dq": 17}
    | {"avx512ifma": 21, "avx512cd": 28, "avx512bw": 30, "avx512vl": 31},
    (7, 0, _ECX): {"avx512vbmi": 1, "avx512vbmi2": 6, "gfni": 8, "avx512vnni": 11}
    | {"avx512bitalg": 12, "avx512vpopcntdq": 14},
    (7, 0, _EDX): {"amx-bf16": 22, "avx512fp16": 23, "amx-tile": 24, "amx-int8": 25},
    (7, 1, _EAX): {"avxvnni": 4, "avx512bf16": 5, "avxifma": 23},
    (7, 1, _EDX): {"avxvnniint8": 4, "avxneconvert": 5, "avxvnniint16": 10, "egpr": 21},
    (0x80000001, 0, _ECX): {"lzcnt": 5, "sse4a": 6, "xop": 11, "fma4": 16, "tbm": 21},
}
# The same for AArch64, in the AT_HWCAP (16) and AT_HWCAP2 (26) words of Linux's auxiliary vector.
_ARM = {16: {"lse": 8, "fullfp16": 9, "dotprod": 20, "sve": 22}, 26: {"sve2": 1, "bf16": 14}}
# The bits of XCR0 which show that the operating system saves the registers of a feature.
_SAVED_REGISTERS = {"avx": 0x06, "avx512f": 0xE6}
_HAS_XGETBV = 27

# Inline assembly is available only for the host, so these two routines are given as machine code.
_ROUTINES = {
    # cpuid(leaf, subleaf, int out[4]): push rbx; eax, ecx, r8 = the arguments; cpuid; four stores.
    "cpuid": "53 89f8 89f1 4989d0 0fa2 418900 41895804 41894808 4189500c 5b c3",
    # xor ecx, ecx; xgetbv; ret
    "xgetbv": "31c9 0f01d0 c3",
}


def write_feature_check(module: ModuleText, features: Sequence[str]) -> None:
    """Defines `ptr model.missing_feature()`, which returns the name of one, or null."""
    text = FunctionText(module)

    def require_bits(word: str, mask: int, name: str) -> None:
        lacks = text.pure(f"icmp ne i64 {text.pure(f'and i64 {word}, {mask}')}, {mask}")
        text.branch(lacks, lambda: text.leave(f"ret ptr {module.string(name)}"))

    def require_features(word: str, bits: dict[str, int]) -> None:
        for name in filter(bits.__contains__, features):
            require_bits(word, 1 << bits[name], name)

    if module.target.is_x86:
        for name, code in _ROUTINES.items():
            data = byte_array(bytes.fromhex(code))
            module.add(name, f'@{name} = constant {data}, section ".text.{name}"')
        for place, bits in _X86.items():
            require_features(_cpuid(text, *place), bits)
        for name in filter(_SAVED_REGISTERS.__contains__, features):
            require_bits(_cpuid(text, 1, 0, _ECX), 1 << _HAS_XGETBV, name)
            require_bits(text.assign("call i64 @xgetbv()"), _SAVED_REGISTERS[name], name)
    else:
        module.declare("getauxval", "i64", ["i64"])
        for kind_of_value, bits in _ARM.items():
            require_features(text.assign(f"call i64 @getauxval(i64 {kind_of_value})"), bits)
    text.finish("model.missing_feature", "ptr", [], "ret ptr null", linkage="")


def _cpuid(text: FunctionText, leaf: int, subleaf: int, register: int) -> str:
    """Reads one register of a CPUID leaf. The value is 0 if the CPU does not have that leaf."""
    registers = text.stack_slot("[4 x i32]", "registers")

    def ask(leaf: int, subleaf: int, register: int) -> str:
        text.line(f"call void @cpuid(i64 {leaf}, i64 {subleaf}, ptr {registers})")
        word = text.load("i32", registers, 4 * register)
        return text.assign(f"zext i32 {word} to i64")

    exists = text.assign(f"icmp uge i64 {ask(leaf & 0x80000000, 0, _EAX)}, {leaf}")
    return text.assign(f"select i1 {exists}, i64 {ask(leaf, subleaf, register)}, i64 0")
