"""Layouts: how the axes of a tensor are ordered in memory, and split into blocks."""

from __future__ import annotations

import inspect
import re
import string
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensel import te, tir
from tensel.error import ModelError
from tensel.ir.dtype import to_numpy
from tensel.relax.expr import Call, Expr, PrimValue
from tensel.relax.op.definition import Operator, Shape
from tensel.relax.op.math.arithmetic import AsType
from tensel.relax.op.shape_rules import ShapeRules, need_rank
from tensel.relax.op.terms import Term
from tensel.relax.struct_info import Dims
from tensel.tir.expr import FloatImm, IntImm, PrimExpr

_AXIS = re.compile(r"[A-Z]|[1-9][0-9]*[a-z]")


class Layout:
    """A layout such as "NHWC" or "NCHW16c".

    A capital letter is an axis. A number with a small letter is an inner block of that axis: in
    "NCHW16c", channel `c` is at `[n, c // 16, h, w, c % 16]`. The "plain" layout has the axes in
    the order of `letters`, and no blocks.
    """

    def __init__(self, text: str, letters: str) -> None:
        parts = _AXIS.findall(text)
        inner = {part[-1].upper(): int(part[:-1]) for part in parts if part.islower()}
        wanted = [*letters, *(f"{inner[c]}{c.lower()}" for c in letters if c in inner)]
        if "".join(parts) != text or sorted(parts) != sorted(wanted):
            raise ModelError(f"{text!r} is not a layout of the axes {letters}")
        self.text = text
        self.rank = len(parts)
        self.is_plain = text == letters
        self._blocks = [inner.get(letter, 1) for letter in letters]
        # For each axis in memory: the plain axis, and whether this is its inner block.
        self._axes = [(letters.index(part[-1].upper()), part.islower()) for part in parts]

    def plain_shape(self, shape: Sequence[Any]) -> tuple[Any, ...]:
        need_rank(f"a tensor in layout {self.text}", shape, self.rank)
        return tuple(shape[self._axes.index((a, False))] * n for a, n in enumerate(self._blocks))

    def check(self, rules: ShapeRules, x: te.Tensor) -> Dims:
        """Requires that `x` has this layout's block sizes, and returns its plain shape."""
        shape = self.plain_shape(x.shape)
        for dim, (axis, is_inner) in zip(x.shape, self._axes, strict=True):
            if is_inner:
                rules.equal(dim, self._blocks[axis], f"the blocks of {self.text}")
        return shape

    def shape(self, plain: Sequence[Any], rules: ShapeRules | None = None) -> list[Any]:
        """The shape in memory. With `rules` the blocks must be full; otherwise they are padded."""
        for dim, block in zip(plain, self._blocks, strict=True):
            if rules and block > 1:
                rules.require(dim % block == 0, f"{{}} does not fill blocks of {block}", dim)
        sizes = [((dim + (n - 1)) // n, n) for dim, n in zip(plain, self._blocks, strict=True)]
        return [sizes[axis][is_inner] for axis, is_inner in self._axes]

    def plain_index(self, index: Sequence[Any]) -> list[Any]:
        at = dict(zip(self._axes, index, strict=True))
        return [at[a, False] * n + at.get((a, True), 0) for a, n in enumerate(self._blocks)]

    def _index(self, plain: Sequence[Any]) -> tuple[Any, ...]:
        blocks = self._blocks
        return tuple(plain[a] % blocks[a] if i else plain[a] // blocks[a] for a, i in self._axes)

    def unpack(self, x: te.Tensor) -> te.Tensor:
        """Converts a tensor from this layout to the plain one."""
        if self.is_plain:
            return x
        return te.compute(self.plain_shape(x.shape), lambda *i: x[self._index(i)], "plain")

    def pack(self, x: te.Tensor, shape: Dims) -> te.Tensor:
        """Converts a tensor from the plain layout to this one, in which it has `shape`."""
        if self.is_plain:
            return x
        return te.compute(shape, lambda *i: x[self.plain_index(i)], "laid_out")

    def unpack_array(self, x: np.ndarray) -> Any:
        return x[self._index(np.indices(self.plain_shape(x.shape), sparse=True))]

    def pack_array(self, x: np.ndarray) -> Any:
        return x[*self.plain_index(np.indices(self.shape(x.shape), sparse=True))]

    def _memory_order(self) -> list[int]:
        """The axes in memory, in the order of the plain axes with each block after its own."""
        return sorted(range(self.rank), key=self._axes.__getitem__)

    def unpack_term(self, x: Term) -> Term:
        return x.permute(self._memory_order()).reshape(self.plain_shape(x.shape))

    def pack_term(self, x: Term) -> Term:
        shape, order = self.shape(x.shape), self._memory_order()
        split = x.reshape(ShapeRules().simplify(shape[axis] for axis in order))
        return split.permute(map(order.index, range(self.rank)))


class LayoutTransform(Operator, name="layout_transform"):
    """`index_map` is the text of a `Layout`, in which the operand's axes are A, B, C and so on."""

    index_map: str
    pad_value: float

    def _layout(self) -> Layout:
        rank = sum(map(str.isupper, self.index_map))
        return Layout(self.index_map, string.ascii_uppercase[:rank])

    def result_rank(self, *ranks: int) -> int:
        return self._layout().rank

    def result_shape(self, rules: ShapeRules, x: te.Tensor) -> Shape:
        need_rank("the operand", x.shape, sum(map(str.isupper, self.index_map)))
        return self._layout().shape(x.shape)

    def compute(self, shape: Dims, x: te.Tensor) -> te.Tensor:
        def at(*i: PrimExpr) -> PrimExpr:
            index = self._layout().plain_index(i)
            split = (j < n for j, n in zip(index, x.shape, strict=True) if j not in set(i))
            return tir.if_then_else(tir.all(*split), x[index], filler(self.pad_value, x.dtype))

        return te.compute(shape, at, "layout_transform")

    def evaluate(self, x: np.ndarray) -> Any:
        layout = self._layout()
        padded = filler_array(
            layout.plain_shape(layout.shape(x.shape)), self.pad_value, x.dtype.name
        )
        padded[tuple(map(slice, x.shape))] = x
        return layout.pack_array(padded)

    def gradient(self, g: Term, y: Term, x: Term) -> Any:
        return self._layout().unpack_term(g).cropped([0] * x.ndim, x.shape)


def filler(value: float, dtype: str) -> PrimExpr:
    """A number from an attribute, such as a padding value, as a constant of `dtype`."""
    return tir.const(filler_array((), value, dtype)[()], dtype)


def filler_array(shape: Sequence[int], value: float, dtype: str) -> np.ndarray:
    with np.errstate(all="ignore"):
        return np.full(shape, AsType(dtype).evaluate(np.array(value)), to_numpy(dtype))


def _as_layout(index_map: Callable[..., Sequence[PrimExpr]]) -> str:
    """The text of the `Layout` that an index map describes."""
    names = string.ascii_uppercase[: len(inspect.signature(index_map).parameters)]
    parts, divisors = [], set()
    for index in index_map(*(tir.Var(name, "int64") for name in names)):
        match index:
            case tir.Var(name=name):
                parts.append(name)
            case tir.FloorDiv(tir.Var(name=name), IntImm(value=block)):
                parts.append(name)
                divisors.add(f"{block}{name.lower()}")
            case tir.FloorMod(tir.Var(name=name), IntImm(value=block)):
                parts.append(f"{block}{name.lower()}")
            case _:
                parts.append("?")
    if "?" in parts or divisors != set(filter(str.islower, parts)):
        raise ModelError("layout_transform: an axis i can only stay, or become i // k and i % k")
    return Layout("".join(parts), names).text


def layout_transform(
    x: Expr,
    index_map: Callable[..., Sequence[PrimExpr]] | str,
    pad_value: float | PrimValue | None = None,
) -> Call:
    """Reorders axes and splits them into blocks, as in `lambda i, j: (j // 4, i, j % 4)`.

    An axis `i` can only stay whole, or become `i // k` and `i % k`. A last block that is not full
    is padded with `pad_value`, or with 0.
    """
    given: Any = pad_value.value if isinstance(pad_value, PrimValue) else pad_value or 0
    number = given.value if isinstance(given, IntImm | FloatImm) else given
    layout = index_map if isinstance(index_map, str) else _as_layout(index_map)
    return LayoutTransform(layout, number).call(x)
