"""Names that are imported or computed at first use, and the errors for those that are missing."""

import importlib
import sys
from collections.abc import Callable, Mapping
from typing import Any, Generic, NoReturn, TypeVar

from tensel.importing.tvm_paths import TVM_PATHS
from tensel.importing.upward_names import UPWARD_NAMES

T = TypeVar("T")


def _resolve(location: str) -> Any:
    module, _, attribute = location.partition(":")
    found = importlib.import_module(module)
    return getattr(found, attribute) if attribute else found


def upward(method: str) -> Any:
    """The function of a higher layer that implements a method, as `UPWARD_NAMES` lists it."""
    return _resolve(UPWARD_NAMES[method])


def explain(owner: str, name: str) -> str | None:
    """Says that a module or class lacks one of TVM's names, or is None for any other name."""
    if name.startswith("_"):  # Python and its tools ask for such names all the time.
        return None
    from tensel.importing.missing_names import explanation

    return explanation(owner, name)


def explain_missing(*modules: str) -> None:
    """Has modules with no lazy names of their own answer for TVM's, unseen by type checkers."""
    for module in modules:
        vars(sys.modules[module])["__getattr__"] = lazy_exports(module)


def explain_missing_members(kind: type, path: str) -> None:
    """The same for the instances of a class, which users know by `path`.

    It makes all their attributes slower to read, so it is not for the nodes of the IR.
    """

    def refuse(instance: object, name: str) -> NoReturn:
        ordinary = f"{type(instance).__name__!r} object has no attribute {name!r}"
        raise AttributeError(explain(path, name) or ordinary)

    kind.__getattr__ = refuse  # type: ignore[attr-defined]


def lazy_exports(package: str, exports: Mapping[str, str] | None = None) -> Callable[[str], Any]:
    """A module's `__getattr__`, which imports its upward names and `exports` at first use.

    Each of `exports` is "module" or "module:attribute", and must not be in a higher layer. The
    error for a name that TVM has and Tensel lacks says so.
    """
    # Only from a package does `from module import name` go on to the import hook that says it too.
    vars(sys.modules[package]).setdefault("__path__", [])

    def find(name: str) -> Any:
        path = f"{package}.{name}"
        location = (exports or {}).get(name) or UPWARD_NAMES.get(path) or TVM_PATHS.get(path)
        if location is None and (whole_module := UPWARD_NAMES.get(f"{package}.*")):
            is_public = name == "__all__" or (
                name[0] != "_" and name in _resolve(whole_module).__all__
            )
            location = f"{whole_module}:{name}" if is_public else None
        if location is None:
            ordinary = f"module {package!r} has no attribute {name!r}"
            raise AttributeError(explain(package, name) or ordinary)
        setattr(sys.modules[package], name, value := _resolve(location))
        return value

    return find


class lazy_attribute(Generic[T]):
    """`cached_property` without the lock that it has in Python 3.11.

    All instances share that lock, and a fork can leave it held for ever.
    """

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute

    def __get__(self, instance: object, _owner: type) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        value: T = vars(instance).setdefault(self._compute.__name__, self._compute(instance))
        return value
