"""Collects the tables of converters from the modules of a package."""

import importlib
import pkgutil

from tensel.frontend.building.node import Converter


def converters_in(package: str) -> dict[str, Converter]:
    """The union of the `CONVERTERS` of all modules in a package and its subpackages."""
    table: dict[str, Converter] = {}
    for module in pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}."):
        table |= getattr(importlib.import_module(module.name), "CONVERTERS", {})
    return table
