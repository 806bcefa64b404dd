"""The converters of tree ensembles: TreeEnsemble, and its older classifier and regressor."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tensel.error import ModelError
from tensel.frontend.building.node import Converter, Node, dtype_of, scalar, shape_of
from tensel.frontend.onnx.converters.classical.forests import (
    EQUAL,
    GREATER,
    LESS,
    MISSING,
    Forest,
    tables_of,
)
from tensel.frontend.onnx.converters.classical.scores import (
    TRANSFORMS,
    as_rows,
    best_label,
    both_classes,
    label_above,
    transformed,
)
from tensel.relax import Constant, Expr, op
from tensel.relax.op.selection.tree_ensemble import TreeScores
from tensel.relax.op.shape_rules import among, need_rank

# TreeEnsemble names the items of these tuples by their positions.
_AGGREGATES = "AVERAGE", "SUM", "MIN", "MAX"
_MODES = tuple(f"BRANCH_{each}" for each in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ", "MEMBER"))
# For each mode, the outcomes that take the true branch. NaN is unequal to everything.
_TAKEN = LESS | EQUAL, LESS, GREATER | EQUAL, GREATER, EQUAL, LESS | GREATER | MISSING, EQUAL
_MEMBER = _MODES.index("BRANCH_MEMBER")


def _in_range(what: str, values: Any, count: int) -> np.ndarray:
    array = np.asarray(values, np.int64)
    if ((array < 0) | (array >= count)).any():
        raise ModelError(f"{what} must be at least 0 and below {count}")
    return array


def _check_lengths(what: str, *lists: Any) -> None:
    if len(set(map(len, lists))) > 1:
        raise ModelError(f"the lists of the {what} must be equally long")


def _taken(modes: np.ndarray, missing_is_true: Any) -> np.ndarray:
    found: np.ndarray = np.take(_TAKEN, modes) | np.asarray(missing_is_true, bool) * MISSING
    return found


def _scores(x: Expr, forest: Forest, count: int, aggregate: str, node: Node) -> Expr:
    """In float64. A target that no leaf of a row names has the score 0."""
    needed = int(_in_range("a feature", forest.features, 2**31).max(initial=-1)) + 1
    given = shape_of(x)[1]
    node.rules.require(given >= needed, f"the trees need {needed} features, but got {{}}", given)
    _in_range("a target", forest.targets, _in_range("the number of targets", count, 2**31).item())
    combiner = {"MIN": "min", "MAX": "max"}.get(among("aggregate", aggregate, _AGGREGATES), "add")
    tables = map(Constant, tables_of(forest, dtype_of(x), count, combiner))
    node.emit_requirements()
    scores = node.emit(TreeScores(count, combiner).call(x, *tables))
    if aggregate == "AVERAGE":
        return node.emit(op.divide(scores, scalar(len(forest.roots), scores)))
    if aggregate == "SUM":
        return scores
    return node.emit(op.where(op.isnan(scores), scalar(0, scores), scores))


def _with_sets_expanded(forest: Forest, tests: np.ndarray, members: np.ndarray) -> Forest:
    """Each test for set membership becomes a chain of tests for equality."""
    sets = [each[~np.isnan(each)] for each in np.split(members, np.isnan(members).nonzero()[0])]
    if len(sets) < len(tests):
        raise ModelError(f"{len(tests)} nodes need a set of members, but there are {len(sets)}")
    splits, if_false = forest.splits.tolist(), forest.if_false.tolist()
    origins = list(range(len(splits)))
    for at, values in zip(tests, sets, strict=False):
        splits[at] = values[0] if len(values) else np.nan
        for value in values[1:]:
            origins.append(at)
            splits.append(value)
            if_false.append(if_false[at])
            if_false[at] = len(origins) - 1
    copied = {name: getattr(forest, name)[origins] for name in ("features", "taken", "if_true")}
    return forest._replace(splits=np.array(splits), if_false=np.array(if_false), **copied)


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
    modes, leaves = _in_range("a mode", nodes_modes.ravel(), len(_MODES)), leaf_weights.size
    missing = nodes_missing_value_tracks_true or [0] * len(modes)
    sides = (nodes_truenodeids, nodes_trueleafs), (nodes_falsenodeids, nodes_falseleafs)
    splits, weights = (each.ravel().astype(np.float64) for each in (nodes_splits, leaf_weights))
    _check_lengths("nodes", modes, missing, splits, nodes_featureids, *sides[0], *sides[1])
    _check_lengths("leaves", leaf_targetids, weights)

    def branches(ids: list[int], is_leaf: list[int]) -> np.ndarray:
        targets, ends = np.array(ids, np.int64), np.array(is_leaf, bool)
        _in_range("a branch to a node", targets[~ends], len(ids))
        _in_range("a branch to a leaf", targets[ends], leaves)
        return np.where(ends, ~targets, targets)

    forest = Forest(
        _in_range("a root", tree_roots, len(modes)),
        np.array(nodes_featureids, np.int64),
        splits,
        _taken(modes, missing),
        branches(*sides[0]),
        branches(*sides[1]),
        leaves,
        np.arange(leaves),
        np.array(leaf_targetids, np.int64),
        weights,
    )
    if (tests := np.flatnonzero(modes == _MEMBER)).size:
        members = np.zeros(0) if membership_values is None else membership_values.ravel()
        forest = _with_sets_expanded(forest, tests, members.astype(np.float64))
    count = max(leaf_targetids, default=0) + 1 if n_targets is None else n_targets
    aggregate = _AGGREGATES[_in_range("aggregate_function", aggregate_function, len(_AGGREGATES))]
    transform = TRANSFORMS[_in_range("post_transform", post_transform, len(TRANSFORMS))]
    scores = _scores(as_rows(x, node), forest, count, aggregate, node)
    return op.astype(transformed(scores, transform), dtype_of(x))


def _reals(given: Mapping[str, Any], name: str) -> np.ndarray:
    """An attribute that is a list of float32, or else a tensor, which may hold float64."""
    return np.asarray(given.get(f"{name}_as_tensor", given.get(name, ())), np.float64).ravel()


def _listed_forest(given: Mapping[str, Any], prefix: str) -> Forest:
    """The trees of the older operators, which name each node by its tree's id and its own."""
    trees, ids, features, if_true, if_false = (
        np.array(given.get(f"nodes_{name}", ()), np.int64)
        for name in ("treeids", "nodeids", "featureids", "truenodeids", "falsenodeids")
    )
    weight_trees, weight_ids, targets = (
        np.array(given.get(f"{prefix}_{name}", ()), np.int64)
        for name in ("treeids", "nodeids", "ids")
    )
    splits, weights = _reals(given, "nodes_values"), _reals(given, f"{prefix}_weights")
    names, missing = given.get("nodes_modes", ()), given.get("nodes_missing_value_tracks_true")
    missing = np.array(missing or [0] * len(names))
    _check_lengths("nodes", trees, ids, features, if_true, if_false, splits, names, missing)
    _check_lengths("weights", weight_trees, weight_ids, targets, weights)
    known = [*_MODES[:_MEMBER], "LEAF"]
    codes = {name: known.index(among("a mode", name, known)) for name in dict.fromkeys(names)}
    modes = np.array([codes[name] for name in names], np.int64)
    inner = modes != known.index("LEAF")
    numbers = np.where(inner, np.cumsum(inner) - 1, -np.cumsum(~inner))

    def full_ids(tree_ids: np.ndarray, node_ids: np.ndarray) -> Any:
        return _in_range("a tree's id", tree_ids, 2**31) << 32 | _in_range("an id", node_ids, 2**32)

    listed, order = np.unique(full_ids(trees, ids), return_index=True)
    if len(listed) < len(ids) or not len(ids):
        raise ModelError("there must be nodes, and no two in a tree may have one id")

    def find(tree_ids: np.ndarray, node_ids: np.ndarray) -> Any:
        wanted = full_ids(tree_ids, node_ids)
        places = np.searchsorted(listed, wanted).clip(max=len(listed) - 1)
        if (listed[places] != wanted).any():
            raise ModelError("a branch or a weight names a node that its tree lacks")
        return np.take(numbers, order[places])

    weighted = find(weight_trees, weight_ids)
    at_leaf = weighted < 0  # Old converters also gave weights to inner nodes.
    return Forest(
        numbers[np.unique(trees, return_index=True)[1]],  # A tree's root is listed first.
        features[inner],
        splits[inner],
        _taken(modes[inner], missing[inner]),
        find(trees[inner], if_true[inner]),
        find(trees[inner], if_false[inner]),
        int((~inner).sum()),
        ~weighted[at_leaf],
        targets[at_leaf],
        weights[at_leaf],
    )


