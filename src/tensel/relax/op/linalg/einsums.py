"""Einsum: sums of products in Einstein's notation.

An einsum is decomposed into contractions of two operands at a time, chosen greedily. Each becomes a
matmul, or else a multiplication and a sum. Only a diagonal, such as "ii->i", needs `compute`.
"""

from __future__ import annotations

import math
import re
import string
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from tensel import te
from tensel.error import ModelError
from tensel.relax.expr import Call, Constant, Expr, Tuple
from tensel.relax.op.definition import Operator, Shape, known_dims
from tensel.relax.op.linalg.matmuls import matmul
from tensel.relax.op.math import reductions
from tensel.relax.op.math.arithmetic import astype, multiply
from tensel.relax.op.math.reductions import accumulator_of, widened_array
from tensel.relax.op.movement.manipulate import broadcast_to, permute_dims
from tensel.relax.op.movement.views import expand_dims, reshape, squeeze
from tensel.relax.op.shape_rules import ShapeRules, as_tensors
from tensel.relax.op.terms import Term, ops
from tensel.relax.struct_info import UNKNOWN_RANK, Dims, ShapeExpr
from tensel.tir.expr import PrimExpr, is_constant
from tensel.tir.op import product

_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")

# An axis's letter. An axis that "..." covers has instead the number of such axes after it.
Label = str | int
Sizes = Mapping[Label, PrimExpr]

# The value assumed for a symbolic dimension when the order of the contractions is chosen.
_TYPICAL_SIZE = 128


def _labels(term: str, rank: int | None, spread: int = 0) -> list[Label]:
    """The label of each axis. For the result, `rank` is None and "..." has `spread` axes."""
    match = _TERM.fullmatch(term)
    if match is None:
        raise ModelError(f"{term!r} is not letters with at most one '...'")
    before, dots, after = match.groups()
    hidden = spread if rank is None else rank - len(before + after)
    if hidden < 0 or (hidden and not dots):
        raise ModelError(f"{term!r} cannot label {len(before + after) + hidden} axes")
    return [*before, *reversed(range(hidden)), *after]


class _Factor(NamedTuple):
    """An operand or an intermediate result, with the label of each axis."""

    tensor: Expr
    labels: list[Label]

    def ordered(self, labels: Sequence[Label]) -> Expr:
        """The tensor with its axes in the order of `labels`, and size 1 for a label it lacks."""
        order = [self.labels.index(label) for label in labels if label in self.labels]
        x = self.tensor if order == sorted(order) else permute_dims(self.tensor, order)
        lacking = [axis for axis, label in enumerate(labels) if label not in self.labels]
        return expand_dims(x, lacking) if lacking else x

    def summed(self, kept: Collection[Label]) -> _Factor:
        """The factor summed over all labels that are not `kept`."""
        axes = [axis for axis, label in enumerate(self.labels) if label not in kept]
        if not axes:
            return self
        return _Factor(reductions.sum(self.tensor, axes), [k for k in self.labels if k in kept])


def _aligned(rules: ShapeRules, factor: _Factor, dims: Dims, sizes: Sizes) -> _Factor:
    """Takes a factor's diagonals and resolves its broadcasting.

    In the result each label occurs at most once, and has its full size.
    """
    x, labels = factor
    own = dict(zip(labels, dims, strict=True))
    if len(own) < len(labels):
        letters = dict(zip(own, string.ascii_letters, strict=False))
        term = "".join(letters[label] for label in labels)
        x = einsum([x], f"{term}->{''.join(letters.values())}")
    ones = [k for k, dim in own.items() if is_constant(dim, 1) and not is_constant(sizes[k], 1)]
    if ones:
        x = squeeze(x, [list(own).index(label) for label in ones])
    kept = [label for label in own if label not in ones]
    if not all(rules.same(own[label], sizes[label]) for label in kept):
        x = broadcast_to(x, [sizes[label] for label in kept])
    return _Factor(x, kept)


def _contracted(
    a: _Factor, b: _Factor, kept: Collection[Label], result: Sequence[Label], sizes: Sizes
) -> _Factor:
    """Multiplies two factors and sums over the labels that are not `kept`, which both must have."""
    # A constant goes on the right, where matmul packs it. Otherwise the factor with the result's
    # last label does, since a matmul's last axis comes from the right.
    if isinstance(a.tensor, Constant) or (
        not isinstance(b.tensor, Constant) and any(k not in b.labels for k in result[-1:])
    ):
        a, b = b, a
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    batches = [label for label in a.labels if label in b.labels and label in kept]
    summed_over = [label for label in a.labels if label not in kept]
    if not (rows and columns and summed_over):
        labels = b.labels + rows if columns and not rows else a.labels + columns
        return _Factor(multiply(a.ordered(labels), b.ordered(labels)), labels).summed(kept)

    def matrices(factor: _Factor, *groups: list[Label]) -> Expr:
        x = factor.ordered([*batches, *groups[0], *groups[1]])
        merged = (product(sizes[label] for label in group) for group in groups)
        is_matrix = all(len(group) == 1 for group in groups)
        return (
            x if is_matrix else reshape(x, ShapeExpr([*map(sizes.__getitem__, batches), *merged]))
        )

    x = matmul(matrices(a, rows, summed_over), matrices(b, summed_over, columns))
    labels = batches + rows + columns
    if len(rows + columns) > 2:
        x = reshape(x, ShapeExpr(sizes[label] for label in labels))
    return _Factor(x, labels)


