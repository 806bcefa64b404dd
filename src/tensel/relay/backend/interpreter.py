"""The values of data types and references, which `tensel.runtime` defines."""

from tensel.runtime import ConstructorValue, RefValue

__all__ = ["ConstructorValue", "RefValue"]
