"""Packages whose public names are simply those that their `__init__` imports."""

import sys
from types import ModuleType


def export_imported(package: str, *others: str) -> None:
    """Sets the package's `__all__`, so that a long list of names is not written a second time.

    It holds every name that is neither private nor a module, and `others`: the public modules and
    the names that are imported lazily. Type checkers take `import name as name` to be public too.
    """
    members = vars(sys.modules[package])
    names = (n for n, value in members.items() if n[0] != "_" and not isinstance(value, ModuleType))
    members["__all__"] = sorted({*names, *others})
