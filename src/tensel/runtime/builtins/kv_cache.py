"""The cache behind `nn.KVCache`: rows in an array that doubles when it is full."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from tensel.error import ArgumentError
from tensel.runtime.cuda.tensor import CudaTensor
from tensel.runtime.values.tensor import Tensor


def _on_host(tensor: Any) -> np.ndarray:
    return tensor.numpy() if isinstance(tensor, CudaTensor) else np.asarray(tensor)


class AttentionCache:
    """Its rows are `storage[:length]`, on the host. A method that changes it also returns it."""

    def __init__(self, initial: Any, reserve: Sequence[int], length: int = -1) -> None:
        """Starts with the first `length` rows of `initial`, or with all if that is negative."""
        rows = _on_host(initial)
        self.storage, self.length = np.zeros(tuple(reserve), rows.dtype), 0
        self._next_in_window = 0
        if length > len(rows):
            raise ArgumentError(f"a cache cannot start with {length} of {len(rows)} rows")
        self.append(rows if length < 0 else rows[:length])

    def _checked(self, tensor: Any) -> np.ndarray:
        rows, unit = _on_host(tensor), self.storage.shape[1:]
        if not rows.ndim or rows.shape[1:] != unit or rows.dtype != self.storage.dtype:
            raise ArgumentError(
                f"the cache holds rows of shape {unit} and dtype {self.storage.dtype}, but got a "
                f"tensor of shape {rows.shape} and dtype {rows.dtype}"
            )
        return rows

    def append(self, tensor: Any) -> AttentionCache:
        rows = self._checked(tensor)
        end, room = self.length + len(rows), len(self.storage)
        if end > room:
            larger = np.zeros((max(end, 2 * room), *rows.shape[1:]), rows.dtype)
            larger[: self.length] = self.storage[: self.length]
            self.storage = larger
        self.storage[self.length : end] = rows
        self.length = end
        return self

    def update(self, tensor: Any) -> AttentionCache:
        """Overwrites all rows."""
        if len(rows := self._checked(tensor)) != self.length:
            raise ArgumentError(f"the cache has {self.length} rows to update, but got {len(rows)}")
        self.storage[: self.length] = rows
        return self

    def append_in_window(self, tensor: Any, window: int, sinks: int = 0) -> AttentionCache:
        """Appends up to `window` rows, and then overwrites the oldest but the first `sinks`."""
        rows, ring = self._checked(tensor), window - sinks
        if not 0 <= sinks < window or len(rows) > ring:
            raise ArgumentError(f"{len(rows)} rows do not fit a window of {window}, {sinks} fixed")
        appended, rest = np.split(rows, [max(window - self.length, 0)])
        start = 0 if self.length < window else self._next_in_window
        self.append(appended)
        self.storage[sinks + (start + np.arange(len(rest))) % ring] = rest
        self._next_in_window = (start + len(rest)) % ring
        return self

    def view(self, shape: Sequence[int] | None = None) -> Tensor:
        """All rows, read-only and without a copy. `shape` is what the caller expects of them."""
        rows = Tensor(self.storage[: self.length])
        if shape is not None and tuple(shape) != rows.shape:
            raise ArgumentError(f"the cache has shape {rows.shape}, not {tuple(shape)}")
        rows.flags.writeable = False
        return rows


def _pop(caches: Sequence[AttentionCache], count: int) -> None:
    for cache in caches:
        if not 0 <= count <= cache.length:
            raise ArgumentError(f"cannot remove {count} rows from a cache of {cache.length}")
    for cache in caches:
        cache.length -= count


def _clear(caches: Iterable[AttentionCache]) -> None:
    for cache in caches:
        cache.length = 0


@contextmanager
def undoing_appends(state: Iterable[Any]) -> Iterator[None]:
    """If the block fails, removes the rows that it appended to the caches among `state`."""
    lengths = [(each, each.length) for each in state if isinstance(each, AttentionCache)]
    try:
        yield
    except BaseException:
        for cache, length in lengths:
            cache.length = length
        raise


BUILTINS: dict[str, Callable[..., Any]] = {
    "vm.builtin.attention_kv_cache_create": AttentionCache,
    "vm.builtin.attention_kv_cache_append": AttentionCache.append,
    "vm.builtin.attention_kv_cache_update": AttentionCache.update,
    "vm.builtin.attention_kv_cache_window_override": AttentionCache.append_in_window,
    "vm.builtin.attention_kv_cache_window_override_with_sinks": AttentionCache.append_in_window,
    "vm.builtin.attention_kv_cache_view": AttentionCache.view,
    "vm.builtin.attention_kv_cache_array_popn": _pop,
    "vm.builtin.attention_kv_cache_array_clear": _clear,
}
