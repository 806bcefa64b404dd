"""Builds a module's `__all__` from what it imports or defines, so that no name is listed twice."""

import sys
from types import ModuleType
from typing import Any


def export_imported(package: str, *others: str) -> None:
    """Sets the package's `__all__` to every name that is neither private nor a module.

    `others` are the public modules and the names that are imported lazily. Type checkers take
    `import name as name` to be public too.
    """
    members = vars(sys.modules[package])
    names = (n for n, value in members.items() if n[0] != "_" and not isinstance(value, ModuleType))
    members["__all__"] = sorted({*names, *others})


def defined_names(members: dict[str, Any]) -> list[str]:
    """The public functions and classes in a module's `globals()` that it does not import."""
    homes = {name: getattr(value, "__module__", None) for name, value in members.items()}
    return [name for name, home in homes.items() if home == members["__name__"] and name[0] != "_"]
