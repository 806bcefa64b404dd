"""Converters of the numeric operators that prepare features for classical machine learning."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from tensel import tir
from tensel.error import ModelError, UnsupportedError
from tensel.frontend.building.indices import require_non_negative
from tensel.frontend.building.node import Converter, Node, cast, dtype_of, shape_of
from tensel.ir import dtype as dtypes
from tensel.relax import Constant, Expr, ShapeExpr, const, op
from tensel.relax.op.shape_rules import among
from tensel.tir.op import product


def _extract(x: Expr, indices: Expr, *, node: Node) -> Expr:
    """As in ONNX's reference and ONNX Runtime, a vector gives a matrix of one row."""
    chosen = op.take(x, op.flatten(require_non_negative(node, indices)), -1)
    return op.expand_dims(chosen, [0]) if len(shape_of(x)) == 1 else chosen


def _binarize(x: Expr, *, threshold: float) -> Expr:
    return op.astype(op.greater(cast(x, "float64"), const(threshold, "float64")), dtype_of(x))


def _float_dtype(x: Expr) -> str:
    """The dtype to compute in: float32 for float32, and float64 for all others."""
    return "float32" if dtype_of(x) == "float32" else "float64"


def _scale(
    x: Expr, *, offset: Sequence[float] = (0,), scale: Sequence[float] = (1,), node: Node
) -> Expr:
    result = cast(x, _float_dtype(x))
    for apply, values in (op.subtract, offset), (op.multiply, scale):
        vector = Constant(np.array(values, _float_dtype(x)).squeeze())
        node.rules.broadcast_to(shape_of(vector), shape_of(x))
        result = apply(result, vector)
    return op.astype(result, "float32")


def _normalize(x: Expr, *, norm: str) -> Expr:
    real = cast(x, _float_dtype(x))
    divisors = {
        "MAX": op.max(real, [-1], True),
        "L1": op.sum(op.abs(real), [-1], True),
        "L2": op.sqrt(op.sum(op.square(real), [-1], True)),
    }
    divisor = divisors[among("norm", norm, divisors)]
    is_zero = op.equal(divisor, const(0, _float_dtype(x)))
    return op.astype(op.where(is_zero, real, op.divide(real, divisor)), "float32")


def _look_up(x: Expr, keys: np.ndarray, values: np.ndarray, default: Any) -> Expr:
    """Maps each element of `x` to the value of its key, by binary search.

    If a key is repeated, the last one wins. NaN matches a key that is NaN.
    """
    distinct, last = np.unique(keys[::-1], return_index=True)
    table = Constant(np.append(values[::-1][last], np.array(default).astype(values.dtype)))
    below, up_to = (op.bucketize(x, Constant(distinct), right=right) for right in (False, True))
    return op.take(
        table, op.where(op.less(below, up_to), below, const(len(last), "int64")), 0, "clip"
    )


def _encode_labels(
    x: Expr,
    *,
    default_int64: int,
    default_float: float = -0.0,
    default_tensor: Any = None,
    **given: Any,
) -> Expr:
    if any(name.endswith("_strings") for name in given):
        raise UnsupportedError("LabelEncoder with strings, in a subgraph or as in its first opset")

    def only(side: str) -> np.ndarray:
        kinds = {f"{side}_floats": np.float32, f"{side}_int64s": np.int64, f"{side}_tensor": None}
        found = [np.asarray(given[name], kind) for name, kind in kinds.items() if name in given]
        if len(found) != 1:
            raise ModelError(f"needs one list of {side}, not {len(found)}")
        return found[0].ravel()

    keys, values = only("keys"), only("values")
    if len(keys) != len(values) or keys.dtype.name != dtype_of(x):
        raise ModelError(f"needs a key of {dtype_of(x)} for each value")
    default = default_float if dtypes.is_float(values.dtype.name) else default_int64
    if default_tensor is not None and default_tensor.size != 1:
        raise ModelError(f"needs one default, not {default_tensor.size}")
    return _look_up(x, keys, values, default if default_tensor is None else default_tensor)


