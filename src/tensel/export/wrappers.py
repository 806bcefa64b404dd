"""Generates the LLVM IR that connects `library.ll` to one model.

For each function, a wrapper checks C's tensors, writes them as argument words, calls the model's
code, and fills in C's outputs from the result words.
"""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from functools import partial
from itertools import permutations
from string import Formatter

from tensel import tir
from tensel.backend.host.values import Shape, Tensor, Value, Words, word_count
from tensel.backend.llvm.arithmetic import Arithmetic
from tensel.backend.llvm.text import FunctionText, ModuleText
from tensel.export.cpu_features import write_feature_check
from tensel.export.interface import (
    DTYPES,
    OTHER_STATUS,
    STATUSES,
    CTensor,
    Function,
    Leaf,
    has_dispatch,
    leaves,
)
from tensel.export.seeds import write_first_key
from tensel.export.state import StateLayout
from tensel.ir import dtype as dtypes
from tensel.relax.op.shape_rules import as_template
from tensel.runtime.artifact import Artifact, ScalarSpec, TensorSpec
from tensel.runtime.native.abi import BLOCK_HEADER, LASTING, Context
from tensel.runtime.values.marshal import show_dims
from tensel.target import Target
from tensel.tir.expr import PrimExpr
from tensel.tir.op import product

_TENSORS = ("ptr %inputs", "i64 %taken", "ptr %outputs", "i64 %given")


def wrappers(
    artifact: Artifact, functions: Sequence[Function], state: StateLayout, target: Target
) -> str:
    module = ModuleText(target)
    module.messages = {message: index for index, message in enumerate(artifact.messages)}
    module.sites = {site: index for index, site in enumerate(artifact.sites)}
    module.declare("library.call", "i32", ["ptr", "ptr", "ptr", "i64", "ptr", "i64", "ptr"])
    module.declare("tensel_free", "void", ["ptr"])
    for function in functions:
        _Wrapper(module, state).write(function, artifact.words)
        text, params = FunctionText(module), ["ptr %model", *_TENSORS, "ptr %error"]
        passed = ", ".join([f"ptr @wrapper.{function.symbol}", *params])
        status = text.assign(f"call i32 @library.call({passed})")
        text.finish(f"library.{function.symbol}", "i32", params, f"ret i32 {status}", linkage="")
    if has_dispatch(artifact, functions):
        _write_dispatch(module, functions)
    write_feature_check(module, artifact.features)
    write_first_key(module)
    state.write_routines(module)
    _write_describe(module)
    return module.finish()


def _write_dispatch(module: ModuleText, variants: Sequence[Function]) -> None:
    """Defines `library.run`, which calls each variant until one does not refuse the arguments."""
    text, params = FunctionText(module), ["ptr %model", *_TENSORS, "ptr %error"]
    refused = STATUSES["ArgumentError"]
    for each in variants:
        status = text.assign(f"call i32 @library.{each.symbol}({', '.join(params)})")
        is_final = text.assign(f"icmp ne i32 {status}, {refused}")
        text.branch(is_final, partial(text.leave, f"ret i32 {status}"))
    text.finish("library.run", "i32", params, f"ret i32 {refused}", linkage="")


