"""Ensembles of decision trees. The trees are tables, so the code does not grow with the forest."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensel import te, tir
from tensel.relax.op.definition import Shape, in_domain
from tensel.relax.op.movement.scatters import COMBINERS
from tensel.relax.op.portable_nest import NestOperator, PortableNest
from tensel.relax.op.shape_rules import ShapeRules, among, need_rank
from tensel.tir.expr import PrimExpr

# The outcomes of comparing a feature with a node's split, as bits. NaN gives `MISSING`.
LESS, EQUAL, GREATER, MISSING = 1, 2, 4, 8
# The columns of the table of nodes: the feature to compare, the outcomes that take the true branch,
# and the two branches. A branch to leaf `i` is stored as `~i`, which is negative.
FEATURE, TAKEN, TRUE, FALSE = range(4)


def _checked(nest: PortableNest, name: str, index: PrimExpr, size: PrimExpr) -> PrimExpr:
    """An index that was read from a table."""
    index = nest.let(name, index.astype("int64"))
    nest.require((index >= 0) & (index < size), f"{name} {{0}} is not one of {{1}}", index, size)
    return index


class TreeScores(NestOperator, name="tree_scores"):
    """Finds each row's leaf in every tree, and combines the leaves' weights for each target.

    Operands: the rows of features, each tree's root, the table of nodes, each node's split, and
    each leaf's target and weight. A target that no leaf of a row names has the score 0.
    """

    target_count: int
    combiner: str

    operands = ("tensor", "tensor", "tensor", "tensor", "tensor", "tensor")
    fixed_rank = 2

    def result_dtype(self, *operands: str) -> str:
        x, roots, nodes, splits, targets, weights = operands
        among("the combiner", self.combiner, ("add", "min", "max"))
        in_domain("numbers", x, splits)
        in_domain("integers", roots, nodes, targets)
        return in_domain("floats", weights)

    def result_shape(self, rules: ShapeRules, x: te.Tensor, *tables: te.Tensor) -> Shape:
        roots, nodes, splits, targets, weights = (each.shape for each in tables)
        need_rank("the features", x.shape, 2)
        for vector in roots, splits, targets:
            need_rank("the roots, the splits and the targets", vector, 1)
        rules.same_shape(nodes, [*splits, 4], "the nodes and their splits")
        rules.same_shape(targets, weights, "the targets and the weights")
        return x.shape[0], self.target_count

    def write(
        self, nest: PortableNest, scores: te.Tensor, *operands: te.Tensor, rows_per_task: int = 1
    ) -> None:
        """A task takes `rows_per_task` rows through each tree in turn."""
        x, roots, nodes, splits, targets, weights = operands
        (length, count), (combine, _) = scores.shape, COMBINERS[self.combiner]

        def leaf_of(row: PrimExpr, tree: PrimExpr) -> PrimExpr:
            at = nest.variable("at", roots[tree])
            with nest.repeat_while(at >= 0):
                here = _checked(nest, "node", at, nodes.shape[0])
                feature = _checked(nest, "feature", nodes[here, FEATURE], x.shape[1])
                value, split = nest.let("value", x[row, feature]), splits[here]
                outcome = tir.const(MISSING, nodes.dtype)
                tests = (value < split, LESS), (value == split, EQUAL), (value > split, GREATER)
                for holds, bit in tests:
                    outcome = tir.Select.of(holds, tir.const(bit, nodes.dtype), outcome)
                is_true = (nodes[here, TAKEN] & outcome) != 0
                nest.assign(at, tir.Select.of(is_true, nodes[here, TRUE], nodes[here, FALSE]))
            return _checked(nest, "leaf", -1 - at, targets.shape[0])

        with nest.tasks(tir.ceildiv(length, rows_per_task), "task") as task:
            first = task * rows_per_task
            rows = tir.min(length - first, rows_per_task)
            is_scored = nest.allocate([rows_per_task, count], "bool", "is_scored")
            with nest.grid([rows, count]) as (i, column):
                nest.store(scores, [first + i, column], 0)
                nest.store(is_scored, [i, column], False)
            with nest.grid([roots.shape[0], rows]) as (tree, i):
                leaf = leaf_of(first + i, tree)
                target, weight = _checked(nest, "target", targets[leaf], count), weights[leaf]
                score = scores[first + i, target]
                nest.assign(
                    score, tir.Select.of(is_scored[i, target], combine(score, weight), weight)
                )
                nest.store(is_scored, [i, target], True)

    def evaluate(self, x: np.ndarray, *tables: np.ndarray) -> Any:
        roots, nodes, splits, targets, weights = tables
        (_, combine), rows = COMBINERS[self.combiner], np.arange(len(x))
        scores = np.zeros((len(x), self.target_count), weights.dtype)
        is_scored = np.zeros(scores.shape, bool)
        for root in roots:
            at = np.full(len(x), root)
            while (walks := at >= 0).any():
                node, split = nodes[at[walks]].T, splits[at[walks]]
                value = x[walks, node[FEATURE]]
                tests = [value < split, value == split, value > split]
                outcome = np.select(tests, [LESS, EQUAL, GREATER], MISSING)
                at[walks] = np.where(node[TAKEN] & outcome, node[TRUE], node[FALSE])
            cells, weight = (rows, targets[~at]), weights[~at]
            scores[cells] = np.where(is_scored[cells], combine(scores[cells], weight), weight)
            is_scored[cells] = True
        return scores