def _impute(
    x: Expr,
    *,
    replaced_value_float: float,
    replaced_value_int64: int,
    imputed_value_floats: Sequence[float] = (),
    imputed_value_int64s: Sequence[int] = (),
    node: Node,
) -> Expr:
    is_float = dtypes.is_float(dtype_of(x))
    replaced = replaced_value_float if is_float else replaced_value_int64
    if not (values := imputed_value_floats if is_float else imputed_value_int64s):
        raise ModelError(f"needs imputed values for {dtype_of(x)}")
    imputed = Constant(np.array(values, dtype_of(x)).squeeze())
    node.rules.broadcast_to(shape_of(imputed), shape_of(x))
    is_missing = op.isnan(x) if replaced != replaced else op.equal(x, const(replaced, dtype_of(x)))
    return op.where(is_missing, imputed, x)


def _encode_one_hot(x: Expr, *, zeros: int, cats_int64s: Sequence[int] = (), node: Node) -> Expr:
    if not cats_int64s:
        raise ModelError("needs categories")
    positions = {category: position for position, category in enumerate(cats_int64s)}
    found = node.emit(_look_up_integers(node.emit(cast(x, "int64")), positions, -1))
    if not zeros:
        unknown = op.sum(op.astype(op.less(found, const(0, "int64")), "int64"))
        count = node.single(node.emit(unknown), "a count")
        node.rules.require(count == 0, "{} values are in none of the categories", count)
    is_hot = op.equal(op.expand_dims(found, [-1]), Constant(np.arange(len(cats_int64s))))
    return op.astype(is_hot, "float32")


def _vectorize_features(*inputs: Expr, inputdimensions: Sequence[int] = (), node: Node) -> Expr:
    """Each input's rows are cut or padded with zeros to their stated length, and then joined."""
    if len(inputs) != len(inputdimensions) or min(inputdimensions) < 0:
        raise ModelError("needs a length for each input")

    def part(x: Expr, length: int) -> Expr:
        rows, *rest = shape_of(x if len(shape_of(x)) > 1 else node.emit(op.expand_dims(x, [0])))
        matrix = op.reshape(op.astype(x, "float32"), ShapeExpr([rows, product(rest)]))
        padded = op.nn.pad(matrix, pad_width=[0, 0, 0, length])
        return op.strided_slice(padded, [1], [0], [length], assume_inbound=True)

    return op.concat(list(map(part, inputs, inputdimensions)), 1)


