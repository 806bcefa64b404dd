"""Dimensions that share a name and differ in size.

ONNX says that dimensions with one name are equal, and Tensel compiles on that promise. ONNX Runtime
does not check it, so there are files in use that break it.
"""

from __future__ import annotations

import io
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from tensel.driver.cached_compile import compile
from tensel.runtime.model import Model


class SharedNames:
    """Holds a session's model, and replaces it with one that assumes less when a run needs that."""

    def __init__(self, model: Model, source: str | bytes, settings: Mapping[str, Any]) -> None:
        self._first, self._source, self._settings = model, source, settings
        self.model, self._unnamed = model, frozenset[str]()

    def allow(self, feed: Mapping[str, Any]) -> bool:
        """Whether `feed` gives one name several sizes. If so, `model` takes that from now on."""
        if (names := self._unequal(feed)) - self._unnamed:
            model = self._compile_without(unnamed := self._unnamed | names)
            model._keys = self._first._keys  # The random draws go on.
            self.model, self._unnamed = model, unnamed
        return bool(names)

    def _unequal(self, feed: Mapping[str, Any]) -> set[str]:
        sizes, declared = defaultdict(set), self._first._description
        for name, _, dims in *declared["inputs"], *declared["defaults"]:
            with suppress(ValueError):  # A wrong rank, or a ragged list, has its own error.
                for dim, size in list(zip(dims or (), np.shape(feed.get(name, 0)), strict=True)):
                    sizes[dim].add(size)
        names = {dim for dim in sizes if isinstance(dim, str) and len(sizes[dim]) > 1}
        return names - set(self._settings.get("shapes", ()))

    def _compile_without(self, names: frozenset[str]) -> Model:
        import onnx

        if isinstance(self._source, bytes):
            proto = onnx.load(io.BytesIO(self._source))
        else:
            purpose = f"a run with unequal sizes for {min(names - self._unnamed)!r}"
            self._first._files.check_unchanged(purpose)
            proto = onnx.load(self._source, "protobuf")
            self._first._files.check_unchanged(purpose)
        for value in proto.graph.input:
            for dim in value.type.tensor_type.shape.dim:
                if dim.dim_param in names:
                    dim.ClearField("dim_param")
        return compile(proto, **self._settings)