class _Wrapper:
    """Generates the wrapper of one function."""

    def __init__(self, module: ModuleText, state: StateLayout) -> None:
        self._text, self._state = FunctionText(module), state
        self._text.site = 0
        self._arithmetic = Arithmetic(self._text)

    def write(self, function: Function, most_words: int) -> None:
        text, signature = self._text, function.signature
        slot = text.stack_slot(f"[{most_words} x i64]", "words")
        text.line(f"%words = getelementptr i8, ptr {slot}, i64 0")
        for count, wanted, side in (
            ("%taken", len(function.inputs), "inputs"),
            ("%given", len(function.outputs), "outputs"),
        ):
            template = f"{as_template(repr(function.name))} has {wanted} {side}, not {{0}}"
            text.require(text.pure(f"icmp eq i64 {count}, {wanted}"), template, count)
        values = [self._input(leaf, place) for place, leaf in enumerate(function.inputs)]
        self._require_no_overlap(function, values)
        Words(text).write((*values, *self._state.inputs(text)))
        # Blocks for the outputs that are shapes or scalars. They are acquired before the call, so
        # that, like its results, they pass to the caller or are freed when it ends.
        blocks = {
            place: text.acquire(str(8 * word_count(leaf.spec)), LASTING)
            for place, leaf in enumerate(function.outputs)
            if not isinstance(leaf.spec, TensorSpec)
        }
        text.module.declare(signature.symbol, "i32", ["ptr", "ptr"])
        text.site = None
        text.propagate(text.assign(f"call i32 @{signature.symbol}(ptr %context, ptr %words)"))
        words, results = Words(text), leaves(signature.outputs)
        for place, leaf in enumerate(function.outputs):
            self._output(leaf, place, words, blocks.get(place))
        for name, leaf in zip(signature.renewed, results[len(function.outputs) :], strict=True):
            new = words.read(leaf.spec)
            assert isinstance(new, Tensor)
            self._state.renew(text, name, new.data)
            text.line(f"call void @tensel_free(ptr {new.block})")
        text.finish(f"wrapper.{function.symbol}", "i32", ["ptr %context", "ptr %state", *_TENSORS])

    def _require_no_overlap(self, function: Function, values: Sequence[Value]) -> None:
        """Kernels assume that a buffer which they write overlaps no other."""
        spans = {}
        for place, value in enumerate(values):
            if isinstance(value, Tensor):
                start = self._address(value.data)
                count = product(self._arithmetic.given_sizes(value.dims))
                spans[place] = start, start + count * dtypes.itemsize(value.dtype)
        for one, other in permutations(spans, 2):
            if one in function.signature.written:
                starts, ends = zip(spans[one], spans[other], strict=True)
                written, near = function.inputs[one].name, function.inputs[other].name
                message = f"input {written!r} is written to, and must not overlap {near!r}"
                self._arithmetic.require(tir.max(*starts) >= tir.min(*ends), as_template(message))

    def _address(self, pointer: str) -> PrimExpr:
        return self._arithmetic.given(self._text.pure(f"ptrtoint ptr {pointer} to i64"), "uint64")

    def _input(self, leaf: Leaf, place: int) -> Value:
        """Emits the checks of one C tensor, and returns its value."""
        text, arithmetic = self._text, self._arithmetic

        def load(kind: str, name: str, index: int = 0) -> str:
            return text.load(kind, "%inputs", _field_offset(place, name, index))

        def require(condition: PrimExpr, requirement: str, *values: PrimExpr) -> None:
            subject = as_template(f"input {leaf.name!r}")
            arithmetic.require(condition, f"{subject} must {requirement}", *values)

        dtype, rank = (arithmetic.given(load("i32", name), "int32") for name in ("dtype", "rank"))
        code, shown = DTYPES[leaf.dtype], as_template(show_dims(leaf.shape))
        requirement = f"have dtype TENSEL_{leaf.dtype.upper()}, which is {code}, not {{0}}"
        require(dtype == code, requirement, dtype)
        requirement = f"have rank {len(leaf.shape)}, with shape {shown}, but has rank {{0}}"
        require(rank == len(leaf.shape), requirement, rank)
        data = load("ptr", "data")
        dims = tuple(load("i64", "shape", axis) for axis in range(len(leaf.shape)))
        sizes = arithmetic.given_sizes(dims)
        for size in sizes:
            require(size >= 0, "have no negative dimension, but has {0}", size)
        address, alignment = self._address(data), dtypes.itemsize(leaf.dtype)
        require(tir.any(address != 0, *(size == 0 for size in sizes)), "have data")
        require(address % alignment == 0, f"be aligned to {alignment} bytes")
        if isinstance(leaf.spec, TensorSpec):
            return Tensor("null", data, dims, leaf.dtype)

        length = word_count(leaf.spec)
        for size in sizes:
            require(size == length, f"have shape {shown}, not ({{0}})", size)
        words = tuple(text.load("i64", data, 8 * index) for index in range(length))
        for word in arithmetic.given_sizes(words) if leaf.dtype == "int64" else ():
            least, most = _valid_range(leaf)
            require((word >= least) & (word <= most), f"be from {least} to {most}, not {{0}}", word)
        return Shape(words)

    def _output(self, leaf: Leaf, place: int, words: Words, block: str | None) -> None:
        text = self._text
        if block is None:
            value = words.read(leaf.spec)
            assert isinstance(value, Tensor)
        else:
            data = text.offset(block, BLOCK_HEADER)
            for index in range(word_count(leaf.spec)):
                text.line(f"store i64 {words.load('i64')}, ptr {text.offset(data, 8 * index)}")
            value = Tensor(block, data, tuple(map(str, leaf.shape)), leaf.dtype)
        fields = {
            "data": [f"ptr {value.data}"],
            "dtype": [f"i32 {DTYPES[leaf.dtype]}"],
            "rank": [f"i32 {len(value.dims)}"],
            "shape": [f"i64 {dim}" for dim in value.dims],
            "owner": [f"ptr {value.block}"],
        }
        for name, items in fields.items():
            for index, item in enumerate(items):
                address = text.offset("%outputs", _field_offset(place, name, index))
                text.line(f"store {item}, ptr {address}")