def _with_base(scores: Expr, base: np.ndarray, count: int, node: Node) -> Expr:
    if len(base) not in (0, count):
        raise ModelError(f"{count} scores cannot have {len(base)} base values")
    return node.emit(op.add(scores, Constant(base))) if len(base) else scores


def _regressor(
    x: Expr, *, aggregate_function: str, post_transform: str, node: Node, **given: Any
) -> Expr:
    forest = _listed_forest(given, "target")
    count = given.get("n_targets", int(forest.targets.max(initial=0)) + 1)
    scores = _scores(as_rows(x, node), forest, count, aggregate_function, node)
    scores = _with_base(scores, _reals(given, "base_values"), count, node)
    return op.astype(transformed(scores, post_transform), "float32")


def _classifier(
    x: Expr,
    *,
    post_transform: str,
    classlabels_int64s: Sequence[int] = (),
    node: Node,
    **given: Any,
) -> list[Expr]:
    """With two classes, the leaves may weigh only one, and then give the score of the second.

    That score is a probability if no weight is negative and no transform follows, else a margin.
    """
    if not classlabels_int64s:
        raise ModelError("needs class labels, which can be strings only in the main graph")
    forest, base = _listed_forest(given, "class"), _reals(given, "base_values")
    labels, x = classlabels_int64s, as_rows(x, node)
    if len(labels) == 2 and len(np.unique(forest.targets)) == 1:
        score = _scores(x, forest._replace(targets=forest.targets * 0), 1, "SUM", node)
        score = _with_base(score, base[-1:], 1, node)
        score = node.emit(op.astype(score, dtype_of(x)))
        total = float((forest.weights >= 0).all() and post_transform in ("NONE", "PROBIT"))
        label, scores = label_above(score, total / 2, labels), both_classes(score, total, node)
    else:
        scores = _with_base(_scores(x, forest, len(labels), "SUM", node), base, len(labels), node)
        # Rounded first, so that the label is that of the largest score that the caller sees.
        scores = node.emit(op.astype(scores, dtype_of(x)))
        label = best_label(scores, labels)
    return [label, op.astype(transformed(scores, post_transform), "float32")]


CONVERTERS: dict[str, Converter] = {
    "ai.onnx.ml.TreeEnsemble": _tree_ensemble,
    "ai.onnx.ml.TreeEnsembleClassifier": _classifier,
    "ai.onnx.ml.TreeEnsembleRegressor": _regressor,
}
