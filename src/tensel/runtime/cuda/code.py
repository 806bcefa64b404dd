"""Calling the functions of an artifact that was compiled for a GPU."""

from __future__ import annotations

import ctypes
import math
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np

from tensel.error import ArgumentError, TenselError, UnsupportedError
from tensel.runtime.artifact import (
    Artifact,
    Devices,
    ScalarSpec,
    SequenceSpec,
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
from tensel.runtime.cuda.recurring import Recurring
from tensel.runtime.cuda.tensor import CudaTensor
from tensel.runtime.native import leaves
from tensel.runtime.native.abi import Context, DeviceError
from tensel.runtime.native.call import failure_of
from tensel.runtime.native.loader import SupportCode, support_code, why_cannot_run
from tensel.runtime.platform import cuda
from tensel.runtime.values import marshal

_Leaf = np.ndarray | CudaTensor | int
_NO_ARGUMENTS = Recurring()


class CudaCode:
    """Like `NativeCode`, for a GPU. Nothing touches the driver before the first call."""

    def __init__(self, artifact: Artifact) -> None:
        self.artifact = artifact
        self._loaded: _Loaded | None = None
        # For each function: the GPU and the recurring arguments of its latest call.
        self._latest: dict[str, tuple[Gpu, Recurring]] = {}

    def call(self, name: str, args: Sequence[Any], key: int = 0) -> Any:
        """Runs a function and waits for it.

        A result whose signature names no device stays on the GPU if an argument is there.
        """
        gpu, signature = current_gpu(), self.artifact.functions[name]
        # This runs other libraries' code, which may take their locks, so it precedes the turn.
        given, recurring = self._conformed(gpu, name, args)
        for position in signature.written:
            _check_writable(args[position], given[position], signature.inputs[position].name)
        with gpu.turn():
            gpu.begin_call()
            if self._loaded is None or self._loaded.gpu is not gpu:
                self._loaded = _Loaded(gpu, self.artifact)
            loaded = self._loaded
            if loaded.is_running:  # A signal's handler or a finalizer has interrupted a call.
                raise UnsupportedError("a GPU model cannot be called in the middle of its own call")
            try:
                loaded.is_running = True
                return _Call(loaded, name, recurring).run(given, key)
            finally:
                loaded.is_running = False

    def _conformed(self, gpu: Gpu, name: str, args: Sequence[Any]) -> tuple[list[Any], Recurring]:
        """The arguments before the recurring ones, and those."""
        signature = self.artifact.functions[name]
        pairs = zip(args, signature.inputs, strict=True)
        its_gpu, recurring = self._latest.get(name, (None, _NO_ARGUMENTS))
        if its_gpu is gpu and len(args) == len(signature.inputs) and recurring.ends(args):
            first = islice(pairs, len(args) - len(recurring))
            return [tensors.conform(*pair) for pair in first], recurring
        given = [tensors.conform(*pair) for pair in pairs]
        if signature.written:  # Such an argument must be compared with all others.
            return given, _NO_ARGUMENTS
        self._latest[name] = gpu, (recurring := Recurring(args, given))
        return given[: len(given) - len(recurring)], recurring


def _check_writable(argument: Any, tensor: np.ndarray | CudaTensor, name: str) -> None:
    if isinstance(tensor, CudaTensor):
        if not tensor.is_writable:
            raise ArgumentError(f"the function writes to {name!r}: pass a dense, writable tensor")
    elif not hasattr(argument, "__dlpack__") or not tensor.flags.writeable:
        raise ArgumentError(f"the function writes to {name!r}: pass a writable array")


class _Loaded:
    """An artifact on one GPU."""

    def __init__(self, gpu: Gpu, artifact: Artifact) -> None:
        if cause := why_cannot_run(artifact.triple, artifact.features):
            raise UnsupportedError(cause)
        if artifact.gpu not in (usable := cuda.usable_architectures()):
            raise UnsupportedError(
                f"code for cuda:{artifact.gpu} cannot run here: compile for cuda:{usable[-1]}"
            )
        self.gpu, self.artifact, self.is_running = gpu, artifact, False
        self.results = {
            name: list(_result_leaves(each.result, each.devices))
            for name, each in artifact.functions.items()
        }
        self.recording, self.words = Recording(), (ctypes.c_int64 * artifact.words)()
        # Making a C callback takes microseconds, so one serves all calls, through this list.
        self.on_flush = on_flush = list[Callable[[], None]]()
        self.recording.flush = Flush(lambda: on_flush[0]())
        self.host, self.player = HostCode(artifact), Player(gpu, artifact)
        parts = gpu, self.player, self.recording, support_code()
        weakref.finalize(self, gpu.soon, _unload, *parts).atexit = False


def _unload(gpu: Gpu, player: Player, recording: Recording, support: SupportCode) -> None:
    """The garbage collector may call this while a lock is held, so it takes none."""
    support.dispose(ctypes.addressof(recording))
    player.close()
    gpu.trim()


def _result_leaves(spec: Spec | None, devices: Devices) -> Iterator[tuple[leaves.FlatSpec, Any]]:
    """Each leaf of a result, and its device if it has one. Sequences are lists on the host."""
    if isinstance(spec, TupleSpec):
        each = [devices] * len(spec.fields) if isinstance(devices, str) else devices
        for pair in zip(spec.fields, each, strict=True):
            yield from _result_leaves(*pair)
    elif spec is not None:
        for leaf in leaves.flat_specs([spec]):
            yield leaf, "cpu" if isinstance(spec, SequenceSpec) else devices


class _Call:
    def __init__(self, loaded: _Loaded, name: str, recurring: Recurring) -> None:
        self._loaded, self._name, self._recurring = loaded, name, recurring
        self._signature: Signature = loaded.artifact.functions[name]
        self._gpu, self._memory = loaded.gpu, Placeholders(loaded.gpu, recurring.addresses)
        # The arrays that the stream may still be copying from.
        self._uploading: list[np.ndarray] = []
        # The error that carrying out a part of the log has raised.
        self._failure: BaseException | None = None
        # Whether the host function has waited for the GPU, as it does to read elements.
        self._has_waited = False

    def run(self, given: list[Any], key: int) -> Any:
        loaded, signature = self._loaded, self._signature
        try:
            context = loaded.recording.context
            context.weights, context.key = self._memory.borrow(loaded.player.weights), key
            passed = list(leaves.flatten(given))
            places = self._write_arguments(passed)
            self._run_host_function()
            for position in signature.written:  # Each argument of a loop function is one leaf.
                self._wait()
                self._write_back(given[position], self._memory.resolve(places[position]))
            is_resident = self._recurring or CudaTensor in map(type, passed)
            results = list(self._results("cuda" if is_resident else "cpu"))
            result = leaves.unflatten(signature.result, iter(results))
            self._memory.release_all()
            self._wait()  # This comes last, so that the steps above overlap the GPU's work.
            return result
        except BaseException:
            # The caller may free its tensors next, and the error record must be clear.
            with suppress(TenselError):
                loaded.player.take_error()
            raise
        finally:
            self._failure = None  # Its traceback refers to this object.
            self._memory.release_all()

    def _write_arguments(self, passed: list[_Leaf]) -> dict[int, int]:
        """Fills in the words, and returns the placeholder of each leaf that is a tensor."""
        words: list[Any] = []
        places = {}
        for position, leaf in enumerate(passed):
            if isinstance(leaf, int):
                words.append(leaf)
                continue
            if isinstance(leaf, np.ndarray):
                places[position] = self._upload(leaf)
            else:
                is_written = position in self._signature.written
                others = passed[:position] + passed[position + 1 :] if is_written else []
                places[position] = self._place(leaf, others)
            words += 0, places[position], *leaf.shape
        words += self._recurring.words
        self._loaded.words[: len(words)] = words
        return places

    def _upload(self, array: np.ndarray) -> int:
        placeholder = self._memory.own(chunk := self._gpu.acquire(array.nbytes))
        self._uploading.append(array)
        self._gpu.write_array(chunk.address, array)
        return placeholder

    def _place(self, tensor: CudaTensor, apart_from: list[_Leaf]) -> int:
        """Kernels need dense and aligned tensors. Those that they write must overlap no other."""
        if tensor._streams:
            self._gpu.wait_for_past_users(tensor._streams)
        if tensor._strides is not None:
            return self._upload(tensor.numpy())
        if tensor.is_usable_in_place and not any(map(tensor.may_share, apart_from)):
            return self._memory.borrow(tensor._address)
        placeholder = self._memory.own(chunk := self._gpu.acquire(tensor.nbytes))
        self._gpu.copy(chunk.address, tensor._address, tensor.nbytes)
        return placeholder

    def _write_back(self, target: np.ndarray | CudaTensor, address: int) -> None:
        if isinstance(target, np.ndarray):
            dtype = target.dtype.newbyteorder("=")
            target[...] = self._gpu.read_array(address, target.shape, dtype)
        elif address != target._address:
            self._gpu.copy(target._address, address, target.nbytes)

    def _run_host_function(self) -> None:
        loaded, recording = self._loaded, self._loaded.recording
        recording.length, recording.has_failed = 0, 0
        recording.placeholders = len(self._memory.addresses)
        try:
            loaded.on_flush.append(self._flush)
            status = loaded.host.entries[self._name](ctypes.addressof(recording), loaded.words)
        finally:
            loaded.on_flush.clear()
        if recording.has_failed:
            # Only a signal's handler can raise outside the `try` of `_flush`.
            raise self._failure or KeyboardInterrupt
        if recording.length:
            loaded.player.play(recording.logged(), self._memory)
        if status:
            self._wait()  # As on a CPU, a kernel's error comes before that of a later check.
            raise self._error_of(recording.context, depends_on_data=self._has_waited)

    def _wait(self) -> None:
        """Waits for the GPU, and raises the error of a kernel that has failed."""
        if (record := self._loaded.player.take_error()) is not None:
            raise self._error_of(record, depends_on_data=True)

    def _error_of(self, record: Context | DeviceError, depends_on_data: bool) -> Exception:
        if isinstance(error := failure_of(self._loaded.artifact, record), ArgumentError):
            error._depends_on_data = depends_on_data
        return error

    def _flush(self) -> None:
        """The host function calls this when it waits for the device, or the log is full."""
        try:
            self._has_waited = True
            self._loaded.player.play(self._loaded.recording.logged(), self._memory)
            self._wait()
            self._loaded.recording.has_failed = 0
        except BaseException as error:
            self._failure = error
            with suppress(TenselError):  # The host function frees what a copy may be reading.
                self._gpu.synchronize()

    def _results(self, default_device: str) -> Iterator[Any]:
        """The leaves of the result, from the words."""
        words, position = self._loaded.words, 0
        for spec, device in self._loaded.results[self._name]:
            if not isinstance(spec, TensorSpec):
                count = 1 if isinstance(spec, ScalarSpec) else len(spec.values or ())
                yield from words[position : position + count]
            else:
                count, dtype = 2 + len(spec.shape or ()), marshal.numpy_dtype(spec.dtype)
                placeholder, *dims = words[position + 1 : position + count]
                if (device or default_device) == "cuda":
                    yield self._resident(placeholder, tuple(dims), dtype)
                else:
                    address = self._memory.resolve(placeholder)
                    yield self._gpu.read_array(address, tuple(dims), dtype)
            position += count

    def _resident(self, placeholder: int, shape: tuple[int, ...], dtype: np.dtype) -> CudaTensor:
        """A result with memory of its own. One that is an input, a weight or a repeat is copied."""
        number, offset = divmod(placeholder, PLACEHOLDER_BYTES)
        if not offset and number in self._memory.chunks:
            return tensors.owning(self._gpu, self._memory.chunks.pop(number), shape, dtype)
        size = math.prod(shape) * dtype.itemsize
        tensor = tensors.owning(self._gpu, self._gpu.acquire(size), shape, dtype)
        self._gpu.copy(tensor._address, self._memory.resolve(placeholder), size)
        return tensor
