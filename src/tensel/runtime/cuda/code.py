"""Calling the functions of an artifact that was compiled for a GPU."""

from __future__ import annotations

import ctypes
import math
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tensel.error import ArgumentError, UnsupportedError
from tensel.runtime.artifact import (
    Artifact,
    ScalarSpec,
    SequenceSpec,
    ShapeSpec,
    Signature,
    Spec,
    TensorSpec,
    TupleSpec,
)
from tensel.runtime.cuda import tensor as tensors
from tensel.runtime.cuda.device import Gpu, current_gpu
from tensel.runtime.cuda.placeholders import Placeholders
from tensel.runtime.cuda.player import Player
from tensel.runtime.cuda.recorder import PLACEHOLDER_BYTES, Flush, HostCode, Recording
from tensel.runtime.cuda.tensor import CudaTensor
from tensel.runtime.native import leaves
from tensel.runtime.native.abi import DEVICE_ALIGNMENT
from tensel.runtime.native.call import failure_of
from tensel.runtime.native.loader import support_code, why_cannot_run
from tensel.runtime.platform import cuda
from tensel.runtime.values import marshal


class CudaCode:
    """Like `NativeCode`, for a GPU. Nothing touches the driver before the first call."""

    def __init__(self, artifact: Artifact) -> None:
        self.artifact = artifact
        self._loaded: _Loaded | None = None

    def call(self, name: str, args: Sequence[Any], key: int = 0) -> Any:
        """Runs a function and waits for it. The results stay on the GPU if an argument is there."""
        gpu = current_gpu()
        with gpu.turn():
            gpu.begin_call()
            if self._loaded is None or self._loaded.gpu is not gpu:
                self._loaded = _Loaded(gpu, self.artifact)
            return _Call(self._loaded, self.artifact.functions[name]).run(name, args, key)


class _Loaded:
    """An artifact on one GPU."""

    def __init__(self, gpu: Gpu, artifact: Artifact) -> None:
        if cause := why_cannot_run(artifact.triple, artifact.features):
            raise UnsupportedError(cause)
        if artifact.gpu not in (usable := cuda.usable_architectures()):
            raise UnsupportedError(
                f"code for cuda:{artifact.gpu} cannot run here: compile for cuda:{usable[-1]}"
            )
        self.gpu, self.artifact = gpu, artifact
        self.host, self.player = HostCode(artifact), Player(gpu, artifact)
        self.recording, self.words = Recording(), (ctypes.c_int64 * artifact.words)()
        weakref.finalize(self, gpu.later, _unload, self.player, self.recording).atexit = False


def _unload(player: Player, recording: Recording) -> None:
    support_code().dispose(ctypes.addressof(recording))
    player.close()


