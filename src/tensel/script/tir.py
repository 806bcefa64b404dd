"""The namespace `T`, for loop functions. It also has every dtype, and all of `tensel.tir`.

Most functions here do not return a statement. They add one to the parser that is running, or change
the block that it has open.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import Any

from tensel import tir
from tensel.error import ModelError
from tensel.importing.facades import defined_names
from tensel.importing.lazy import explain, upward
from tensel.importing.upward_names import UPWARD_NAMES
from tensel.ir import dtype as dtypes
from tensel.script import axis, intrinsics
from tensel.script.buffers import Buffer, alloc_buffer, allocate, decl_buffer, match_buffer
from tensel.script.parsing import views
from tensel.script.parsing.decorators import loop_macro as macro
from tensel.script.parsing.decorators import prim_func
from tensel.script.parsing.loops import LoopParser, condition
from tensel.script.parsing.scalars import ScalarType
from tensel.script.parsing.statements import MetaVar as meta_var
from tensel.script.parsing.suites import Grid, Loop
from tensel.tir.expr import as_expr


def _loops_of_kind(kind: tir.ForKind) -> Callable[..., Loop]:
    def loop(
        start: Any,
        stop: Any = None,
        *,
        step: int | None = None,
        extent: Any = None,
        annotations: Mapping[str, Any] | None = None,
        is_size_var: bool = False,
    ) -> Loop:
        """A loop with bounds as `range` takes them, or with a start and an `extent`."""
        rest: dict[str, Any] = {"annotations": annotations, "is_size_var": is_size_var}
        if extent is not None:
            return Loop(tir.Range.from_min_extent(start, extent), kind, **rest)
        return Loop.over(start, stop, step, kind=kind, **rest)

    return loop


serial = _loops_of_kind(tir.ForKind.SERIAL)
parallel = _loops_of_kind(tir.ForKind.PARALLEL)
vectorized = _loops_of_kind(tir.ForKind.VECTORIZED)
unroll = _loops_of_kind(tir.ForKind.UNROLLED)


def thread_binding(start: Any, stop: Any = None, thread: str | None = None, **rest: Any) -> Loop:
    """A loop that is bound to a GPU thread axis, such as "threadIdx.x"."""
    if isinstance(stop, str):
        stop, thread = None, stop
    return replace(_loops_of_kind(tir.ForKind.THREAD_BINDING)(start, stop, **rest), thread=thread)


def grid(*extents: Any) -> Grid:
    """A nest of serial loops."""
    return Grid([serial(extent) for extent in extents])


def block(name: str = "", no_realize: bool = False) -> AbstractContextManager[None]:
    """Opens a block. With `no_realize`, it is a bare `Block` that no `BlockRealize` wraps."""
    return LoopParser.current("T.block").block(name, not no_realize)


def init() -> AbstractContextManager[None]:
    """Opens the statements that initialise a block's reduction at each spatial point."""
    parser = LoopParser.current("T.init")
    if (opened := parser.open_block("T.init")).init is not None:
        raise ModelError("a block has one T.init")
    return parser.suite(lambda body: setattr(opened, "init", body))


def where(predicate: Any) -> None:
    """Sets the predicate under which the open block runs."""
    if (opened := LoopParser.current("T.where").open_block("T.where")).predicate is not None:
        raise ModelError("a block has one T.where")
    opened.predicate = condition(predicate)


def block_attr(attrs: Mapping[str, Any]) -> None:
    LoopParser.current("T.block_attr").open_block("T.block_attr").annotations.update(attrs)


def reads(*regions: Any) -> None:
    """Declares the regions that a block accesses. They follow from its body, so are not kept."""
    LoopParser.current("T.reads or T.writes")
    is_listed = len(regions) == 1 and isinstance(regions[0], list | tuple)
    for each in regions[0] if is_listed else regions:
        if not isinstance(each, tir.BufferLoad | views.Region | tir.Buffer):
            raise ModelError("T.reads and T.writes take parts of buffers, such as A[i, 0:4]")


writes = reads


def assume(cond: Any) -> None:
    """Accepts an assumption, and ignores it."""
    condition(cond)


def func_attr(attrs: Mapping[str, Any]) -> None:
    LoopParser.current("T.func_attr").add_attrs(attrs)


def target(target_config: Any, host: Any = None) -> Any:
    """A target among attributes, kept as it is written."""
    return target_config if host is None else {"kind": target_config, "host": host}


def evaluate(value: Any) -> None:
    LoopParser.current("T.evaluate").emit(tir.Evaluate(value))


def buffer_store(buffer: tir.Buffer, value: Any, indices: Any, predicate: Any = None) -> None:
    LoopParser.current("T.buffer_store").store(buffer, indices, value, predicate)


def scope() -> AbstractContextManager[None]:
    """Opens a suite, at whose end the lets, assertions and allocations in it end too."""
    parser = LoopParser.current("T.scope")
    return parser.suite(parser.emit)


def sequence() -> AbstractContextManager[None]:
    """Opens a suite that becomes a `SeqStmt`, even if it has only one statement."""
    parser = LoopParser.current("T.sequence")
    return parser.suite(lambda body: parser.emit(tir.SeqStmt([body])))


@contextmanager
def LetStmt(value: Any, *, var: tir.Var | None = None) -> Iterator[tir.Var]:
    with scope():
        var = tir.Var("", as_expr(value).dtype) if var is None else var
        LoopParser.current("T.LetStmt").let(var, value)
        yield var


@contextmanager
def Assert(condition: Any, message: str) -> Iterator[None]:
    with scope():
        LoopParser.current("T.Assert").require(condition, message)
        yield


__path__: list[str] = []  # So that importing a missing name explains it too.


def __getattr__(name: str) -> Any:
    if name in intrinsics.TYPED:
        return intrinsics.TYPED[name]
    if name in intrinsics.FUNCTIONS:
        return _intrinsic(intrinsics.FUNCTIONS[name])
    if name in tir.__all__:
        return getattr(tir, name)
    if (path := f"{__name__}.{name}") in UPWARD_NAMES:
        return upward(path)
    try:
        return ScalarType(dtypes.canonical({"boolean": "bool"}.get(name, name)))
    except ModelError:
        raise AttributeError(explain(__name__, name) or f"T has no {name!r}") from None


def _intrinsic(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps an intrinsic so that it builds IR even if all its operands are Python numbers.

    Some scripts for TVM pass the result's `dtype`, which is ignored.
    """

    def build(*args: Any, dtype: str | None = None) -> Any:
        operands = [views.as_value(arg) for arg in args]
        if operands and not any(isinstance(each, tir.PrimExpr) for each in operands):
            operands[0] = as_expr(operands[0])
        return function(*operands)

    return build


__all__ = [
    "Buffer",
    "alloc_buffer",
    "allocate",
    "axis",
    "decl_buffer",
    "macro",
    "match_buffer",
    "meta_var",
    "prim_func",
    *defined_names(globals()),
]
