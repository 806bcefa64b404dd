"""Finds the public names that a namespace defines, so that `__all__` need not repeat them."""

from typing import Any


def defined_names(members: dict[str, Any]) -> list[str]:
    """The public functions among a module's `globals()`, apart from those that it imports."""
    homes = {name: getattr(value, "__module__", None) for name, value in members.items()}
    return [name for name, home in homes.items() if home == members["__name__"] and name[0] != "_"]
