"""`Target`: the facts about a processor that schedules and the code generator depend on."""

from __future__ import annotations

import copy
import re
from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple, TypeAlias

import llvmlite.binding as llvm

from tensel.error import ArgumentError
from tensel.ir import dtype as dtypes
from tensel.runtime.native.loader import architecture, host_features
from tensel.runtime.platform import cores, cuda, system
from tensel.runtime.values import tensor as devices
from tensel.target.tvm_spelling import own_spelling

_V2 = ("sse2", "ssse3", "sse4.1", "sse4.2", "popcnt")
_V3 = (*_V2, "avx", "avx2", "fma", "f16c", "bmi", "bmi2", "lzcnt", "movbe")
_V4 = (*_V3, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")

# The architecture of each level, LLVM's processor for it, and its features.
_LEVELS = {
    "x86-64": ("x86_64", "x86-64", ("sse2",)),
    "x86-64-v2": ("x86_64", "x86-64-v2", _V2),
    "x86-64-v3": ("x86_64", "x86-64-v3", _V3),
    "x86-64-v4": ("x86_64", "x86-64-v4", _V4),
    "aarch64": ("aarch64", "generic", ("neon",)),
}

# What may follow a level after a "+", and the levels that each goes with.
_EXTENSIONS = {
    "avxvnni": "x86-64-v3",
    "avx512vnni": "x86-64-v4",
    "avx512bf16": "x86-64-v4",
    "amx": "x86-64-v4",
    "dotprod": "aarch64",
    "bf16": "aarch64",
}

# The features of an extension that is not itself one. Every processor with AMX has all these.
_FEATURES = {"amx": ("avx512vnni", "avx512bf16", "amx-tile", "amx-int8", "amx-bf16")}

# Cryptographic, system and other features, which generated code never uses. They are left out of
# the host target, so that a machine that lacks only these can still load its code.
_UNUSED = re.compile(
    r"v?aes|v?pclmul(qdq)?|sha(512)?|sm[34]|(wide)?kl|rd\w+|xsave\w+|cl(flushopt|wb|zero|demote)"
    r"|fsgsbase|invpcid|pku|wbnoinvd|sgx|shstk|rtm|tsxldtrk|mwaitx|waitpkg|pconfig|ptwrite|lwp"
    r"|serialize|uintr|enqcmd|hreset|movdir\w+|amx-(?!tile|int8|bf16)\w+"
)

CACHE_LINE = 64
# The cache size that is assumed where the real one is unknown.
_DEFAULT_CACHE_BYTES = 512 * 1024

TargetLike: TypeAlias = "str | Target | Mapping[str, Any]"

# The targets whose `with` blocks are open, the outermost first.
_entered: ContextVar[tuple[Target, ...]] = ContextVar("entered_targets", default=())


class TargetKind(NamedTuple):
    """TVM's name for a back end: "llvm" or "cuda"."""

    name: str

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True, init=False)
class Target:
    """A processor: "host" (or "llvm"), "x86-64", "x86-64-v2" to "x86-64-v4", or "aarch64".

    A level may be followed by extensions for dot products, as in "x86-64-v4+avx512vnni".

    Or an NVIDIA GPU: "cuda" for this machine's, "cuda:sm_80" or "cuda:sm_90a". The other fields
    then describe the processor that launches its kernels.

    TVM's spellings work too, such as "llvm -mcpu=skylake" and {"kind": "cuda", "arch": "sm_80"}.
    `host` is only kept, since the code that calls the kernels is compiled along with them.
    """

    name: str
    triple: str
    cpu: str
    features: tuple[str, ...]
    # The size of the largest cache that a core has to itself.
    cache_bytes: int

    def __init__(self, target: TargetLike = "host", host: TargetLike | None = None) -> None:
        if host is None and isinstance(target, Target | Mapping):
            host = target.host if isinstance(target, Target) else target.get("host")
        text = own_spelling(target if isinstance(target, Mapping) else str(target))
        if text.partition(":")[0] == "cuda":
            baseline = "x86-64" if architecture(system.host_triple()) == "x86_64" else "aarch64"
            vars(self).update(vars(Target(baseline)), name=f"cuda:{_gpu_architecture(text)}")
        else:
            self._describe_processor(text)
        if host is not None:
            vars(self)["_host"] = Target(host)

    def _describe_processor(self, text: str) -> None:
        name, *extensions = text.split("+")
        if name != "host" and name not in _LEVELS:
            raise ArgumentError(
                f"unknown target {text!r}; the targets are host, {', '.join(_LEVELS)}, cuda"
            )
        for each in extensions:
            if _EXTENSIONS.get(each) != name:
                known = ", ".join(f"{base}+{extra}" for extra, base in _EXTENSIONS.items())
                raise ArgumentError(f"{name} has no extension {each!r}; there are {known}")
        triple = system.host_triple()
        if name == "host":
            features = tuple(each for each in host_features() if not _UNUSED.fullmatch(each))
            cpu, cache_bytes = llvm.get_host_cpu_name(), _host_cache()
        else:
            family, cpu, features = _LEVELS[name]
            cache_bytes = _DEFAULT_CACHE_BYTES
            if family != architecture(triple):
                triple = f"{family}-unknown-linux-gnu"
        added = [each for each in _EXTENSIONS if each in extensions]
        name = "+".join([name, *added])
        more = (feature for each in added for feature in _FEATURES.get(each, [each]))
        features = (*features, *dict.fromkeys(more))
        vars(self).update(
            name=name, triple=triple, cpu=cpu, features=features, cache_bytes=cache_bytes
        )

    def __str__(self) -> str:
        return self.name

    def __enter__(self) -> Target:
        _entered.set((*_entered.get(), self))
        return self

    def __exit__(self, *_: object) -> None:
        _entered.set(_entered.get()[:-1])

    @staticmethod
    def current(allow_none: bool = True) -> Target | None:
        """The target of the innermost `with`. TVM's `build` functions take it as their default."""
        if not _entered.get() and not allow_none:
            raise ArgumentError("there is no current target: use `with Target(...)`")
        return next(reversed(_entered.get()), None)

    @staticmethod
    def from_device(device: Any) -> Target:
        return Target("cuda" if devices.device(device).kind == "cuda" else "host")

    @property
    def host(self) -> Target | None:
        return vars(self).get("_host")

    def with_host(self, host: TargetLike | None = None) -> Target:
        return Target(self.name, host)

    @property
    def kind(self) -> TargetKind:
        return TargetKind("cuda" if self.gpu else "llvm")

    @property
    def keys(self) -> list[str]:
        """The families that TVM puts the target in."""
        return ["cuda", "gpu"] if self.gpu else ["cpu"]

    @property
    def attrs(self) -> dict[str, Any]:
        """The target's options, by TVM's names."""
        if self.gpu:
            return {"arch": self.gpu}
        features = [f"+{each}" for each in self.features]
        return {"mtriple": self.triple, "mcpu": self.cpu, "mattr": features}

    def get_target_device_type(self) -> int:
        return devices.device(self).device_type

    @property
    def gpu(self) -> str:
        """The GPU's architecture, such as "sm_80", or "" for a CPU."""
        return self.name.partition(":")[2]

    @property
    def is_device(self) -> bool:
        """Whether this is the GPU itself, as `device_of` gives it, and not its host."""
        return self.cpu == self.gpu

    @property
    def is_x86(self) -> bool:
        return architecture(self.triple) == "x86_64"

    @property
    def has_fma(self) -> bool:
        """Whether the CPU has a fused multiply-add. Every AArch64 processor does."""
        return not self.is_device and (not self.is_x86 or "fma" in self.features)

    @property
    def vector_bits(self) -> int:
        return 512 if "avx512vl" in self.features else 256 if "avx" in self.features else 128

    @property
    def vector_registers(self) -> int:
        return 16 if self.is_x86 and self.vector_bits < 512 else 32

    def lanes(self, dtype: str = "float32") -> int:
        """The lanes in a vector. A dtype narrower than 32 bits is computed in 32-bit lanes."""
        return self.vector_bits // max(dtypes.bits(dtype), 32)


def device_of(target: Target) -> Target:
    """The GPU of a target, as LLVM knows it."""
    device = copy.copy(target)
    vars(device).update(triple="nvptx64-nvidia-cuda", cpu=target.gpu, features=("ptx80",))
    return device


def _gpu_architecture(text: str) -> str:
    if text == "cuda":
        return cuda.best_architecture()
    if (name := text.removeprefix("cuda:")) not in cuda.ARCHITECTURES:
        known = ", ".join(f"cuda:{each}" for each in cuda.ARCHITECTURES)
        raise ArgumentError(f"unknown target {text!r}; the GPU targets are cuda, {known}")
    return name


@cache
def _host_cache() -> int:
    return cores.level2_cache_bytes() or _DEFAULT_CACHE_BYTES
