"""Ending a streamed text before the first of some strings."""

from __future__ import annotations

from collections.abc import Sequence


class StopStrings:
    """Passes text on, but holds back an ending that may yet grow into a stop string."""

    def __init__(self, stops: Sequence[str]) -> None:
        self._stops = stops
        self._longest = max(map(len, stops), default=0)
        self.held = ""
        self.found = False

    def add(self, piece: str) -> str:
        """The text that is now certain to come before any stop string."""
        text = self.held + piece
        if starts := [text.index(stop) for stop in self._stops if stop in text]:
            self.held, self.found = "", True
            return text[: min(starts)]
        end = max(len(text) - self._longest, 0)
        while end < len(text) and not any(stop.startswith(text[end:]) for stop in self._stops):
            end += 1
        self.held = text[end:]
        return text[:end]
