"""Operators on weight matrices that stay in their stored size, packed as `weights.panels` says."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from tensel import te, tir
from tensel.error import ModelError
from tensel.relax.op.definition import Operator, Shape
from tensel.relax.op.math.quantization import MAX_CODE, MIN_SCALE
from tensel.relax.op.shape_rules import ShapeRules, among, constant_size, need_rank
from tensel.relax.struct_info import Dims
from tensel.tir.expr import ExprLike, PrimExpr, as_expr
from tensel.tir.op import reinterpret
from tensel.weights import panels
from tensel.weights.formats import FORMATS, UNIT, Field, Format


def width_of(format: Format, matrix: te.Tensor) -> int:
    """The rows in each panel of a packed matrix."""
    return constant_size(matrix.shape[3]) * 4 // format.block_bytes


def clamped(index: PrimExpr, count: ExprLike) -> PrimExpr:
    return tir.max(tir.min(index, as_expr(count, "int64") - 1), 0)


def weight_of(
    format: Format, matrix: te.Tensor, expert: ExprLike, row: PrimExpr, k: PrimExpr
) -> PrimExpr:
    """One weight of a packed matrix, in float32."""
    width = width_of(format, matrix)
    block, lane = (expert, row // width, k // format.size), row % width
    first_word = format.floats * format.float_bytes * width // 4

    def float_at(index: int) -> PrimExpr:
        byte = (index * width + lane) * format.float_bytes
        bits = matrix[*block, byte // 4] >> (byte % 4 * 8).astype("uint32")
        narrow = bits.astype(f"uint{8 * format.float_bytes}")
        return reinterpret(format.float_dtype, narrow).astype("float32")

    def bits_of(field: Field, up: int) -> Any:
        word = matrix[*block, first_word + field.word * width + lane]
        return ((word >> as_expr(field.shift).astype("uint32")) & (2**field.bits - 1)) << up

    def read(fields: Sequence[Field]) -> Any:
        return panels.number(fields, bits_of).astype("float32")

    floats = list(map(float_at, range(format.floats)))
    weight: PrimExpr = panels.weight_at(format, k % format.size, floats, read)
    return weight


def _depth_of(rules: ShapeRules, name: str, matrix: te.Tensor, rows: int) -> PrimExpr:
    """Checks a packed matrix, and gives the length of its rows."""
    format = FORMATS[among("the format", name, FORMATS)]
    need_rank("a packed matrix", matrix.shape, 4)
    if rules.unknown:  # The rule runs again when every size has a name.
        return matrix.shape[2] * format.size
    if not isinstance(words := matrix.shape[3], tir.IntImm) or not words.value:
        raise ModelError("the size of a packed block must be a positive constant")
    width = width_of(format, matrix)
    if width % 2 or width * format.block_bytes != words.value * 4:
        raise ModelError(f"{words.value} words are not a block of a panel in {name}")
    rules.require(matrix.shape[0] > 0, "there must be at least one packed matrix")
    rules.equal(matrix.shape[1], -(-rows // width), "the numbers of panels")
    return matrix.shape[2] * format.size


def _rounded(x: te.Tensor) -> te.Tensor:
    rows, depth = x.shape
    i = te.reduce_axis((0, UNIT), "i")
    peaks = te.compute(
        (rows, depth // UNIT), lambda r, u: te.max(tir.abs(x[r, u * UNIT + i]), axis=i), "peaks"
    )

    def at(r: PrimExpr, k: PrimExpr) -> PrimExpr:
        scale = tir.max(peaks[r, k // UNIT] * (1 / MAX_CODE), MIN_SCALE)
        return tir.nearbyint(x[r, k] * (1 / scale)) * scale

    return te.compute(x.shape, at, "rounded")


def _rounded_array(x: np.ndarray) -> np.ndarray:
    units = x.reshape(len(x), x.shape[1] // UNIT, UNIT)
    peaks = np.abs(units).max(-1, keepdims=True)
    scales = np.maximum(peaks * np.float32(1 / MAX_CODE), np.float32(MIN_SCALE))
    return np.asarray(np.rint(units * (1 / scales)) * scales).reshape(x.shape)


class PackedLinear(Operator, name="packed_linear"):
    """`x @ weights.T` for each of some packed matrices, with the products side by side.

    Operands: x (rows, depth) in float32; the matrices; and optionally, for each row, which expert's
    matrices it takes. That index is clamped. Rows of one expert are fastest if they are adjacent.

    For a matrix of integer codes, x is first rounded to 8 bits, with a scale for each 32 elements.
    """

    formats: tuple[str, ...]
    # The rows of each matrix, which are columns of the result.
    columns: tuple[int, ...]

    operands, optional = ("tensor", "tensors", "tensor"), 1
    fixed_rank = 2

    def result_dtype(self, *operands: str) -> str:
        wanted = ["float32", *["uint32"] * len(self.formats), "int64"]
        if any(found not in ("", each) for found, each in zip(operands, wanted, strict=False)):
            raise ModelError(f"takes float32, uint32 matrices and int64, not {', '.join(operands)}")
        return "float32"

    def result_shape(
        self, rules: ShapeRules, x: te.Tensor, matrices: list[te.Tensor], *experts: te.Tensor
    ) -> Shape:
        need_rank("the input", x.shape, 2)
        if not 0 < len(matrices) == len(self.formats) == len(self.columns):
            raise ModelError("needs a format and a number of columns for each matrix")
        for name, matrix, columns in zip(self.formats, matrices, self.columns, strict=True):
            rules.equal(x.shape[1], _depth_of(rules, name, matrix, columns), "the depths")
            rules.equal(matrix.shape[0], matrices[0].shape[0], "the numbers of experts")
        for each in experts:
            rules.same_shape(each.shape, x.shape[:1], "the experts and the rows")
        return x.shape[0], sum(self.columns)

    def suits_template(self, x: te.Tensor, matrices: list[te.Tensor], panel_width: int) -> bool:
        """Whether the panels have a back end's width, and the depth is a positive constant."""
        pairs = zip(self.formats, matrices, strict=True)
        has_width = all(width_of(FORMATS[name], each) == panel_width for name, each in pairs)
        return has_width and isinstance(x.shape[1], tir.IntImm) and x.shape[1].value > 0

    def compute(
        self, shape: Dims, x: te.Tensor, matrices: list[te.Tensor], *experts: te.Tensor
    ) -> te.Tensor:
        formats = [FORMATS[name] for name in self.formats]
        rounded = _rounded(x) if any(each.codes for each in formats) else x

        def product(format: Format, matrix: te.Tensor, columns: int) -> te.Tensor:
            left, k = rounded if format.codes else x, te.reduce_axis((0, x.shape[1]), "k")

            def at(r: PrimExpr, n: PrimExpr) -> PrimExpr:
                expert = clamped(experts[0][r], matrix.shape[0]) if experts else 0
                return te.sum(left[r, k] * weight_of(format, matrix, expert, n, k), axis=k)

            return te.compute((shape[0], columns), at, "product")

        first, *others = map(product, formats, matrices, self.columns)

        def joined(r: PrimExpr, n: PrimExpr) -> PrimExpr:
            value = first[r, n]
            for start, each in zip(accumulate(self.columns), others, strict=False):
                value = tir.if_then_else(n < start, value, each[r, n - start])
            return value

        return te.compute(shape, joined, "joined") if others else first

    def evaluate(self, x: np.ndarray, matrices: Sequence[np.ndarray], *experts: np.ndarray) -> Any:
        chosen = np.clip(experts[0], 0, len(matrices[0]) - 1) if experts else np.zeros(len(x))
        products = []
        for name, matrix, columns in zip(self.formats, matrices, self.columns, strict=True):
            left = (_rounded_array(x) if FORMATS[name].codes else x).astype(np.float64)
            products.append(product := np.empty((len(x), columns)))
            for expert, weights in enumerate(panels.unpack(FORMATS[name], matrix)):
                product[chosen == expert] = left[chosen == expert] @ weights[:columns].T
        return np.concatenate(products, axis=1)


