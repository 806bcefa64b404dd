"""The tools of operators' shape rules: conditions on dimensions, axes, and broadcasting."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from functools import reduce
from itertools import accumulate, zip_longest
from typing import Any, NamedTuple, TypeVar

from tensel import tir
from tensel.arith import Analyzer
from tensel.error import ModelError
from tensel.importing.lazy import lazy_attribute
from tensel.ir.expr import RelaxExpr
from tensel.ir.traversal import substitute
from tensel.relax.struct_info import Dims, ShapeExpr, TensorStructInfo, as_dims
from tensel.tir.analysis import uses, variables
from tensel.tir.expr import ExprLike, IntImm, PrimExpr, is_constant
from tensel.tir.notation import format_expr
from tensel.tir.op import broadcast_dim

Choice = TypeVar("Choice", str, int)


class Requirement(NamedTuple):
    """A condition left for run time. `{0}`, `{1}`, ... in the message stand for `values`."""

    condition: PrimExpr
    message: str
    values: tuple[PrimExpr, ...]


def as_template(text: str) -> str:
    """Escapes the braces in `text`, so that it can be part of a `Requirement`'s message."""
    return text.replace("{", "{{").replace("}", "}}")


class ShapeRules:
    """Collects the conditions of one shape rule.

    A condition that is provably true is dropped, a false one raises `ModelError`, and any other is
    added to `pending`, to be checked at run time.
    """

    def __init__(self) -> None:
        self.pending: list[Requirement] = []
        # Symbols that stand for unknown sizes. A result whose shape uses one has only a rank.
        self.unknown: set[tir.Var] = set()
        self._shapes: list[PrimExpr] = []

    def unknown_size(self) -> PrimExpr:
        size = tir.SizeVar("?", "int64")
        self.unknown.add(size)
        return size

    def assume_shape(self, dims: Iterable[PrimExpr]) -> None:
        """Lets later proofs assume that these dimensions are not negative."""
        self._shapes.extend(dims)
        vars(self).pop("analyzer", None)

    @lazy_attribute
    def analyzer(self) -> Analyzer:
        """An analyser with the assumptions of `assume_shape`. It is built on first use."""
        analyzer = Analyzer()
        analyzer.assume_shape(dict.fromkeys(self._shapes))
        return analyzer

    def simplify(self, shape: Iterable[ExprLike]) -> Dims:
        return tuple(map(self._simplified, as_dims(shape)))

    def _simplified(self, dim: PrimExpr) -> PrimExpr:
        """Most dimensions pass unchanged through many operators, so each is simplified once."""
        if isinstance(dim, (IntImm, tir.Var)) or "_is_simplified" in vars(dim):
            return dim
        simpler = self.analyzer.simplify(dim)
        simpler._assign(_is_simplified=True)
        return simpler

    def running_sums(self, dims: Iterable[PrimExpr]) -> Dims:
        """0, then the prefix sums of the dimensions. Each is simplified, to keep it shallow."""
        zero: PrimExpr = IntImm("int64", 0)
        return tuple(accumulate(dims, lambda a, b: self.simplify([a + b])[0], initial=zero))

    def same(self, a: ExprLike, b: ExprLike) -> bool:
        """Whether two dimensions are provably equal."""
        return a is b or bool(a == b) or self.analyzer.can_prove_equal(a, b)

    def require(self, condition: PrimExpr | bool, message: str, *values: ExprLike) -> None:
        """Requires `condition` to hold. Each `{}` in the message shows one of `values`."""
        verdict = is_constant(condition, 1) or self.analyzer.decide(condition)
        if verdict:
            return
        dims = self.simplify(values)
        if verdict is False:
            raise ModelError(message.format(*map(format_expr, dims)))
        symbolic = tuple(dim for dim in dims if not isinstance(dim, IntImm))
        slots = iter(range(len(symbolic)))
        shown = (
            format_expr(dim) if isinstance(dim, IntImm) else f"{self.label(dim)}{{{next(slots)}}}"
            for dim in dims
        )
        simplified = self.analyzer.simplify(condition)
        self.pending.append(Requirement(simplified, message.format(*shown), symbolic))

    def require_size(self, dim: PrimExpr) -> None:
        self.require(dim >= 0, "a dimension cannot be negative, but got {}", dim)

    def require_groups(self, channels: PrimExpr, groups: int, what: str = "groups") -> None:
        """Requires that the channels divide evenly into groups, which errors call `what`."""
        need_at_least(f"the number of {what}", groups, 1)
        message = f"{{}} channels do not divide into {groups} {what}"
        self.require(channels % groups == 0, message, channels)

    def label(self, dim: PrimExpr) -> str:
        """The text, such as "n + 1 = ", that precedes a symbolic value in an error message."""
        return f"{as_template(format_expr(dim))} = "

    def equal(self, a: ExprLike, b: ExprLike, what: str) -> PrimExpr:
        """Requires two dimensions to be equal, and returns one: a constant or known one if any."""
        a, b = as_dims([a, b])
        if not self.same(a, b):
            self.require(a == b, f"{what} must agree, but got {{}} and {{}}", a, b)
        return b if isinstance(b, IntImm) or (self.unknown and uses(a, self.unknown)) else a

    def same_shape(self, a: Sequence[ExprLike], b: Sequence[ExprLike], what: str) -> Dims:
        """Applies `equal` to each axis of two shapes, which must have the same rank."""
        if len(a) != len(b):
            raise ModelError(f"the ranks of {what} must agree, but got {len(a)} and {len(b)}")
        return tuple(
            self.equal(x, y, f"the dimensions of {what}") for x, y in zip(a, b, strict=True)
        )

    def broadcast(self, *shapes: Sequence[PrimExpr]) -> Dims:
        """The shape that NumPy's broadcasting gives."""
        one = IntImm("int64", 1)
        columns = zip_longest(*map(reversed, shapes), fillvalue=one)
        return tuple(reduce(self._broadcast_dims, column) for column in columns)[::-1]

    def broadcast_to(self, shape: Sequence[PrimExpr], target: Sequence[ExprLike]) -> None:
        """Requires that `shape` broadcasts to exactly `target`."""
        if len(shape) > len(target):
            raise ModelError(f"cannot broadcast rank {len(shape)} to rank {len(target)}")
        for dim, full in zip(shape[::-1], target[::-1], strict=False):
            self.require((dim == full) | (dim == 1), "cannot broadcast {} to {}", dim, full)

    def _broadcast_dims(self, a: PrimExpr, b: PrimExpr) -> PrimExpr:
        if is_constant(b, 1) or self.same(a, b):
            return a
        if is_constant(a, 1):
            return b
        self.require((a == b) | (a == 1) | (b == 1), "cannot broadcast {} against {}", a, b)
        for result, other in (a, b), (b, a):
            if self._is_one_only_with(result, other):
                return result
        return broadcast_dim(a, b)

    def _is_one_only_with(self, dim: PrimExpr, other: PrimExpr) -> bool:
        """Whether `dim` being 1 means that `other` is too, as for `n` and `min(n, 512)`."""
        if isinstance(dim, tir.Var) and dim in variables(other):
            return self.same(substitute(other, {dim: IntImm("int64", 1)}), 1)
        return self.analyzer.can_prove(dim != 1)


