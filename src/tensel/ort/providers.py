"""ONNX Runtime's execution providers, as Tensel's targets."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from tensel.error import ArgumentError, UnsupportedError
from tensel.runtime.values.tensor import cuda

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
TARGETS = {CUDA: "cuda", CPU: "host"}
Provider = str | tuple[str, Mapping[str, Any]]
# Settings of memory and of the search for kernels, none of which changes what a model means.
_HARMLESS = (
    "arena_",
    "cudnn_",
    "do_copy_",
    "enable_cuda_graph",
    "gpu_mem_",
    "prefer_nhwc",
    "use_tf32",
)


def get_all_providers() -> list[str]:
    return list(TARGETS)


def get_available_providers() -> list[str]:
    return [CUDA, CPU] if cuda().exist else [CPU]


def get_device() -> str:
    return "GPU" if CUDA in get_available_providers() else "CPU"


def chosen(
    providers: Sequence[Provider] | None, options: Sequence[Mapping[str, Any]] | None
) -> dict[str, dict[str, Any]]:
    """Those that this machine has, in order, with their options. The CPU is always among them."""
    if isinstance(providers, str):
        raise ArgumentError(f"providers must be a list, such as [{providers!r}]")
    pairs = [(each, {}) if isinstance(each, str) else each for each in providers or ()]
    if options and len(options) != len(pairs):
        raise ArgumentError("providers and provider_options must be equally long")
    found: dict[str, dict[str, Any]] = {}
    for position, (name, own) in enumerate(pairs):
        if name == CPU or (name in TARGETS and name in get_available_providers()):
            settings = found.setdefault(name, {**own, **(options[position] if options else {})})
            for key, value in settings.items():
                if not key.startswith(_HARMLESS) and (key, str(value)) != ("device_id", "0"):
                    raise UnsupportedError(f"the option {key}={value!r} of {name}: leave it out")
    return found if CPU in found else found | {CPU: {}}