def _tf_idf_vectorizer(
    x: Expr,
    *,
    mode: str,
    min_gram_length: int,
    max_gram_length: int,
    max_skip_count: int,
    ngram_counts: list[int],
    ngram_indexes: list[int],
    pool_int64s: list[int] | None = None,
    pool_strings: object = None,
    weights: list[float] | None = None,
    node: Node,
) -> Expr:
    """Counts the n-grams of the pool in each row.

    The pool forms a trie. All start positions and skip distances walk it together, one level at a
    time: `state` holds the trie node that each has reached, or 0 once it has fallen off.
    """
    if pool_strings is not None:
        raise UnsupportedError("TfIdfVectorizer with strings")
    among("the mode", mode, ("TF", "IDF", "TFIDF"))
    grams = _split_pool(pool := pool_int64s or [], ngram_counts)
    if not grams or {len(ngram_indexes), len(weights or grams)} != {len(grams)}:
        raise ModelError(f"the pool has {len(grams)} n-grams, and each needs an index and a weight")
    if min(ngram_indexes) < 0 or max_skip_count < 0 or not 1 <= min_gram_length <= max_gram_length:
        raise ModelError("an index, the skip count or a length of the n-grams is out of range")
    among("the rank of the input", len(shape := shape_of(x)), (1, 2))
    rows, length, width = shape[0] if shape[1:] else 1, shape[-1], max(ngram_indexes) + 1
    # Words of the pool are numbered from 1, and all others are 0, which ends a walk. A 0 is also
    # appended to each row, so that walks end there.
    words = {word: number for number, word in enumerate(dict.fromkeys(pool), 1)}
    text = _look_up_integers(op.reshape(cast(x, "int64"), ShapeExpr([rows, length])), words, 0)
    text = node.emit(op.concat([text, op.zeros([rows, 1], "int64")], 1))
    steps = op.expand_dims(op.arange(1, tir.min(length, max_skip_count) + 2), [1])
    counts: Expr = op.zeros([rows, width + 1], "int64")
    prefixes: dict[tuple[int, ...], int] = {(): 0}
    state: Expr = const(0, "int64")
    for size in range(1, min(max_gram_length, len(ngram_counts)) + 1):
        longer = dict.fromkeys(gram[:size] for gram in grams if len(gram) >= size)
        codes = (prefixes[each[:-1]] * (len(words) + 1) + words[each[-1]] for each in longer)
        edges = {code: number for number, code in enumerate(codes, 1)}
        prefixes = {each: number for number, each in enumerate(longer, 1)}
        ahead = (
            op.multiply(steps, const(size - 1, "int64")) if size > 1 else op.zeros([1, 1], "int64")
        )
        word = op.take(text, op.add(ahead, op.arange(length)), 1, "clip")
        code = op.add(op.multiply(state, const(len(words) + 1, "int64")), word)
        state = node.emit(_look_up_integers(code, edges, 0))
        if size >= min_gram_length:
            pairs = zip(grams, ngram_indexes, strict=True)
            columns = {prefixes[gram]: index for gram, index in pairs if len(gram) == size}
            places = (
                op.expand_dims(op.arange(rows), [1, 2]),
                _look_up_integers(state, columns, width),
            )
            counts = node.emit(op.index_put(counts, places, const(1, "int64"), True))
    counts = op.astype(op.strided_slice(counts, [1], [0], [width]), "float32")
    counts = op.reshape(counts, ShapeExpr([*shape[:-1], width]))
    if mode == "IDF":
        counts = op.minimum(counts, const(1, "float32"))
    if mode == "TF" or weights is None:
        return counts
    factors = np.ones(width, np.float32)
    factors[ngram_indexes] = weights
    return op.multiply(counts, Constant(factors))


def _split_pool(pool: list[int], starts: list[int]) -> list[tuple[int, ...]]:
    """The n-grams of a pool, in which those of length n begin at `starts[n - 1]`."""
    grams: list[tuple[int, ...]] = []
    for size, (start, end) in enumerate(pairwise([*starts, len(pool)]), 1):
        if not 0 <= start <= end or (end - start) % size:
            raise ModelError(f"ngram_counts does not cut the pool into whole {size}-grams")
        grams += (tuple(pool[at : at + size]) for at in range(start, end, size))
    return grams


def _look_up_integers(x: Expr, table: dict[int, int], default: int) -> Expr:
    keys, values = (np.array(list(side), np.int64) for side in (table, table.values()))
    return _look_up(x, keys, values, default)


CONVERTERS: dict[str, Converter] = {
    "TfIdfVectorizer": _tf_idf_vectorizer,
    "ai.onnx.ml.ArrayFeatureExtractor": _extract,
    "ai.onnx.ml.Binarizer": _binarize,
    "ai.onnx.ml.FeatureVectorizer": _vectorize_features,
    "ai.onnx.ml.Imputer": _impute,
    "ai.onnx.ml.OneHotEncoder": _encode_one_hot,
    "ai.onnx.ml.LabelEncoder": _encode_labels,
    "ai.onnx.ml.Normalizer": _normalize,
    "ai.onnx.ml.Scaler": _scale,
}
