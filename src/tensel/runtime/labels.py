"""Strings and maps at the edge of a model whose code knows only numbers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from tensel.error import ArgumentError, ModelError, UnsupportedError
from tensel.runtime.artifact import Artifact, ObjectSpec, Signature, Spec, TensorSpec, TupleSpec
from tensel.runtime.executable import Functions
from tensel.runtime.rng_keys import Keys


class Labels(NamedTuple):
    """What the numbers of a model stand for. JSON can hold it."""

    # In the code, a string is its position here.
    vocabulary: Sequence[str]
    # The names of the tensors that hold such positions.
    strings: Sequence[str]
    # For each matrix whose rows are to be dicts, the key of each column.
    maps: dict[str, list[str] | list[int]]


class Labelled:
    """Wraps "main", so that it takes and gives arrays of strings, and gives lists of dicts."""

    def __init__(self, functions: Functions, labels: Labels) -> None:
        self.inner, self.labels = functions, labels
        self.threads, self.public = functions.threads, functions.public
        self._numbers = {word: number for number, word in enumerate(labels.vocabulary)}
        self._words = np.array(labels.vocabulary, object)
        self._strings, inner = set(labels.strings), functions.signature("main")
        self._inputs = {at: x.name for at, x in enumerate(inner.inputs) if x.name in self._strings}
        self._is_tuple = isinstance(inner.result, TupleSpec)
        names = [each.name for each in inner.outputs]
        self._words_at = [at for at, name in enumerate(names) if name in self._strings]
        self._maps_at = [
            (at, labels.maps[name], dict.fromkeys(sorted(labels.maps[name]), 0.0))
            for at, name in enumerate(names)
            if name in labels.maps
        ]

    def __reduce__(self) -> tuple[Any, ...]:
        return Labelled, (self.inner, Labels(*self.labels))

    def native_artifact(self, action: str) -> Artifact:
        if action == "export":
            raise UnsupportedError(
                "cannot export a model with strings or ZipMap, which Python translates: "
                "convert it to ONNX with integer labels and without ZipMap"
            )
        return self.inner.native_artifact(action)

    def signature(self, name: str) -> Signature:
        def shown(spec: Spec) -> Spec:
            if isinstance(spec, TupleSpec):
                return spec._replace(fields=tuple(map(shown, spec.fields)))
            if isinstance(spec, TensorSpec) and spec.name in self._strings:
                return spec._replace(dtype="str")
            return ObjectSpec(spec.name) if spec.name in self.labels.maps else spec

        inner = self.inner.signature(name)
        inputs = tuple(map(shown, inner.inputs))
        return replace(inner, inputs=inputs, result=inner.result and shown(inner.result))

    def call(self, name: str, args: Sequence[Any], keys: Keys) -> Any:
        words = self._words
        if self._inputs:
            args, unknown = list(args), dict[str, int]()
            for position, input_name in self._inputs.items():
                args[position] = self._encode(args[position], input_name, unknown)
            if unknown:
                words = np.concatenate([words, np.array(list(unknown), object)])
        result = self.inner.call(name, args, keys)
        values = list(result) if self._is_tuple else [result]
        for at in self._words_at:
            values[at] = words[values[at], ...]
        for at, columns, blank in self._maps_at:
            values[at] = _as_dicts(columns, blank, values[at])
        return tuple(values) if self._is_tuple else values[0]

    def _encode(self, value: Any, name: str, unknown: dict[str, int]) -> np.ndarray:
        """Strings that the model does not know get numbers of their own, in `unknown`."""
        array, known = np.asarray(value, object), self._numbers

        def number_of(word: Any) -> int:
            if not isinstance(word, str):
                raise ArgumentError(f"input {name!r} must hold strings, not {word!r}")
            if word in known:
                return known[word]
            return unknown.setdefault(word, len(known) + len(unknown))

        return np.fromiter(map(number_of, array.flat), np.int64, array.size).reshape(array.shape)


def _as_dicts(
    keys: Sequence[Any], blank: dict[Any, float], scores: np.ndarray
) -> list[dict[Any, float]]:
    """Each row is a copy of `blank`, whose keys are sorted, as in ONNX Runtime's results."""
    if scores.shape in ((1, len(keys)), (len(keys),)):
        row = blank.copy()
        # The lengths are known to agree, and passing `strict` would double the time of `zip`.
        row.update(zip(keys, scores.ravel().tolist()))  # noqa: B905
        return [row]
    if scores.ndim != 2 or scores.shape[-1] != len(keys):
        raise ModelError(f"ZipMap has {len(keys)} labels, for scores of shape {scores.shape}")
    # Filling the dicts a column at a time is several times as fast as building each from its row.
    rows = list(map(dict.copy, repeat(blank, len(scores))))
    for key, column in zip(keys, scores.T.tolist(), strict=False):
        for row, score in zip(rows, column, strict=False):
            row[key] = score
    return rows
