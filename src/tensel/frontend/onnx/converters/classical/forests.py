"""Decision trees as ONNX describes them, and their conversion to the tables of `TreeScores`."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tensel.error import ModelError, UnsupportedError
from tensel.relax.op.selection.tree_ensemble import TREES_PER_GROUP, keys_of

# The outcomes of comparing a feature with a node's split, as bits. NaN gives `MISSING`.
LESS, EQUAL, GREATER, MISSING = 1, 2, 4, 8
_MOST_WEIGHTS = 1 << 30


class Forest(NamedTuple):
    """Trees. A root or a branch is the number of an inner node, or `~i` for leaf `i`."""

    roots: np.ndarray
    # For each inner node. `taken` has the outcomes that take the true branch.
    features: np.ndarray
    splits: np.ndarray
    taken: np.ndarray
    if_true: np.ndarray
    if_false: np.ndarray
    leaf_count: int
    # For each weight. A leaf may have any number.
    leaves: np.ndarray
    targets: np.ndarray
    weights: np.ndarray


class _Tests(NamedTuple):
    """Inner nodes that go to the second of their `children` if a key exceeds the split."""

    columns: np.ndarray
    splits: np.ndarray
    children: np.ndarray


def tables_of(forest: Forest, dtype: str, count: int, combiner: str) -> list[np.ndarray]:
    """The operands of `TreeScores`, for features of `dtype` and `count` targets."""
    tests = _as_thresholds(forest, dtype)
    starts, leaf_starts, width = _target_ranges(forest, tests, count)
    # Each group has one first target. A leaf without weights, the last, fills a group up.
    groups: list[list[int]] = []
    for start in np.unique(starts).tolist():
        roots = forest.roots[starts == start]
        padded = np.pad(
            roots, (0, -len(roots) % TREES_PER_GROUP), constant_values=~forest.leaf_count
        )
        groups += ([start, *row] for row in padded.reshape(-1, TREES_PER_GROUP))
    table = np.array(groups, np.int64).reshape(-1, 1 + TREES_PER_GROUP)
    # The children of inner node `i` are rows `2i` and `2i + 1`. The roots follow them.
    shown = np.concatenate([tests.children.ravel(), table[:, 1:].ravel()])
    table[:, 1:] = np.arange(tests.children.size, len(shown)).reshape(-1, TREES_PER_GROUP)
    columns, positions = np.unique(tests.columns, return_inverse=True)
    nodes = np.empty((len(shown), 4), tests.splits.dtype)
    inner, ends = shown[shown >= 0], np.flatnonzero(shown < 0)
    nodes[shown >= 0] = _rows(positions[inner], tests.splits[inner], 2 * inner, -1)
    nodes[ends] = _rows(0, np.iinfo(nodes.dtype).max, ends, ~shown[ends])
    return [columns.astype(np.int64), table, nodes, _weights(forest, leaf_starts, width, combiner)]


def _rows(*columns: np.ndarray | int) -> np.ndarray:
    return np.column_stack(np.broadcast_arrays(*columns))


def _as_thresholds(forest: Forest, dtype: str) -> _Tests:
    """A test for equality becomes two: the first sets the smaller values apart."""
    with np.errstate(over="ignore"):
        rounded = forest.splits.astype(dtype)
    # A split that `dtype` cannot hold equals no value, so the nearest one lies on one side of it.
    nearest = np.select([rounded < forest.splits, rounded > forest.splits], [LESS, GREATER], EQUAL)
    # Against a split that is NaN, only "not equal" holds.
    is_number, is_unequal = ~np.isnan(rounded), forest.taken & (LESS | GREATER) == LESS | GREATER
    taken = np.where(is_number, forest.taken, np.where(is_unequal, -1, forest.taken & MISSING))
    less, equal, greater, missing = (
        np.where(taken & each, forest.if_true, forest.if_false)
        for each in (LESS, nearest, GREATER, MISSING)
    )
    keys = keys_of(np.where(is_number, rounded, np.inf).astype(dtype))
    splits, right = np.where(equal == less, keys, keys - 1), greater.copy()
    # Where all numbers go one way, only NaN may go the other.
    is_constant = (less == equal) & (less == greater)
    splits[is_constant], right[is_constant] = keys_of(np.array(np.inf, dtype)), missing[is_constant]
    twice = np.flatnonzero((less == greater) & ~is_constant)
    right[twice] = len(keys) + np.arange(len(twice))
    first = _Tests(2 * forest.features + (missing == less), splits, np.column_stack([less, right]))
    second = _Tests(2 * forest.features + 1, keys, np.column_stack([equal, greater]))
    return _Tests(*(np.concatenate([a, b[twice]]) for a, b in zip(first, second, strict=True)))


def _target_ranges(forest: Forest, tests: _Tests, count: int) -> tuple[np.ndarray, np.ndarray, int]:
    """The first target of each tree and of each leaf, and how many follow. It refuses a cycle."""
    owners = np.full(len(tests.children) + forest.leaf_count, -1)  # Negative indices are leaves.
    level, trees, is_shared = forest.roots, np.arange(len(forest.roots)), False
    for _ in range(len(tests.children) + 1):
        is_shared |= bool(((owners[level] >= 0) & (owners[level] != trees)).any())
        owners[level] = trees
        is_shared |= bool((owners[level] != trees).any())
        if not (inner := np.unique(level[level >= 0])).size:
            break
        level, trees = tests.children[inner].ravel(), owners[inner].repeat(2)
    else:
        raise ModelError("the branches of a tree form a cycle")
    of_leaves = owners[~np.arange(forest.leaf_count)]
    # The last entry is for leaves that no tree reaches.
    low, high = np.full(len(forest.roots) + 1, count), np.zeros(len(forest.roots) + 1, np.int64)
    np.minimum.at(low, of_leaves[forest.leaves], forest.targets)
    np.maximum.at(high, of_leaves[forest.leaves], forest.targets)
    width = count if is_shared else min(int(np.max(high - low, initial=0)) + 1, count)
    starts = np.minimum(low, count - width)
    return starts[:-1], starts[of_leaves], width


def _weights(forest: Forest, starts: np.ndarray, width: int, combiner: str) -> np.ndarray:
    """Each leaf's weights from its first target on: in float64, as they are summed in sequence."""
    if forest.leaf_count * width > _MOST_WEIGHTS:
        raise UnsupportedError(f"trees with over {_MOST_WEIGHTS:,} pairs of a leaf and a target")
    weights = np.full(
        (forest.leaf_count + 1, width), 0 if combiner == "add" else np.nan, np.float64
    )
    combine = {"add": np.add, "min": np.fmin, "max": np.fmax}[combiner]
    combine.at(weights, (forest.leaves, forest.targets - starts[forest.leaves]), forest.weights)
    return weights
