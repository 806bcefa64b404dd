"""`install`, which puts `tensel.ort` where applications look for onnxruntime."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Iterator
from importlib import metadata
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from typing import Any

from tensel.error import ArgumentError, ModelError, TenselError, UnsupportedError

# The release of ONNX Runtime whose interface this follows.
VERSION = "1.32.0"
_NAME = "onnxruntime"
# ONNX Runtime's exceptions, which applications catch, and the errors that Tensel raises instead.
_ERRORS = {
    **dict.fromkeys(("Fail", "RuntimeException", "EngineError", "EPFail"), TenselError),
    **dict.fromkeys(("InvalidArgument", "NoSuchFile"), ArgumentError),
    **dict.fromkeys(("InvalidGraph", "InvalidProtobuf", "NoModel"), ModelError),
    "NotImplemented": UnsupportedError,
}
_INNER_MODULES = "_pybind_state", "onnxruntime_pybind11_state", "onnxruntime_inference_collection"


class _Distribution(metadata.Distribution):
    """Applications ask `importlib.metadata` whether onnxruntime is there, and for its version."""

    def read_text(self, filename: str) -> str | None:
        return f"Name: {_NAME}\nVersion: {VERSION}\n" if filename == "METADATA" else None

    def locate_file(self, path: Any) -> Any:
        raise FileNotFoundError(path)


class _Finder(metadata.DistributionFinder):
    def find_spec(self, *_: object) -> None:
        return None

    def find_distributions(self, context: Any = None) -> Iterator[metadata.Distribution]:
        if context is not None and context.name == _NAME:
            yield _Distribution()


def install() -> None:
    """From now on, `import onnxruntime` gives `tensel.ort`. Call it before importing its users."""
    if sys.modules.get(_NAME) is (ort := importlib.import_module("tensel.ort")):
        return
    for name in [each for each in sys.modules if each.partition(".")[0] == _NAME]:
        del sys.modules[name]
    sys.modules[_NAME] = ort
    contents = {name: getattr(ort, name) for name in ort.__all__} | _ERRORS
    contents["Session"] = ort.InferenceSession
    for name in f"{_NAME}.capi", *(f"{_NAME}.capi.{each}" for each in _INNER_MODULES):
        sys.modules[name] = module = module_from_spec(ModuleSpec(name, None, is_package=True))
        vars(module).update(contents)
        parent, _, own = name.rpartition(".")
        setattr(sys.modules[parent], own, module)
    sys.meta_path.append(_Finder())
