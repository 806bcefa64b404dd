"""Calling the native functions of an artifact."""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensel import error
from tensel.error import ArgumentError, UnsupportedError
from tensel.importing.lazy import lazy_attribute
from tensel.runtime.artifact import Artifact
from tensel.runtime.native import leaves
from tensel.runtime.native.abi import Context, DeviceError
from tensel.runtime.native.loader import Library, why_cannot_run
from tensel.runtime.platform import memory
from tensel.runtime.values import marshal


class _Frame:
    """A context and the array of argument words. A frame serves one call at a time."""

    def __init__(self, artifact: Artifact, library: Library, threads: int) -> None:
        self.context = Context(weights=artifact.weights.ctypes.data, threads=threads)
        self.address = ctypes.addressof(self.context)
        self._words = (ctypes.c_int64 * artifact.words)()
        self.words = ctypes.addressof(self._words)
        self._dispose = library.support.dispose

    def __del__(self) -> None:
        self._dispose(self.address)


def _release_resources(frames: list[_Frame], library: Library, threads: int) -> None:
    """Frees the memory of a dropped model, and ends the workers; the next job restarts them."""
    if frames:
        frames.clear()
        if threads > 1:
            library.support.dismiss()
        library.support.trim()
        memory.trim()


class NativeCode:
    """The loaded machine code of an artifact. Any number of threads may call it at once.

    Code for another processor is not linked: it can be saved or exported, but a call fails.
    """

    def __init__(self, artifact: Artifact, threads: int) -> None:
        self.artifact, self.threads = artifact, threads
        self._idle: list[_Frame] = []
        if not why_cannot_run(artifact.triple, artifact.features):
            self._library = Library(artifact)
            weakref.finalize(
                self, _release_resources, self._idle, self._library, threads
            ).atexit = False

    @lazy_attribute
    def _library(self) -> Library:
        """Reached only if `__init__` did not set the attribute, because the code cannot run."""
        raise UnsupportedError(why_cannot_run(self.artifact.triple, self.artifact.features))

    def call(self, name: str, args: Sequence[Any], key: int = 0) -> Any:
        """Runs a function on one argument for each input. `key` is the RNG key of the call."""
        plan, direct_arity = self._library.plans[name]
        if len(args) == direct_arity and (result := self._enter(plan, args, key)) is not None:
            return result
        signature = self.artifact.functions[name]
        given = [marshal.conform(*pair) for pair in zip(args, signature.inputs, strict=True)]
        passed = list(leaves.flatten(given))
        # A loop function writes to some of its arguments, each of which is one leaf. Kernels assume
        # dense buffers that do not overlap, so any other is copied, and written back afterwards.
        for position in signature.written:
            array, target = given[position], signature.inputs[position].name
            if not hasattr(args[position], "__dlpack__") or not array.flags.writeable:
                raise ArgumentError(f"the function writes to {target!r}: pass a writable array")
            others = (each for index, each in enumerate(given) if index != position)
            if passed[position] is array and any(np.may_share_memory(array, x) for x in others):
                passed[position] = array.copy()
        found = self._enter(plan, passed, key)
        assert found is not None
        for position in signature.written:
            if passed[position] is not given[position]:
                given[position][...] = passed[position]
        return leaves.unflatten(signature.result, iter(found)) if type(found) is tuple else found

    def _enter(self, plan: int, args: Sequence[Any], key: int) -> Any:
        """Calls the bridge on leaves. Returns an array or a tuple of leaves.

        None means that an argument must be converted first, and that nothing has run.
        """
        try:
            frame = self._idle.pop()
        except IndexError:
            frame = _Frame(self.artifact, self._library, self.threads)
        try:
            result = self._library.call(plan, frame.address, frame.words, key, args)
            if result is False:
                raise failure_of(self.artifact, frame.context)
            return result
        finally:
            self._idle.append(frame)


def failure_of(artifact: Artifact, record: Context | DeviceError) -> Exception:
    """The exception for an error record."""
    if isinstance(record, DeviceError):
        message = next(each for each in artifact.messages if each.digest == record.message)
    else:
        message = artifact.messages[record.message]
    text, site = message.template.format(*record.values), artifact.sites[record.site]
    failure: Exception = getattr(error, message.error)(f"{site}: {text}" if site else text)
    if isinstance(failure, error.WrongVariant):
        failure.values = tuple(record.values)
    return failure
