"""The converter of TreeEnsemble, which turns the trees into the tables of `TreeScores`."""

from __future__ import annotations

import graphlib
from collections.abc import Sequence

import numpy as np

from tensel.error import ModelError, UnsupportedError
from tensel.frontend.building.node import Converter, Node, cast, dtype_of, scalar, shape_of
from tensel.relax import Constant, Expr, op
from tensel.relax.op.math.reductions import accumulator_of
from tensel.relax.op.selection.tree_ensemble import (
    EQUAL,
    FALSE,
    GREATER,
    LESS,
    MISSING,
    TAKEN,
    TRUE,
    TreeScores,
)
from tensel.relax.op.shape_rules import need_rank

_AVERAGE, _SUM, _MIN, _MAX = range(4)
_NONE, _SOFTMAX, _LOGISTIC, _SOFTMAX_ZERO, _PROBIT = range(5)
_MEMBER = 6
# A node's test is a bit set of the outcomes of a comparison that take its true branch. `_OUTCOMES`
# has the set for each of ONNX's `nodes_modes`.
_OUTCOMES = LESS | EQUAL, LESS, GREATER | EQUAL, GREATER, EQUAL, LESS | GREATER, EQUAL


def _check_range(what: str, values: Sequence[int] | np.ndarray, count: int) -> None:
    if any(not 0 <= each < count for each in values):
        raise ModelError(f"{what} must be at least 0 and below {count}")


def _branches(ids: Sequence[int], is_leaf: Sequence[int], leaves: int) -> np.ndarray:
    """One column of branch targets for the table of nodes."""
    targets, ends = np.array(ids, np.int64), np.array(is_leaf, bool)
    _check_range("a branch to a node", targets[~ends], len(ids))
    _check_range("a branch to a leaf", targets[ends], leaves)
    return np.where(ends, ~targets, targets)


def _expand_membership_tests(
    nodes: list[list[int]], splits: list[float], tests: np.ndarray, members: np.ndarray
) -> None:
    """Rewrites each test for set membership, in place, as a chain of tests for equality."""
    sets = [each[~np.isnan(each)] for each in np.split(members, np.isnan(members).nonzero()[0])]
    if len(sets) < len(tests):
        raise ModelError(f"{len(tests)} nodes need a set of members, but there are {len(sets)}")
    for at, values in zip(tests, sets, strict=False):
        if not len(values):
            nodes[at][TAKEN] &= MISSING
            continue
        splits[at] = values[0]
        for value in values[1:]:
            nodes.append(nodes[at].copy())
            splits.append(value)
            nodes[at][FALSE] = len(nodes) - 1


def _post_transform(scores: Expr, transform: int) -> Expr:
    # SOFTMAX_ZERO leaves scores of 0 out of the softmax, and they stay 0.
    if transform == _SOFTMAX_ZERO:
        is_zero = op.equal(scores, scalar(0, scores))
        shares = op.nn.softmax(op.where(is_zero, scalar(-np.inf, scores), scores))
        return op.where(is_zero, scores, shares)
    if transform == _PROBIT:
        raise UnsupportedError("TreeEnsemble with the transform PROBIT")
    if transform == _SOFTMAX:
        return op.nn.softmax(scores)
    return op.sigmoid(scores) if transform == _LOGISTIC else scores


def _tree_ensemble(
    x: Expr,
    *,
    aggregate_function: int,
    post_transform: int,
    tree_roots: list[int],
    nodes_modes: np.ndarray,
    nodes_splits: np.ndarray,
    nodes_featureids: list[int],
    nodes_truenodeids: list[int],
    nodes_trueleafs: list[int],
    nodes_falsenodeids: list[int],
    nodes_falseleafs: list[int],
    leaf_targetids: list[int],
    leaf_weights: np.ndarray,
    n_targets: int | None = None,
    nodes_missing_value_tracks_true: list[int] | None = None,
    membership_values: np.ndarray | None = None,
    nodes_hitrates: object = None,
    node: Node,
) -> Expr:
    need_rank("the input", shape_of(x), 2)
    modes, leaves = nodes_modes.ravel().astype(np.int64), leaf_weights.size
    missing = nodes_missing_value_tracks_true or [0] * len(modes)
    sides = (nodes_truenodeids, nodes_trueleafs), (nodes_falsenodeids, nodes_falseleafs)
    columns = missing, nodes_splits.ravel(), nodes_featureids, *sides[0], *sides[1]
    if {len(each) for each in columns} != {len(modes)} or len(leaf_targetids) != leaves:
        raise ModelError(
            "the lists of the nodes, and those of the leaves, must each be equally long"
        )
    count = max(leaf_targetids, default=0) + 1 if n_targets is None else n_targets
    _check_range("a mode", modes, len(_OUTCOMES))
    _check_range("a root", tree_roots, len(modes))
    _check_range("a target", leaf_targetids, count)
    _check_range("a feature", nodes_featureids, 2**31)
    _check_range("aggregate_function", [aggregate_function], _MAX + 1)
    _check_range("post_transform", [post_transform], _PROBIT + 1)
    needed, given = max(nodes_featureids, default=-1) + 1, shape_of(x)[1]
    node.rules.require(given >= needed, f"the trees need {needed} features, but got {{}}", given)

    # NaN is unequal to everything, so "not equal" holds for it whatever the node says of missing
    # values.
    taken = np.take(_OUTCOMES, modes)
    taken |= (np.array(missing, bool) | (taken == LESS | GREATER)) * MISSING
    branches = [_branches(ids, is_leaf, leaves) for ids, is_leaf in sides]
    nodes = np.column_stack([nodes_featureids, taken, *branches]).tolist()
    try:
        graphlib.TopologicalSorter({at: row[TRUE:] for at, row in enumerate(nodes)}).prepare()
    except graphlib.CycleError:
        raise ModelError("the branches of a tree form a cycle") from None
    splits = nodes_splits.ravel().tolist()
    members = np.zeros(0) if membership_values is None else membership_values.ravel()
    _expand_membership_tests(nodes, splits, np.flatnonzero(modes == _MEMBER), members)

    wide = accumulator_of(dtype_of(x))
    tables = (
        np.array(tree_roots, np.int32),
        np.array(nodes, np.int32).reshape(-1, 4),
        np.array(splits, wide),
        np.array(leaf_targetids, np.int32),
        # In float64, because the trees are summed sequentially.
        leaf_weights.ravel().astype(np.float64),
    )
    combiner = {_MIN: "min", _MAX: "max"}.get(aggregate_function, "add")
    scores = node.emit(TreeScores(count, combiner).call(cast(x, wide), *map(Constant, tables)))
    if aggregate_function == _AVERAGE:
        scores = node.emit(op.divide(scores, scalar(len(tree_roots), scores)))
    scores = node.emit(cast(scores, wide))
    return op.astype(_post_transform(scores, post_transform), dtype_of(x))


CONVERTERS: dict[str, Converter] = {"ai.onnx.ml.TreeEnsemble": _tree_ensemble}
