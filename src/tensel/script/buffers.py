"""The functions of `T` that declare, match and allocate buffers."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from tensel import tir
from tensel.error import ModelError
from tensel.script.parsing import views
from tensel.script.parsing.loops import LoopParser
from tensel.script.parsing.struct_info import with_source_location
from tensel.script.parsing.symbols import dimension
from tensel.tir.expr import is_constant


@with_source_location
def describe(
    shape: Any,
    dtype: str = "float32",
    data: tir.Var | None = None,
    strides: Iterable[Any] | None = None,
    elem_offset: Any = None,
    scope: str = "global",
    align: int = 0,
    offset_factor: int = 0,
) -> tir.Buffer | views.View:
    """A buffer, or with `data` a view of another buffer. Alignment hints are ignored."""
    is_sequence = isinstance(shape, Iterable) and not isinstance(shape, str)
    dims = [dimension(dim) for dim in (shape if is_sequence else [shape])]
    buffer = tir.Buffer(dims, dtype, "", map(dimension, strides or ()), scope or "global")
    if data is not None:
        if (base := LoopParser.current("data=").owner_of(data)) is None:
            raise ModelError("data must be that of another buffer, such as A.data")
        return views.reshaped(base, buffer, 0 if elem_offset is None else elem_offset)
    if elem_offset is not None and not is_constant(tir.expr.as_expr(elem_offset), 0):
        raise ModelError("only a buffer with the data of another can have an elem_offset")
    return buffer


class _Buffer:
    """`T.Buffer(shape, dtype)`. Some scripts for TVM write it with square brackets."""

    __call__ = staticmethod(describe)

    def __getitem__(self, keys: Any) -> tir.Buffer | views.View:
        has_dtype = isinstance(keys, tuple) and len(keys) == 2 and isinstance(keys[1], str)
        return describe(*keys) if has_dtype else describe(keys)


Buffer = _Buffer()


def match_buffer(param: Any, shape: Any, *args: Any, **keywords: Any) -> tir.Buffer | views.View:
    """Declares the buffer that a handle parameter points to, or names a region of a buffer."""
    parser = LoopParser.current("T.match_buffer")
    buffer = describe(shape, *args, **keywords)
    if isinstance(param, tir.BufferLoad):
        param = views.Region(param.buffer, param.indices)
    if isinstance(buffer, views.View):
        raise ModelError("T.match_buffer takes no data")
    if isinstance(param, views.Region):
        return views.window(param, buffer)
    for position, each in enumerate(parser.params):
        if each is param and each.dtype == "handle":
            parser.params[position] = buffer
            parser.buffers.append(buffer)
            return buffer
    raise ModelError("T.match_buffer takes a T.handle parameter, once, or a region of a buffer")


def alloc_buffer(*args: Any, **keywords: Any) -> tir.Buffer | views.View:
    """An uninitialised buffer that belongs to the block, or else to the function."""
    return _allocated("T.alloc_buffer", describe(*args, **keywords), in_block=True)


def decl_buffer(*args: Any, **keywords: Any) -> tir.Buffer | views.View:
    """An uninitialised buffer for the rest of the suite, or with `data` a view of another."""
    return _allocated("T.decl_buffer", describe(*args, **keywords), in_block=False)


def allocate(extents: Any, dtype: str, scope: str = "global") -> tir.Var:
    """Allocates memory for the rest of the suite. Pass the result as the `data` of a buffer."""
    buffer = tir.Buffer(extents, dtype, "memory", storage_scope=scope or "global")
    return LoopParser.current("T.allocate").allocate(buffer, in_block=False).data


def _allocated(user: str, buffer: Any, in_block: bool) -> tir.Buffer | views.View:
    """Allocates `buffer` unless it is a view. `user` names the caller in errors."""
    parser = LoopParser.current(user)
    return buffer if isinstance(buffer, views.View) else parser.allocate(buffer, in_block)
