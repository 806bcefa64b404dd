"""Attention over a key-value cache that is kept in pages, for tokens of several sequences at once.

Both operators take these operands:

- `heads` (tokens, query heads + 2 * key heads, features), in float32: the queries, keys and values.
- `places` (tokens, 2), in int64: each token's sequence, and its position in that.
- `page_table` (sequences, pages), in int64: where in the cache each page of a sequence is.
- `cache` (pages, key heads, 2, features * PAGE), in float32 or float16. A page holds its keys as
  (features, PAGE), so that a vector of scores needs no sum across lanes, and its values as
  (PAGE, features).

Sequences, positions and pages are clamped to their ranges.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from tensel import te, tir
from tensel.error import ModelError
from tensel.relax.op.definition import Operator, Shape
from tensel.relax.op.linalg.packed_linear import clamped
from tensel.relax.op.portable_nest import NestOperator, PortableNest
from tensel.relax.op.shape_rules import ShapeRules, constant_size, need_at_least, need_rank
from tensel.relax.struct_info import Dims
from tensel.tir.expr import ExprLike, PrimExpr
from tensel.weights.pages import PAGE

KEYS, VALUES = 0, 1


class Paged(NamedTuple):
    """The operands, with the index arithmetic that every definition of the operators needs."""

    heads: te.Tensor
    places: te.Tensor
    page_table: te.Tensor
    cache: te.Tensor

    @property
    def key_heads(self) -> int:
        return constant_size(self.cache.shape[1])

    @property
    def query_heads(self) -> int:
        return constant_size(self.heads.shape[1]) - 2 * self.key_heads

    @property
    def features(self) -> int:
        return constant_size(self.heads.shape[2])

    def sequence(self, token: PrimExpr) -> PrimExpr:
        return clamped(self.places[token, 0], self.page_table.shape[0])

    def position(self, token: PrimExpr) -> PrimExpr:
        return clamped(self.places[token, 1], self.page_table.shape[1] * PAGE)

    def page(self, sequence: PrimExpr, position: PrimExpr) -> PrimExpr:
        return clamped(self.page_table[sequence, position // PAGE], self.cache.shape[0])

    def key(self, page: PrimExpr, head: PrimExpr, slot: ExprLike, feature: ExprLike) -> PrimExpr:
        return self.cache[page, head, KEYS, tir.const(PAGE, "int64") * feature + slot]

    def value(self, page: PrimExpr, head: PrimExpr, slot: ExprLike, feature: ExprLike) -> PrimExpr:
        return self.cache[page, head, VALUES, tir.const(self.features, "int64") * slot + feature]

    def check_shapes(self, rules: ShapeRules) -> None:
        for name, rank in zip(self._fields, (3, 2, 2, 4), strict=True):
            need_rank(name, getattr(self, name).shape, rank)
        if rules.unknown:  # The rule runs again when every size has a name.
            return
        if not all(isinstance(x, tir.IntImm) for x in (*self.heads.shape[1:], self.cache.shape[1])):
            raise ModelError("the numbers of heads and features must be constants")
        sizes = self.key_heads, self.query_heads, self.features
        need_at_least("the number of heads and of features", min(sizes), 1)
        if self.query_heads % self.key_heads:
            raise ModelError(f"{self.query_heads} heads cannot share {self.key_heads} of keys")
        rules.same_shape(self.places.shape, [self.heads.shape[0], 2], "the places and the tokens")
        rules.same_shape(self.cache.shape[2:], [2, self.features * PAGE], "the pages and the heads")
        for size in *self.page_table.shape, self.cache.shape[0]:
            rules.require(size > 0, "the cache and its table must have a page")


def _cache_dtype(*operands: str) -> str:
    allowed = ["float32"], ["int64"], ["int64"], ["float32", "float16"]
    if any(found and found not in each for found, each in zip(operands, allowed, strict=True)):
        raise ModelError(f"cannot take {', '.join(operands)}")
    return operands[-1]


def _pages_of(place: np.ndarray, page_table: np.ndarray, count: int) -> tuple[np.ndarray, int]:
    """The pages of a token's sequence, and its position."""
    sequence, position = place.clip(0, [len(page_table) - 1, page_table.shape[1] * PAGE - 1])
    return page_table[sequence].clip(0, count - 1), int(position)


