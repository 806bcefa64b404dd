"""Values from a model's JSON file or GGUF metadata, checked as they are read."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tensel.error import ModelError
from tensel.runtime.formats.files import reading


class Settings(dict[str, Any]):
    """A dictionary whose errors name its file. Its methods take a null value as an absent one."""

    def __init__(self, values: Mapping[str, Any], origin: Path) -> None:
        super().__init__(values)
        self.origin = origin

    @classmethod
    def read(cls, path: Path) -> Settings:
        with reading(path) as file:
            return cls.parse(file.read(), path)

    @classmethod
    def parse(cls, text: bytes, origin: Path) -> Settings:
        try:
            values = json.loads(text)
        except ValueError as error:
            raise ModelError(f"{origin} has invalid JSON: {error}") from None
        if not isinstance(values, dict):
            raise ModelError(f"{origin} must hold a JSON object")
        return cls(values, origin)

    def size(self, key: str, default: int | None = None, least: int = 1) -> int:
        value = self._value(key, default)
        if not (_is_number(value) and value == int(value) and value >= least):
            raise self.invalid(key, f"an integer of at least {least}")
        return int(value)

    def number(self, key: str, default: float | None = None) -> float:
        value = self._value(key, default)
        if not (_is_number(value) and value > 0):
            raise self.invalid(key, "a positive number")
        return float(value)

    def numbers(self, key: str, count: int) -> np.ndarray:
        values = self._value(key, None)
        is_list = isinstance(values, list) and len(values) == count
        if not (is_list and all(_is_number(value) and value > 0 for value in values)):
            raise self.invalid(key, f"a list of {count} positive numbers")
        return np.array(values, np.float32)

    def text(self, key: str, default: str | None = None) -> str:
        value = self._value(key, default)
        if not isinstance(value, str):
            raise self.invalid(key, "a string")
        return value

    def section(self, key: str) -> Settings:
        """A nested object, which is empty if it is absent."""
        value = self._value(key, {})
        if not isinstance(value, dict):
            raise self.invalid(key, "an object")
        return Settings(value, self.origin)

    def invalid(self, key: str, expected: str) -> ModelError:
        return ModelError(f"{self.origin}: {key} must be {expected}, not {self.get(key)!r:.80}")

    def _value(self, key: str, default: Any) -> Any:
        value = default if self.get(key) is None else self[key]
        if value is None:
            raise ModelError(f"{self.origin} does not give {key}")
        return value


def _is_number(value: Any) -> bool:
    return type(value) is int or (type(value) is float and math.isfinite(value))