def constant_size(dim: PrimExpr) -> int:
    """A dimension that an operator's shape rule has found to be a constant."""
    assert isinstance(dim, IntImm)
    return dim.value


def broadcast_indices(
    indices: Sequence[PrimExpr], shape: Sequence[PrimExpr], result: Sequence[PrimExpr]
) -> list[PrimExpr]:
    """The index into an operand of `shape` for the element at `indices` of the broadcast result.

    If a symbolic dimension may be 1, its index is multiplied by 0 or 1 at run time.
    """
    rules = ShapeRules()
    skipped = len(result) - len(shape)
    found = []
    for index, dim, full in zip(indices[skipped:], shape, result[skipped:], strict=True):
        found.append(index if rules.same(dim, full) else index * (dim != 1).astype(index.dtype))
    return found


def replaced(items: Sequence[Any], axis: int, item: Any) -> tuple[Any, ...]:
    """A copy of a shape or an index with `item` at `axis`, which must not be negative."""
    return *items[:axis], item, *items[axis + 1 :]


def among(what: str, choice: Choice, choices: Collection[Choice]) -> Choice:
    """Returns `choice` if it is one of `choices`, and otherwise raises `ModelError`."""
    if choice not in choices:
        raise ModelError(f"{what} must be one of {', '.join(map(repr, choices))}, not {choice!r}")
    return choice


def need_rank(what: str, shape: Sequence[object], rank: int) -> None:
    if len(shape) != rank:
        raise ModelError(f"{what} must have rank {rank}, not {len(shape)}")


def need_least_rank(what: str, shape: Sequence[object], least: int) -> None:
    need_at_least(f"the rank of {what}", len(shape), least)


def need_at_least(what: str, number: int, least: int) -> None:
    if number < least:
        raise ModelError(f"{what} must be at least {least}, not {number}")


def normalize_axis(axis: int, rank: int) -> int:
    """`axis` counted from the front."""
    if not -rank <= axis < rank:
        raise ModelError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def normalize_optional_axis(axis: int | None, rank: int) -> int:
    """Like `normalize_axis`. None stands for the only axis of a vector."""
    if axis is None and rank != 1:
        raise ModelError(f"needs an axis, because the data has rank {rank}")
    return normalize_axis(axis or 0, rank)


def normalize_axes(axes: Iterable[int], rank: int) -> list[int]:
    """Distinct axes, counted from the front, in the order given."""
    given = list(axes)
    normalized = [normalize_axis(axis, rank) for axis in given]
    if len(set(normalized)) != len(normalized):
        raise ModelError(f"the axes {given} name an axis twice")
    return normalized


def as_axes(axes: int | Iterable[int]) -> tuple[int, ...]:
    """One axis or several as a tuple, the form in which attributes store them."""
    return tuple(map(int, axes)) if isinstance(axes, Iterable) else (int(axes),)


def as_shape(shape: RelaxExpr | Iterable[ExprLike]) -> RelaxExpr:
    """A shape as an operand."""
    return shape if isinstance(shape, RelaxExpr) else ShapeExpr(shape)


def as_tensors(tensors: RelaxExpr | Iterable[RelaxExpr]) -> Any:
    """A tuple of tensors as an operand. A lone tensor is a tuple of one."""
    if not isinstance(tensors, RelaxExpr):
        return list(tensors)
    return [tensors] if isinstance(tensors.struct_info_, TensorStructInfo) else tensors