def _field_offset(place: int, name: str, index: int) -> int:
    """Where a field of the tensor at `place` is in an array. `index` counts along its shape."""
    return place * ctypes.sizeof(CTensor) + int(getattr(CTensor, name).offset) + 8 * index


def _valid_range(leaf: Leaf) -> tuple[int, int]:
    if isinstance(leaf.spec, ScalarSpec):
        return dtypes.integer_range(leaf.spec.dtype)
    return 0, 2**63 - 1  # The sizes of a shape.


def _write_describe(module: ModuleText) -> None:
    """Defines `i32 model.describe(context, text, room)`: prints the error, returns its status."""
    module.declare("snprintf", "i32", ["ptr", "i64", "ptr", "..."])
    sites = ", ".join(f"ptr {module.string(each and f'{each}: ')}" for each in module.sites)
    module.add("sites", f"@sites = private constant [{len(module.sites)} x ptr] [{sites}]")
    text = FunctionText(module)

    def word(offset: int) -> str:
        return text.load("i64", "%context", offset)

    place = text.pure(f"getelementptr ptr, ptr @sites, i64 {word(Context.site.offset)}")
    site, labels = text.assign(f"load ptr, ptr {place}"), [text.fresh() for _ in module.messages]
    cases = " ".join(f"i64 {index}, label %{label}" for index, label in enumerate(labels))
    text.leave(f"switch i64 {word(Context.message.offset)}, label %{labels[0]} [{cases}]")
    text.line("unreachable")
    for label, message in zip(labels, module.messages, strict=True):
        text.begin(label)
        pattern, values = "%s", [f"ptr {site}"]
        with text.conditional():
            for literal, field, _, _ in Formatter().parse(message.template):
                pattern += literal.replace("%", "%%") + "%lld" * (field is not None)
                if field is not None:
                    values.append(f"i64 {word(Context.values.offset + 8 * int(field))}")
        passed = ", ".join(["ptr %text", "i64 %room", f"ptr {module.string(pattern)}", *values])
        text.assign(f"call i32 (ptr, i64, ptr, ...) @snprintf({passed})")
        text.line(f"ret i32 {STATUSES.get(message.error, OTHER_STATUS)}")
    text.begin(text.fresh())
    params = ["ptr %context", "ptr %text", "i64 %room"]
    text.finish("model.describe", "i32", params, "unreachable", "cold", linkage="")
