"""A saved model that was specialised as it was called. See `driver.onnx_variants`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tensel.error import ArgumentError, WrongVariant
from tensel.runtime.artifact import Artifact, ObjectSpec, Signature, Spec, TensorSpec, TupleSpec
from tensel.runtime.executable import Executable
from tensel.runtime.rng_keys import Keys


class SavedVariants:
    """Gives the functions of an artifact as one, "main", which runs the variant that suits."""

    public = ("main",)

    def __init__(self, executable: Executable) -> None:
        self._executable, self.threads = executable, executable.threads
        # The variant that suited the last call is first.
        self._names = tuple(executable.public)

    def __reduce__(self) -> tuple[Any, ...]:
        return SavedVariants, (self._executable,)

    def signature(self, name: str) -> Signature:
        each = list(map(self._executable.signature, self._names))
        inputs = tuple(map(_common, *(one.inputs for one in each)))
        return replace(each[0], inputs=inputs, result=_common(*(one.result for one in each)))

    def native_artifact(self, action: str) -> Artifact:
        return self._executable.native_artifact(action)

    def call(self, name: str, args: Sequence[Any], keys: Keys) -> Any:
        names, causes = self._names, dict[str, None]()
        for variant in names:
            try:
                result = self._executable.call(variant, args, keys)
            except ArgumentError as error:
                causes[str(error)] = None
                continue
            if variant is not names[0]:
                self._names = (variant, *(other for other in names if other is not variant))
            return result
        raise WrongVariant(
            f"no saved variant takes these arguments ({'; '.join(causes)}). If they are right, "
            "compile the model, call it with such arguments, and save it again"
        )


def _common(*specs: Any) -> Spec:
    """What the variants' descriptions of one input or result agree on."""
    first, kinds = specs[0], set(map(type, specs))
    if len(set(specs)) == 1:
        return first  # type: ignore[no-any-return]
    if kinds == {TupleSpec}:
        return TupleSpec(first.name, tuple(map(_common, *(each.fields for each in specs))))
    if kinds == {TensorSpec}:
        return TensorSpec(first.name, first.dtype, None)
    return ObjectSpec(first.name)
