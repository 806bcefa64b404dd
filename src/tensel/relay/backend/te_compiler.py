"""TVM's handle on its cache of kernels, which programs clear between compilations."""

from __future__ import annotations


class TECompiler:
    def clear(self) -> None:
        """Does nothing: Tensel's kernels are cached by their content, so none can be stale."""


def get() -> TECompiler:
    return TECompiler()