class Einsum(Operator, name="einsum"):
    subscripts: str

    operands = ("tensors",)
    domain = "numbers"

    def _terms(self, count: int) -> tuple[list[str], str]:
        """The subscripts of each operand and of the result, which are implicit without "->"."""
        given, arrow, result = self.subscripts.replace(" ", "").partition("->")
        if len(terms := given.split(",")) != count:
            raise ModelError(f"{self.subscripts!r} is for {len(terms)} tensors, not {count}")
        if not arrow:
            once = sorted(c for c in given if c.isalpha() and given.count(c) == 1)
            result = "..." * ("..." in given) + "".join(once)
        return terms, result

    def _plan(
        self, rules: ShapeRules, tensors: Sequence[te.Tensor]
    ) -> tuple[list[list[Label]], list[Label], dict[Label, PrimExpr]]:
        """The labels of each operand and of the result, and the size of each label."""
        terms, last = self._terms(len(tensors))
        inputs = [_labels(term, x.ndim) for term, x in zip(terms, tensors, strict=True)]
        sizes: dict[Label, PrimExpr] = {}
        for labels, x in zip(inputs, tensors, strict=True):
            own: dict[Label, PrimExpr] = {}
            for label, dim in zip(labels, x.shape, strict=True):
                own[label] = rules.equal(own.get(label, dim), dim, f"the dimensions of {label!r}")
            for label, dim in own.items():
                (sizes[label],) = rules.broadcast([sizes.get(label, dim)], [dim])
        result = _labels(last, None, sum(isinstance(label, int) for label in sizes))
        if len(sizes.keys() & result) != len(result):
            raise ModelError(f"the result {last!r} must use labels of the operands, each once")
        return inputs, result, sizes

    def result_rank(self, *ranks: int) -> int:
        _, result = self._terms(len(ranks))
        return UNKNOWN_RANK if "..." in result else len(result)

    def result_shape(self, rules: ShapeRules, tensors: Sequence[te.Tensor]) -> Shape:
        _, result, sizes = self._plan(rules, tensors)
        return [sizes[label] for label in result]

    def decompose(self, builder: Any, tensors: Tuple) -> Expr | None:
        """Contracts pairs, the smallest result first. Pairs that share no label come last."""
        infos = [each.struct_info for each in tensors.fields]
        dtype = self.result_dtype(*(getattr(info, "dtype", "") for info in infos))
        operands = [te.Tensor(known_dims(each), dtype) for each in tensors.fields]
        rules = ShapeRules()
        inputs, result, sizes = self._plan(rules, operands)
        if len(inputs) == 1 and len(result) == len(sizes) < len(inputs[0]):
            return None
        wide = accumulator_of(dtype)
        factors = []
        for x, labels, operand in zip(tensors.fields, inputs, operands, strict=True):
            x = x if wide == dtype else astype(x, wide)
            factors.append(_aligned(rules, _Factor(x, labels), operand.shape, sizes))

        def needed(*done: _Factor) -> set[Label]:
            others = (each for each in factors if not any(each is one for one in done))
            return set(result).union(*(each.labels for each in others))

        def cost(pair: tuple[_Factor, ...]) -> tuple[bool, int]:
            a, b = (set(each.labels) for each in pair)
            left = (sizes[label] for label in (a | b) & needed(*pair))
            return not a & b, math.prod(getattr(size, "value", _TYPICAL_SIZE) for size in left)

        factors = [each.summed(needed(each)) for each in factors]
        while len(factors) > 1:
            a, b = min(combinations(factors, 2), key=cost)
            joined = _contracted(a, b, needed(a, b), result, sizes)
            factors = [each for each in factors if each is not a and each is not b]
            factors.append(joined)
        value = factors[0].ordered(result)
        return value if wide == dtype else astype(value, dtype)

    def compute(self, shape: Dims, tensors: Sequence[te.Tensor]) -> te.Tensor:
        """Only for a diagonal of one operand, with no sum. `decompose` takes care of the rest."""
        (x,) = tensors
        (labels,), result, _ = self._plan(ShapeRules(), tensors)
        return te.compute(shape, lambda *i: x[[i[result.index(k)] for k in labels]], "diagonal")

    def evaluate(self, tensors: Sequence[np.ndarray]) -> Any:
        return np.einsum(self.subscripts, *map(widened_array, tensors))

    def gradient(self, g: Term, y: Term, tensors: Sequence[Term]) -> Any:
        """Only for a diagonal, like `compute`: its positions are the diagonal of all positions."""
        if self.decompose(None, Tuple(each.expr for each in tensors)) is not None:
            return NotImplemented
        (x,), count = tensors, product(tensors[0].shape)
        positions = ops.einsum([ops.arange(count).reshape(x.shape)], self.subscripts)
        return [[ops.grad.take_backward(g, x.reshape([count]), positions).reshape(x.shape)]]


def einsum(operands: Expr | Iterable[Expr], subscripts: str) -> Call:
    """Einstein summation as in NumPy, such as `einsum([a, b], "ij,jk->ik")` for a matmul."""
    return Einsum(subscripts).call(as_tensors(operands))
