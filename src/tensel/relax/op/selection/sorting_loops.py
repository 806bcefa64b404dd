"""Merge sort, radix sort and heap selection as portable loop nests, and the order of their keys."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from tensel import tir
from tensel.ir import dtype as dtypes
from tensel.relax.op.portable_nest import PortableNest
from tensel.tir.expr import ExprLike, PrimExpr
from tensel.tir.op import reinterpret

# Heap selection compares this many items with its worst at once, and seldom finds a better one.
_ITEMS_AT_ONCE = 64


def is_less(a: PrimExpr, b: PrimExpr) -> PrimExpr:
    """`a < b` in a total order, in which NaN is greater than every number."""
    return (a < b) | (tir.isnan(b) & (a == a)) if dtypes.is_float(a.dtype) else a < b


def merge_sort(
    nest: PortableNest, count: PrimExpr, precedes: Callable[[PrimExpr, PrimExpr], PrimExpr]
) -> Callable[[PrimExpr], PrimExpr]:
    """Writes a stable bottom-up merge sort of the positions `range(count)`.

    `precedes` compares the items at two positions, and may write statements to do so. Returns a
    function from `k` to the position of the `k`-th item in sorted order.
    """
    # Each pass merges runs from one row of `order` into runs twice as long in the other.
    order = nest.allocate([2, count], "int64", "order")
    with nest.loop(count, "position") as position:
        nest.store(order, [0, position], position)
    # The length of the sorted runs, and the row of `order` that holds them.
    length, sorted_row = nest.variable("length", 1), nest.variable("sorted_row", 0)
    # The next item of the left run, and of the right run.
    heads = nest.allocate([2], "int64", "heads")
    with nest.repeat_while(length < count):
        run, row = nest.let("run", length), nest.let("row", sorted_row)
        with nest.loop(tir.ceildiv(count, run * 2), "pair") as pair:
            begin = nest.let("begin", pair * run * 2)
            middle = nest.let("middle", tir.min(begin + run, count))
            end = nest.let("end", tir.min(middle + run, count))
            nest.store(heads, [0], begin)
            nest.store(heads, [1], middle)
            with nest.loop(end - begin, "step") as step:
                a, b = nest.let("a", heads[0]), nest.let("b", heads[1])
                left = nest.let("left", order[row, tir.min(a, end - 1)])
                right = nest.let("right", order[row, tir.min(b, end - 1)])
                is_right = nest.let("is_right", (a >= middle) | (b < end) & precedes(right, left))
                nest.store(order, [1 - row, begin + step], tir.Select.of(is_right, right, left))
                nest.store(heads, [is_right.astype("int64")], tir.Select.of(is_right, b, a) + 1)
        nest.assign(length, run * 2)
        nest.assign(sorted_row, 1 - row)
    return lambda k: order[sorted_row, k]


def _as_ordered_bits(value: PrimExpr) -> PrimExpr:
    """An unsigned integer that orders as `is_less` does. All NaNs are equal, as are 0 and -0."""
    if not dtypes.is_float(value.dtype):
        is_wide = dtypes.bits(value.dtype) == 64
        bits = value.astype("uint64" if is_wide else "uint32")
        top = tir.const(1 << (63 if is_wide else 31), bits.dtype)
        return bits ^ top if dtypes.is_signed(value.dtype) else bits
    width = dtypes.bits(value.dtype)
    bits, top = reinterpret(f"uint{width}", value), tir.const(1 << width - 1, f"uint{width}")
    ordered = tir.Select.of(value < 0, ~bits, bits | top)
    return tir.Select.of(tir.isnan(value), tir.const((1 << width) - 1, bits.dtype), ordered)


def radix_sort(
    nest: PortableNest, count: PrimExpr, key: Callable[[PrimExpr], PrimExpr], descending: bool
) -> Callable[[PrimExpr], PrimExpr]:
    """Like `merge_sort`, for items that are one number each, which `key` reads.

    It makes one stable pass for each byte in which the keys differ, from the lowest on.
    """
    dtype = _as_ordered_bits(key(count)).dtype
    # Each pass moves the keys and their positions from one row to the other.
    keys, order = (
        nest.allocate([2, count], dtype, "keys"),
        nest.allocate([2, count], "int64", "order"),
    )
    with nest.rows([count]) as (position,):
        bits = _as_ordered_bits(nest.let("key", key(position)))
        nest.store(keys, [0, position], ~bits if descending else bits)
        nest.store(order, [0, position], position)
    differing = nest.variable("differing", tir.const(0, dtype))
    with nest.loop(count, "k") as k:
        nest.assign(differing, differing | keys[0, k] ^ keys[0, 0])
    sorted_row, places = nest.variable("sorted_row", 0), nest.allocate([256], "int64", "places")

    def digit(bits: PrimExpr, byte: PrimExpr) -> PrimExpr:
        return (bits >> (byte * 8).astype(dtype) & 255).astype("int64")

    with nest.loop(dtypes.itemsize(dtype), "byte") as byte, nest.when(digit(differing, byte) != 0):
        row = nest.let("row", sorted_row)
        with nest.rows([256]) as (value,):
            nest.store(places, [value], 0)
        with nest.loop(count, "k") as k:
            seen = places[nest.let("digit", digit(keys[row, k], byte))]
            nest.assign(seen, seen + 1)
        total = nest.variable("total", 0)
        with nest.loop(256, "value") as value:
            size = nest.let("size", places[value])
            nest.store(places, [value], total)
            nest.assign(total, total + size)
        with nest.loop(count, "k") as k:
            bits = nest.let("bits", keys[row, k])
            cursor = places[nest.let("digit", digit(bits, byte))]
            place = nest.let("place", cursor)
            nest.assign(cursor, place + 1)
            nest.store(keys, [1 - row, place], bits)
            nest.store(order, [1 - row, place], order[row, k])
        nest.assign(sorted_row, 1 - row)
    return lambda k: order[sorted_row, k]


def select_first(
    nest: PortableNest, count: PrimExpr, key: Callable[[PrimExpr], PrimExpr], descending: bool
) -> Callable[[PrimExpr], PrimExpr]:
    """Like `radix_sort`, but finds only the first item, by two reductions."""

    def rank(k: PrimExpr) -> PrimExpr:
        bits = _as_ordered_bits(key(k))
        return ~bits if descending else bits

    least, first = nest.variable("least", rank(count - 1)), nest.variable("first", count - 1)
    with nest.rows([count]) as (k,):
        nest.assign(least, tir.min(least, rank(k)))
    best = nest.let("best", least)
    with nest.rows([count]) as (k,):
        nest.assign(first, tir.min(first, tir.Select.of(rank(k) == best, k, count)))
    return lambda k: first


class Entry(NamedTuple):
    """An item of a `Heap`: the value that orders it, and where it stands in the operand."""

    key: PrimExpr
    position: PrimExpr


Order = Callable[[Entry, Entry], PrimExpr]


class Heap:
    """Writes a binary heap. `is_above` says which of two entries belongs nearer the top.

    The caller keeps count of the entries, and gives that `size` to each method.
    """

    def __init__(self, nest: PortableNest, capacity: PrimExpr, dtype: str, is_above: Order) -> None:
        self._nest, self._is_above = nest, is_above
        self.keys = nest.allocate([capacity], dtype, "keys")
        self.positions = nest.allocate([capacity], "int64", "positions")

    def put(self, place: ExprLike, entry: Entry) -> None:
        """Stores an entry, and does not restore the order."""
        self._nest.store(self.keys, [place], entry.key)
        self._nest.store(self.positions, [place], entry.position)

    def _get(self, place: ExprLike) -> Entry:
        key = self._nest.let("key", self.keys[place])
        return Entry(key, self._nest.let("position", self.positions[place]))

    def heapify(self, size: PrimExpr) -> None:
        parents = self._nest.let("parents", size // 2)
        with self._nest.loop(parents, "step") as step:
            self.sift_down(self._get(parents - 1 - step), parents - 1 - step, size)

    def pop(self, size: PrimExpr) -> Entry:
        """Moves the top entry to the last place, which is then outside the heap, and returns it."""
        top, last = self._get(0), self._get(size - 1)
        self.sift_down(last, 0, size - 1)
        self.put(size - 1, top)
        return top

    def sift_down(self, entry: Entry, start: ExprLike, size: PrimExpr) -> None:
        """Drops the entry at `start`, and inserts `entry` there or below."""
        nest, is_above = self._nest, self._is_above
        hole = nest.variable("hole", start)
        is_sinking = nest.variable("is_sinking", tir.const(True))
        with nest.repeat_while(is_sinking & (hole * 2 + 1 < size)):
            left = nest.let("left", hole * 2 + 1)
            right = nest.let("right", tir.min(left + 1, size - 1))
            is_right = is_above(self._get(right), self._get(left))
            place = nest.let("child", tir.Select.of(is_right, right, left))
            child = self._get(place)
            with nest.when(is_above(child, entry)):
                self.put(hole, child)
                nest.assign(hole, place)
            with nest.otherwise():
                nest.assign(is_sinking, False)
        self.put(hole, entry)


def heap_select(
    nest: PortableNest,
    count: PrimExpr,
    wanted: PrimExpr,
    key: Callable[[PrimExpr], PrimExpr],
    precedes: Callable[[PrimExpr, PrimExpr], PrimExpr],
) -> Callable[[PrimExpr], PrimExpr]:
    """Like `merge_sort`, but finds only the first `wanted` items, which must be at least one.

    `key` reads the item at a position, and `precedes` compares two keys. The best items so far form
    a heap with the worst of them on top, so most items cost one comparison. A heapsort then orders
    them.
    """

    def is_worse(a: Entry, b: Entry) -> PrimExpr:
        return precedes(b.key, a.key) | ~precedes(a.key, b.key) & (b.position < a.position)

    heap = Heap(nest, wanted, key(wanted).dtype, is_worse)
    with nest.loop(wanted, "position") as position:
        heap.put(position, Entry(key(position), position))
    heap.heapify(wanted)
    with nest.loop(tir.ceildiv(count - wanted, _ITEMS_AT_ONCE), "block") as block:
        first = wanted + block * _ITEMS_AT_ONCE
        size, worst = tir.min(count - first, _ITEMS_AT_ONCE), nest.let("worst", heap.keys[0])
        better = nest.variable("better", tir.const(0, "int32"))
        with nest.rows([size]) as (k,):
            nest.assign(better, better + precedes(key(first + k), worst).astype("int32"))
        with nest.when(better > 0), nest.loop(size, "k") as k:
            entry = Entry(nest.let("key", key(first + k)), first + k)
            with nest.when(precedes(entry.key, heap.keys[0])):
                heap.sift_down(entry, 0, wanted)
    with nest.loop(wanted - 1, "done") as done:
        heap.pop(wanted - done)
    return lambda k: heap.positions[k]
