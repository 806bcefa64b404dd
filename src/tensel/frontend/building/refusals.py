"""Collects everything unsupported in a model, so that one error can list it all."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from tensel.error import ArgumentError, ModelError, UnsupportedError


class ValueUnavailable(Exception):
    """A value is missing because it depends on something unsupported, which is already recorded.

    The importer skips the nodes that read such a value, and goes on to find further refusals.
    """


class Refusals:
    """The unsupported features that an import has met, each with the places that use it."""

    def __init__(self) -> None:
        self._places: dict[str, dict[str, None]] = {}

    def add(self, feature: str, place: str) -> None:
        self._places.setdefault(feature, {})[place] = None

    @property
    def features(self) -> list[str]:
        return list(self._places)

    def check(self) -> None:
        """Raises an `UnsupportedError` that lists the features, if there are any."""
        lines = [
            f"  {feature}, in {first}" + (f" and {len(others)} more" if others else "")
            for feature, (first, *others) in self._places.items()
        ]
        if lines:
            heading = "the model uses what Tensel does not support:"
            raise UnsupportedError("\n".join([heading, *lines]))

    @contextmanager
    def at(self, place: str) -> Iterator[None]:
        """Records and suppresses an `UnsupportedError`.

        Adds `place` to an error about bad input.
        """
        try:
            yield
        except UnsupportedError as error:
            self.add(str(error), place)
        except (ModelError, ArgumentError) as error:
            raise ModelError(f"{place}: {error}") from None
