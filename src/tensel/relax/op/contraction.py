"""Sums of products in Einstein's notation."""

from __future__ import annotations

import operator
import re
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from tensel import te
from tensel.error import ModelError
from tensel.relax.expr import Call, Expr
from tensel.relax.op.definition import Operator, Shape
from tensel.relax.op.elementwise import in_domain
from tensel.relax.op.shape_rules import ShapeRules, as_tensors, broadcast_indices
from tensel.relax.op.statistical import converted, widened, widened_array
from tensel.relax.struct_info import UNKNOWN_RANK, Dims
from tensel.tir.expr import PrimExpr

_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")

# A letter, or for an axis under "..." how many of those follow it.
Label = str | int


def _labels(term: str, rank: int | None, spread: int = 0) -> list[Label]:
    """The label of each axis of an operand of some rank, or of the result."""
    if (match := _TERM.fullmatch(term)) is None:
        raise ModelError(f"{term!r} is not letters with at most one '...'")
    before, dots, after = match.groups()
    hidden = spread if rank is None else rank - len(before + after)
    if hidden < 0 or (hidden and not dots):
        raise ModelError(f"{term!r} cannot label {len(before + after) + hidden} axes")
    return [*before, *reversed(range(hidden)), *after]


class Einsum(Operator, name="einsum"):
    subscripts: str

    operands = ("tensors",)

    def _terms(self, count: int) -> tuple[list[str], str]:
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
        """The labels of each operand, those of the result, and the size of each label."""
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

    def result_dtype(self, *operands: str) -> str:
        return in_domain("numbers", *operands)

    def result_rank(self, *ranks: int) -> int:
        _, result = self._terms(len(ranks))
        return UNKNOWN_RANK if "..." in result else len(result)

    def result_shape(self, rules: ShapeRules, tensors: Sequence[te.Tensor]) -> Shape:
        _, result, sizes = self._plan(rules, tensors)
        return [sizes[label] for label in result]

    def compute(self, shape: Dims, tensors: Sequence[te.Tensor]) -> te.Tensor:
        inputs, result, sizes = self._plan(ShapeRules(), tensors)
        loops = {k: te.reduce_axis((0, n), f"k_{k}") for k, n in sizes.items() if k not in result}

        def at(*outer: PrimExpr) -> PrimExpr:
            index = dict(zip(result, outer, strict=True)) | {k: a.var for k, a in loops.items()}

            def factor(x: te.Tensor, labels: list[Label]) -> PrimExpr:
                full = [sizes[label] for label in labels]
                return widened(x[broadcast_indices([index[k] for k in labels], x.shape, full)])

            return te.sum(reduce(operator.mul, map(factor, tensors, inputs)), loops.values())

        return converted(te.compute(shape, at, "einsum"), tensors[0].dtype)

    def evaluate(self, tensors: Sequence[np.ndarray]) -> Any:
        return np.einsum(self.subscripts, *map(widened_array, tensors))


def einsum(operands: Expr | Iterable[Expr], subscripts: str) -> Call:
    """As NumPy's: products of elements, summed over the labels that the result lacks."""
    return Einsum(subscripts).call(as_tensors(operands))