class PackedRows(Operator, name="packed_rows"):
    """Some rows of a packed matrix in float32, as for embeddings. Their indices are clamped."""

    format: str
    rows: int

    operands = ("tensor", "tensor")
    fixed_rank = 2

    def result_dtype(self, *operands: str) -> str:
        if operands[0] not in ("", "uint32") or operands[1] not in ("", "int64"):
            raise ModelError(f"takes uint32 and int64, not {' and '.join(operands)}")
        return "float32"

    def result_shape(self, rules: ShapeRules, matrix: te.Tensor, indices: te.Tensor) -> Shape:
        need_rank("the indices", indices.shape, 1)
        rules.require(self.rows > 0, "the matrix has no rows")
        return indices.shape[0], _depth_of(rules, self.format, matrix, self.rows)

    def compute(self, shape: Dims, matrix: te.Tensor, indices: te.Tensor) -> te.Tensor:
        def at(i: PrimExpr, k: PrimExpr) -> PrimExpr:
            return weight_of(FORMATS[self.format], matrix, 0, clamped(indices[i], self.rows), k)

        return te.compute(shape, at, "rows")

    def evaluate(self, matrix: np.ndarray, indices: np.ndarray) -> Any:
        return panels.unpack(FORMATS[self.format], matrix[:1])[0, indices.clip(0, self.rows - 1)]
