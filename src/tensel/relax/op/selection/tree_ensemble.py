"""Ensembles of decision trees. The trees are tables, so the code does not grow with the forest.

A branch on a tree's test would often be mispredicted. So a step has no branch,

    node = nodes[node, CHILDREN] + (keys[nodes[node, COLUMN]] > nodes[node, SPLIT])

and several trees step together, so that each hides the latency of the others' loads. A leaf is its
own first child, and no key exceeds its split, so a tree that has finished stays where it is.
"""

from __future__ import annotations

import operator
from functools import reduce
from typing import Any

import numpy as np

from tensel import te, tir
from tensel.ir import dtype as dtypes
from tensel.relax.op.definition import Shape, in_domain
from tensel.relax.op.portable_nest import NestOperator, PortableNest
from tensel.relax.op.shape_rules import ShapeRules, among, need_rank
from tensel.tir.expr import PrimExpr
from tensel.tir.op import reinterpret

# The columns of the table of nodes. `LEAF` is a row of the weights, or -1 for an inner node.
COLUMN, SPLIT, CHILDREN, LEAF = range(4)
TREES_PER_GROUP = 8
_KEY_DTYPES = {"float32": "int32", "float64": "int64"}


def keys_of(values: np.ndarray) -> np.ndarray:
    """Integers that order as the floats do, with 0 for both zeros. NaN's key means nothing."""
    bits = values.view(_KEY_DTYPES[values.dtype.name])
    return np.where(bits < 0, -(bits & np.iinfo(bits.dtype).max), bits)


def _key(value: PrimExpr, is_nan_least: PrimExpr) -> PrimExpr:
    bits = reinterpret(_KEY_DTYPES[value.dtype], value)
    least, most = (tir.const(each, bits.dtype) for each in dtypes.integer_range(bits.dtype))
    of_nan = tir.Select.of(is_nan_least, least, most)
    return tir.Select.of(value != value, of_nan, tir.Select.of(bits < 0, -(bits & most), bits))


class TreeScores(NestOperator, name="tree_scores"):
    """Finds each row's leaf in every tree, and combines the leaves' weights for each target.

    Besides the rows of features, it takes four tables, whose indices it trusts:

    - `columns`: for each key that nodes compare, twice its feature, plus 1 if NaN is the least key
      and not the greatest;
    - `groups`: for each group of trees, the first target of their leaves, and their roots;
    - `nodes`: as above;
    - `weights`: each leaf's weights for consecutive targets.

    "min" and "max" ignore weights that are NaN, and give NaN where they find no other.
    """

    target_count: int
    combiner: str

    operands = ("tensor", "tensor", "tensor", "tensor", "tensor")
    fixed_rank = 2

    def result_dtype(self, *operands: str) -> str:
        x, columns, groups, nodes, weights = operands
        among("the combiner", self.combiner, ("add", "min", "max"))
        if x and nodes:
            wanted = _KEY_DTYPES[among("the dtype of the features", x, _KEY_DTYPES)]
            among("the dtype of the nodes", nodes, [wanted])
        in_domain("integers", columns, groups)
        return in_domain("floats", weights)

    def result_shape(self, rules: ShapeRules, x: te.Tensor, *tables: te.Tensor) -> Shape:
        columns, groups, nodes, weights = (each.shape for each in tables)
        need_rank("the columns", columns, 1)
        for matrix in x.shape, groups, nodes, weights:
            need_rank("the features, groups, nodes and weights", matrix, 2)
        rules.same_shape([groups[1], nodes[1]], [1 + TREES_PER_GROUP, 4], "the tables' widths")
        return x.shape[0], self.target_count

    def _combine(self, a: PrimExpr, b: PrimExpr) -> PrimExpr:
        if self.combiner == "add":
            return a + b
        return tir.Select.of((a != a) | (b < a if self.combiner == "min" else b > a), b, a)

    @property
    def _identity(self) -> float:
        return 0.0 if self.combiner == "add" else np.nan

    def write(
        self, nest: PortableNest, scores: te.Tensor, *operands: te.Tensor, rows_per_task: int = 1
    ) -> None:
        """A task takes `rows_per_task` rows through each group of trees in turn."""
        x, columns, groups, nodes, weights = operands
        with nest.tasks(tir.ceildiv(x.shape[0], rows_per_task), "task") as task:
            first = task * rows_per_task
            rows = tir.min(x.shape[0] - first, rows_per_task)
            keys = nest.allocate([rows_per_task, columns.shape[0]], nodes.dtype, "keys")
            with nest.rows([rows, columns.shape[0]]) as (i, c):
                column = nest.let("column", columns[c].astype("int64"))
                value = nest.let("value", x[first + i, column >> 1])
                nest.store(keys, [i, c], _key(value, (column & 1) == 1))
            with nest.rows([rows, self.target_count]) as (i, target):
                nest.store(scores, [first + i, target], self._identity)
            with nest.grid([groups.shape[0], rows]) as (group, i):
                roots = [groups[group, 1 + tree] for tree in range(TREES_PER_GROUP)]
                leaves = _walk(nest, roots, nodes, keys, i)
                start = nest.let("start", groups[group, 0].astype("int64"))
                with nest.loop(weights.shape[1], "target") as target:
                    score = scores[first + i, start + target]
                    total = score
                    for leaf in leaves:
                        total = nest.let("total", self._combine(total, weights[leaf, target]))
                    nest.assign(score, total)

    def evaluate(self, x: np.ndarray, *tables: np.ndarray) -> Any:
        columns, groups, nodes, weights = tables
        values, limits = np.ascontiguousarray(x[:, columns >> 1]), np.iinfo(nodes.dtype)
        of_nan = np.where(columns & 1, limits.min, limits.max)
        keys, rows = np.where(np.isnan(values), of_nan, keys_of(values)), np.arange(len(x))
        scores = np.full((len(x), self.target_count), self._identity, weights.dtype)
        combine = {"add": np.add, "min": np.fmin, "max": np.fmax}[self.combiner]
        for start, *roots in groups:
            own = scores[:, start : start + weights.shape[1]]
            for root in roots:
                at = nodes[np.full(len(x), root)].T
                while (at[LEAF] < 0).any():
                    at = nodes[at[CHILDREN] + (keys[rows, at[COLUMN]] > at[SPLIT])].T
                combine(own, weights[at[LEAF]], out=own)
        return scores


def _walk(
    nest: PortableNest, roots: list[PrimExpr], nodes: te.Tensor, keys: tir.Buffer, row: PrimExpr
) -> list[PrimExpr]:
    """Steps all trees until each is at a leaf, and gives those leaves."""
    places = [nest.variable("node", root.astype("int64")) for root in roots]
    with nest.repeat_while(reduce(operator.or_, (nodes[at, LEAF] for at in places)) < 0):
        for at in places:
            goes_right = keys[row, nodes[at, COLUMN].astype("int64")] > nodes[at, SPLIT]
            nest.assign(at, nodes[at, CHILDREN].astype("int64") + goes_right.astype("int64"))
    return [nest.let("leaf", nodes[at, LEAF].astype("int64")) for at in places]