class StoreInPages(NestOperator, name="store_in_pages"):
    """The cache with the tokens' keys and values in their places. It overwrites its operand.

    No two tokens may have the same place in the cache: a GPU stores them in no particular order.
    """

    operands, like = ("tensor",) * 4, 3
    overwrites_last_operand = True
    fixed_rank = 4

    def result_dtype(self, *operands: str) -> str:
        return _cache_dtype(*operands)

    def check_shapes(self, rules: ShapeRules, *operands: te.Tensor) -> None:
        Paged(*operands).check_shapes(rules)

    def write(self, nest: PortableNest, cache: te.Tensor, *operands: te.Tensor) -> None:
        paged = Paged(*operands)._replace(cache=cache)
        heads, key_heads = paged.heads, paged.key_heads
        with nest.tasks(key_heads, "head") as head, nest.loop(heads.shape[0], "token") as token:
            position = nest.let("position", paged.position(token))
            page = nest.let("page", paged.page(paged.sequence(token), position))
            own, slot = paged.query_heads + head, nest.let("slot", position % PAGE)
            with nest.loop(paged.features, "f") as f:
                nest.assign(
                    paged.key(page, head, slot, f), heads[token, own, f].astype(cache.dtype)
                )
            with nest.rows([paged.features]) as (f,):
                value = heads[token, own + key_heads, f].astype(cache.dtype)
                nest.assign(paged.value(page, head, slot, f), value)

    def evaluate(self, *arrays: np.ndarray) -> Any:
        heads, places, page_table, cache = arrays
        result, (count, key_heads, *_) = cache.copy(), cache.shape
        for token, place in zip(heads, places, strict=True):
            pages, position = _pages_of(place, page_table, count)
            page, slot = result[pages[position // PAGE]], position % PAGE
            keys, values = token[-2 * key_heads : -key_heads], token[-key_heads:]
            page[:, KEYS, slot::PAGE] = keys
            page[:, VALUES, slot * keys.shape[1] : (slot + 1) * keys.shape[1]] = values
        return result


class PagedAttention(Operator, name="paged_attention"):
    """Causal attention of each token's queries, over a cache that has the tokens' own keys already.

    The result is (tokens, query heads, features).
    """

    scale: float
    # How many positions a query sees, its own included, or 0 for all.
    window: int

    operands = ("tensor",) * 4
    fixed_rank = 3

    def result_dtype(self, *operands: str) -> str:
        _cache_dtype(*operands)
        return "float32"

    def result_shape(self, rules: ShapeRules, *operands: te.Tensor) -> Shape:
        need_at_least("the window", self.window, 0)
        (paged := Paged(*operands)).check_shapes(rules)
        tokens, heads, features = paged.heads.shape
        return tokens, heads - 2 * paged.cache.shape[1], features

    def first_seen(self, position: PrimExpr) -> PrimExpr:
        """The earliest position that a query sees."""
        return tir.max(position + 1 - self.window, 0) if self.window else tir.const(0, "int64")

    def compute(self, shape: Dims, *operands: te.Tensor) -> te.Tensor:
        paged, nest = Paged(*operands), PortableNest()

        def body(result: te.Tensor) -> tir.Stmt:
            with nest.tasks(shape[0] * shape[1], "query") as query:
                self._attend(nest, paged, result, query // shape[1], query % shape[1])
            return nest.finish()

        (result,) = te.tensor.extern([(shape, "float32")], body, "result")
        return result

    def _attend(
        self, nest: PortableNest, paged: Paged, result: te.Tensor, token: PrimExpr, head: PrimExpr
    ) -> None:
        """One query's softmax, online, key by key."""
        features, zero = paged.features, tir.const(0, "float32")
        shared = nest.let("key_head", head // (paged.query_heads // paged.key_heads))
        last = nest.let("last", paged.position(token))
        first = nest.let("first", self.first_seen(last))
        peak, total = nest.variable("peak", zero - np.inf), nest.variable("total", zero)
        with nest.rows([features]) as (f,):
            nest.store(result, [token, head, f], 0)
        with nest.loop(last + 1 - first, "seen") as seen:
            page = nest.let("page", paged.page(paged.sequence(token), first + seen))
            slot, score = nest.let("slot", (first + seen) % PAGE), nest.variable("score", zero)
            with nest.loop(features, "f") as f:
                key = paged.key(page, shared, slot, f).astype("float32")
                nest.assign(score, score + paged.heads[token, head, f] * self.scale * key)
            new_peak = nest.let("new_peak", tir.max(peak, score))
            kept = nest.let("kept", tir.exp(peak - new_peak))
            weight = nest.let("weight", tir.exp(score - new_peak))
            nest.assign(peak, new_peak)
            nest.assign(total, total * kept + weight)
            with nest.rows([features]) as (f,):
                value = paged.value(page, shared, slot, f).astype("float32")
                nest.store(result, [token, head, f], result[token, head, f] * kept + weight * value)
        with nest.rows([features]) as (f,):
            nest.store(result, [token, head, f], result[token, head, f] / total)

    def evaluate(self, *arrays: np.ndarray) -> Any:
        heads, places, page_table, cache = arrays
        key_heads, features = cache.shape[1], heads.shape[2]
        result = heads[:, : -2 * key_heads].astype(np.float64)
        for queries, place in zip(result, places, strict=True):
            pages, position = _pages_of(place, page_table, len(cache))
            held = cache[pages].astype(np.float64).swapaxes(0, 1)
            keys = held[:, :, KEYS].reshape(key_heads, -1, features, PAGE).swapaxes(2, 3)
            seen = slice(max(position + 1 - self.window, 0) if self.window else 0, position + 1)
            keys, values = (
                each.reshape(key_heads, -1, features)[:, seen]
                for each in (keys, held[:, :, VALUES])
            )
            scores = queries.reshape(key_heads, -1, features) @ keys.swapaxes(1, 2) * self.scale
            weights = np.exp(scores - scores.max(-1, keepdims=True))
            queries[...] = (weights / weights.sum(-1, keepdims=True) @ values).reshape(-1, features)
        return result
