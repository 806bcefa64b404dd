"""The import hook for those of TVM's modules that are no files here."""

from __future__ import annotations

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

from tensel.importing.lazy import explain
from tensel.importing.tvm_paths import TVM_PATHS


class _TVMModules:
    """Gives the module that stands for one of TVM's, or says that there is none."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name in TVM_PATHS:
            return ModuleSpec(name, self)  # type: ignore[arg-type]
        package, _dot, last = name.rpartition(".")
        if name.startswith("tensel.") and (explanation := explain(package, last)):
            # The error has no `name`, or `from package import last` would replace it by its own.
            raise ModuleNotFoundError(explanation)
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        """Python makes an empty module."""

    def exec_module(self, module: ModuleType) -> None:
        """An import gives what it finds in `sys.modules` afterwards."""
        sys.modules[module.__name__] = importlib.import_module(TVM_PATHS[module.__name__])


def install() -> None:
    """Adds the hook last, so that it sees only the modules that do not exist."""
    sys.meta_path.append(_TVMModules())
