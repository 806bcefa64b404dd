"""Sampling of tokens. Probabilities have the shape (batch, vocabulary), and all else (count, 1).

The randomness is an input: `uniform_sample` holds numbers from 0 to 1. `sample_indices` says from
which row each sample is drawn; without it, sample `i` comes from row `i`.
"""

from __future__ import annotations

import math

from tensel.frontend.nn.op import arithmetic, movement
from tensel.frontend.nn.op.arithmetic import where
from tensel.frontend.nn.op.calls import relax_op
from tensel.frontend.nn.tensor import Tensor
from tensel.relax import op

__all__ = [
    "multinomial_from_uniform",
    "renormalize_top_p_top_k_prob",
    "sample_top_p_top_k_from_sorted_prob",
]


def _rows(x: Tensor, sample_indices: Tensor | None) -> Tensor:
    if sample_indices is None:
        return x
    return movement.take(x, movement.squeeze(sample_indices, 1), axis=0)


def _positions(prob: Tensor) -> Tensor:
    return movement.arange(prob.shape[1], dtype="int64")


def _first_above(prob: Tensor, threshold: Tensor) -> Tensor:
    """In each row, the first position at which the running sum exceeds the threshold.

    A position of probability 0 is never chosen. If rounding leaves the whole sum too small, the
    result is the last position that can be.
    """
    positions, is_possible = _positions(prob), prob > 0
    last = arithmetic.max(where(is_possible, positions, 0), 1, keepdims=True)
    is_above = relax_op(op.logical_and, is_possible, arithmetic.cumsum(prob, 1) > threshold)
    return arithmetic.min(where(is_above, positions, last), 1, keepdims=True)


def _is_kept(sorted_prob: Tensor, top_p: Tensor, top_k: Tensor) -> Tensor:
    """True for the fewest leading tokens whose sum reaches `top_p`: from one to `top_k` of them."""
    positions = _positions(sorted_prob)
    before = arithmetic.cumsum(sorted_prob, 1, exclusive=True)
    limits = before < top_p.astype(before.dtype), positions < top_k.astype("int64")
    is_kept: Tensor = relax_op(op.logical_or, relax_op(op.logical_and, *limits), positions < 1)
    return is_kept


def _widened(x: Tensor) -> Tensor:
    """Running sums of 16-bit floats would be too coarse to tell small probabilities apart."""
    return x if x.dtype == "float64" else x.astype("float32")


def multinomial_from_uniform(
    prob: Tensor,
    uniform_sample: Tensor,
    sample_indices: Tensor | None = None,
    dtype: str = "int64",
    name: str = "multinomial_from_uniform",
) -> Tensor:
    """Draws a token for each uniform sample. Each row of `prob` sums to 1."""
    rows = _widened(_rows(prob, sample_indices))
    return arithmetic.astype(_first_above(rows, uniform_sample.astype(rows.dtype)), dtype, name)


def sample_top_p_top_k_from_sorted_prob(
    sorted_prob: Tensor,
    sorted_index: Tensor,
    top_p: Tensor,
    top_k: Tensor,
    uniform_sample: Tensor,
    sample_indices: Tensor | None = None,
) -> Tensor:
    """Draws among the likeliest tokens. Rows are in falling order, with `sorted_index` as ids."""
    prob = _widened(sorted_prob)
    kept = _rows(where(_is_kept(prob, top_p, top_k), prob, 0), sample_indices)
    threshold = uniform_sample.astype(prob.dtype) * arithmetic.sum(kept, 1, keepdims=True)
    candidates = _rows(sorted_index, sample_indices)
    tokens: Tensor = relax_op(op.gather_elements, candidates, _first_above(kept, threshold), axis=1)
    return tokens


def renormalize_top_p_top_k_prob(
    prob: Tensor, sorted_prob: Tensor, top_p: Tensor, top_k: Tensor
) -> Tensor:
    """Zeroes all that is less likely than the last token kept, and scales each row to sum to 1."""
    is_kept = _is_kept(_widened(sorted_prob), top_p, top_k)
    cutoff = arithmetic.min(where(is_kept, sorted_prob, math.inf), 1, keepdims=True)
    kept = where(prob < cutoff, 0, prob)
    return kept / arithmetic.sum(kept, 1, keepdims=True)
