"""A loaded artifact, which sends each call to native code or to the evaluator."""

from __future__ import annotations

import io
from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any, Protocol

import numpy as np

from tensel.error import ArgumentError
from tensel.runtime.artifact import Artifact, Signature
from tensel.runtime.cuda.code import CudaCode
from tensel.runtime.cuda.tensor import CudaTensor, conform, placed, tensors_in, to_gpu
from tensel.runtime.evaluator.machine import Closure, Evaluator, link
from tensel.runtime.export_blockers import check_native
from tensel.runtime.formats import archive, artifact_archive
from tensel.runtime.native.call import NativeCode
from tensel.runtime.rng_keys import Keys
from tensel.runtime.size_hints import add_hint
from tensel.runtime.specializer import Specializer
from tensel.runtime.values.marshal import ShapeTuple


def structure_of(value: Any) -> Hashable:
    """The key by which generic functions are specialised: the dtypes and ranks within a value."""
    if isinstance(value, np.ndarray | CudaTensor):
        return f"{value.dtype.name} {value.ndim}"
    if isinstance(value, ShapeTuple):
        return len(value)
    return tuple(map(structure_of, value)) if isinstance(value, tuple | list) else None


class Origin(Protocol):
    """The IR behind an artifact that is not all native code. The driver provides it."""

    def variant(self, name: str, structure: Hashable) -> Artifact:
        """Compiles a generic function for arguments whose `structure_of` is given."""

    def pickled(self, threads: int) -> tuple[Any, ...]:
        """The result of `__reduce__` that rebuilds the executable in another process."""


class Functions(Protocol):
    """The compiled functions behind a `Model`: an `Executable`, or a wrapper such as `Stateful`."""

    threads: int

    @property
    def public(self) -> Sequence[str]: ...

    def signature(self, name: str) -> Signature: ...

    def call(self, name: str, args: Sequence[Any], keys: Keys) -> Any: ...

    def native_artifact(self, action: str) -> Artifact:
        """The artifact, for saving or export. If it needs Python, the error names `action`."""


Code = NativeCode | CudaCode


def _loaded(artifact: Artifact, threads: int) -> Code:
    return CudaCode(artifact) if artifact.gpu else NativeCode(artifact, threads)


class Executable:
    """The code of a model. Any number of threads may call it at once."""

    def __init__(self, artifact: Artifact, threads: int, origin: Origin | None = None) -> None:
        self.artifact, self.threads, self._origin = artifact, threads, origin
        self._code = _loaded(artifact, threads)
        self._routines = link(artifact.programs)
        self._variants: Specializer[Code] = Specializer()
        self.public = artifact.public
        self.call_native = self._code.call

    def signature(self, name: str) -> Signature:
        return self.artifact.functions[name]

    def native_artifact(self, action: str) -> Artifact:
        check_native(self.artifact, action)
        return self.artifact

    def __reduce__(self) -> tuple[Any, ...]:
        if self._origin is not None:
            return self._origin.pickled(self.threads)
        file = io.BytesIO()
        archive.write(file, artifact_archive.as_archive(self.artifact, {}))
        return unpickle, (file.getvalue(), self.threads)

    def call(self, name: str, args: Sequence[Any], keys: Keys) -> Any:
        """Runs a function on one argument for each of its inputs."""
        if name not in self.artifact.programs:
            key = keys.take()
            try:
                return self._code.call(name, args, key)
            except BaseException as error:
                keys.give_back(key)
                add_hint(error, self.artifact.functions[name], args)
                raise
        signature = self.artifact.functions[name]
        args = [conform(*pair) for pair in zip(args, signature.inputs, strict=True)]
        evaluator = Evaluator(self._routines, partial(self._call_native, keys))
        result = evaluator.call(Closure(evaluator, name, ()), args)
        inputs = list(tensors_in(tuple(args)))
        if self.artifact.gpu:
            default = "cuda" if CudaTensor in map(type, inputs) else "cpu"
            result = placed(signature.devices, result, default)
        elif signature.devices:
            result = placed(signature.devices, result)
        # The result of an in-place call is the input itself.
        return _without_aliases(result, [] if signature.written else inputs)

    def _call_native(self, keys: Keys, name: str, args: Sequence[Any]) -> Any:
        """Makes a call on behalf of the evaluator, specialising a generic function first."""
        signature = self.artifact.functions[name]
        if len(args) != len(signature.inputs):
            raise ArgumentError(
                f"{name!r} takes {len(signature.inputs)} arguments, not {len(args)}"
            )
        code = self._code if signature.symbol else self._variant(name, structure_of(args))
        result = code.call(name, args, keys.take())
        return () if result is None else result

    def _variant(self, name: str, structure: Hashable) -> Code:
        def compile() -> Code:
            assert self._origin is not None
            return _loaded(self._origin.variant(name, structure), self.threads)

        return self._variants.variant((name, structure), compile)


def unpickle(data: bytes, threads: int) -> Executable:
    """Pickles name this function, so it keeps its name and parameters."""
    return Executable(
        artifact_archive.artifact_in(archive.read(memoryview(data), "the pickle")), threads
    )


def _without_aliases(value: Any, seen: list[Any]) -> Any:
    """Copies each tensor in `value` that is read-only or may overlap one in `seen`, which grows."""
    if type(value) is tuple:
        return tuple(_without_aliases(field, seen) for field in value)
    if isinstance(value, CudaTensor):
        is_shared = not value.is_writable or any(map(value.may_share, seen))
        seen.append(to_gpu(value) if is_shared else value)
    elif isinstance(value, np.ndarray):
        arrays = (each for each in seen if isinstance(each, np.ndarray))
        is_shared = not value.flags.writeable or any(np.may_share_memory(value, a) for a in arrays)
        seen.append(np.array(value) if is_shared else np.asarray(value))
    else:
        return value
    return seen[-1]