class _Call:
    def __init__(self, loaded: _Loaded, signature: Signature) -> None:
        self._loaded, self._signature = loaded, signature
        self._gpu, self._memory = loaded.gpu, Placeholders(loaded.gpu)
        # The error that carrying out a part of the log has raised.
        self._failure: BaseException | None = None

    def run(self, name: str, args: Sequence[Any], key: int) -> Any:
        loaded, signature = self._loaded, self._signature
        given = [self._conformed(*pair) for pair in zip(args, signature.inputs, strict=True)]
        try:
            context = loaded.recording.context
            context.weights, context.key = self._memory.borrow(loaded.player.weights.address), key
            passed = list(leaves.flatten(given))
            places = self._write_arguments(passed, args)
            self._run_host_function(name)
            for position in signature.written:
                self._write_back(given[position], self._memory.resolve(places[position]))
            is_resident = any(isinstance(each, CudaTensor) for each in given)
            results = list(self._results(is_resident))
            self._gpu.synchronize()
            return leaves.unflatten(signature.result, iter(results))
        except BaseException:
            # The caller may free its tensors next, and the error record must be clear.
            loaded.player.take_error()
            raise
        finally:
            self._memory.release_all()

    def _conformed(self, value: Any, spec: Spec) -> Any:
        if not isinstance(spec, TensorSpec) or not tensors.is_on_gpu(value):
            return marshal.conform(value, spec)
        try:
            tensor = tensors.borrowed(self._gpu, value)
        except (ArgumentError, BufferError) as error:
            raise ArgumentError(f"input {spec.name!r} is not a usable tensor: {error}") from None
        # An array that repeats one element has the dtype and the shape that are to be checked.
        marshal.conform(np.broadcast_to(np.zeros((), tensor.dtype), tensor.shape), spec)
        return tensor

    def _write_arguments(self, passed: list[Any], args: Sequence[Any]) -> dict[int, int]:
        """Fills in the words, and returns the placeholder of each leaf that is a tensor."""
        for position in self._signature.written:
            target, array = self._signature.inputs[position].name, args[position]
            is_writable = hasattr(array, "__dlpack__") and (
                passed[position]._strides is None
                if isinstance(passed[position], CudaTensor)
                else marshal.conform(array, self._signature.inputs[position]).flags.writeable
            )
            if not is_writable:
                raise ArgumentError(f"the function writes to {target!r}: pass a writable array")
        words: list[Any] = []
        places = {}
        for position, leaf in enumerate(passed):
            if isinstance(leaf, int):
                words.append(leaf)
            else:
                places[position] = self._place(leaf, position in self._signature.written)
                words += 0, places[position], *leaf.shape
        self._loaded.words[: len(words)] = words
        return places

    def _place(self, leaf: np.ndarray | CudaTensor, is_written: bool) -> int:
        """Kernels need dense and aligned tensors. Those that they write must overlap no other."""
        if isinstance(leaf, np.ndarray):
            return self._memory.own(self._gpu.upload(leaf))
        if leaf._strides is not None:
            dense = leaf.numpy()
            placeholder = self._memory.own(self._gpu.upload(dense))
            self._gpu.synchronize()
            return placeholder
        if leaf._address % DEVICE_ALIGNMENT == 0 and not is_written:
            return self._memory.borrow(leaf._address)
        placeholder = self._memory.own(chunk := self._gpu.acquire(leaf.nbytes))
        self._gpu.copy(chunk.address, leaf._address, leaf.nbytes)
        return placeholder

    def _write_back(self, target: np.ndarray | CudaTensor, address: int) -> None:
        if isinstance(target, CudaTensor):
            self._gpu.copy(target._address, address, target.nbytes)
        else:
            target[...] = tensors.download(
                self._gpu, address, target.shape, target.dtype.newbyteorder("=")
            )

    def _run_host_function(self, name: str) -> None:
        loaded, recording = self._loaded, self._loaded.recording
        flush = Flush(self._flush)
        recording.flush, recording.length, recording.has_failed = flush, 0, 0
        recording.placeholders = len(self._memory.addresses)
        try:
            status = loaded.host.entries[name](ctypes.addressof(recording), loaded.words)
        finally:
            recording.flush = Flush()
        if recording.has_failed:
            # Only a signal's handler can raise outside the `try` of `_flush`.
            raise self._failure or KeyboardInterrupt
        if status:
            raise failure_of(loaded.artifact, recording.context)
        self._play()

    def _play(self) -> None:
        self._loaded.player.play(self._loaded.recording.logged(), self._memory)
        if (record := self._loaded.player.take_error()) is not None:
            raise failure_of(self._loaded.artifact, record)

    def _flush(self) -> None:
        """The host function calls this when it waits for the device, or the log is full."""
        try:
            self._play()
            self._loaded.recording.has_failed = 0
        except BaseException as error:
            self._failure = error

    def _results(self, is_resident: bool) -> Iterator[Any]:
        """The leaves of the result, from the words."""
        words, result = iter(self._loaded.words), self._signature.result
        in_sequences = {spec.name for spec in leaves.flat_specs(_sequences_in(result))}
        for spec in leaves.flat_specs([result] if result else []):
            if isinstance(spec, ScalarSpec):
                yield next(words)
            elif isinstance(spec, ShapeSpec):
                yield from (next(words) for _ in spec.values or ())
            else:
                _, placeholder = next(words), next(words)
                shape = tuple(next(words) for _ in spec.shape or ())
                dtype = marshal.numpy_dtype(spec.dtype)
                if is_resident and spec.name not in in_sequences:
                    yield self._resident(placeholder, shape, dtype)
                else:
                    address = self._memory.resolve(placeholder)
                    yield tensors.download(self._gpu, address, shape, dtype)

    def _resident(self, placeholder: int, shape: tuple[int, ...], dtype: np.dtype) -> CudaTensor:
        """A result with memory of its own. One that is an input, a weight or a repeat is copied."""
        number, offset = divmod(placeholder, PLACEHOLDER_BYTES)
        if not offset and number in self._memory.chunks:
            return tensors.owning(self._gpu, self._memory.chunks.pop(number), shape, dtype)
        size = math.prod(shape) * dtype.itemsize
        tensor = tensors.owning(self._gpu, self._gpu.acquire(size), shape, dtype)
        self._gpu.copy(tensor._address, self._memory.resolve(placeholder), size)
        return tensor


def _sequences_in(spec: Spec | None) -> Iterator[Spec]:
    """Sequences become lists of arrays on the host."""
    if isinstance(spec, TupleSpec):
        for field in spec.fields:
            yield from _sequences_in(field)
    elif isinstance(spec, SequenceSpec):
        yield spec
