"""The lattice of struct info: subtyping, least upper bounds, and erasure of symbols.

Struct info is a *base* of another if it describes every value that the other does:

    R.Object  >  R.Tensor(ndim=2)  >  R.Tensor((n, 4), "float32")

A *slot* is a place in struct info that holds a scalar expression: a dimension, or a scalar's value.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import IntEnum
from typing import Any

from tensel import tir
from tensel.arith import Analyzer
from tensel.ir.expr import RelaxExpr, StructInfo
from tensel.ir.memo import remembered
from tensel.ir.traversal import substitute
from tensel.relax.struct_info import (
    UNKNOWN_RANK,
    Dims,
    FuncStructInfo,
    ObjectStructInfo,
    PrimStructInfo,
    ShapeExpr,
    ShapeStructInfo,
    TensorStructInfo,
    TupleStructInfo,
    dims_of,
)
from tensel.tir.analysis import variables
from tensel.tir.expr import PrimExpr


class BaseCheckResult(IntEnum):
    """The outcome of a subtype check, from worst to best. The names are TVM's."""

    FAIL_L0 = 0  # No value fits both.
    FAIL_L1 = 1  # The derived struct info lacks a kind, dtype, rank or device that the base has.
    FAIL_L2 = 2  # The answer depends on sizes or values that are known only at run time.
    PASS = 3


_DISJOINT, _TOO_GENERAL, _UNPROVED, _PASS = BaseCheckResult


def _check_dim(base: PrimExpr, derived: PrimExpr, shape: Dims = ()) -> BaseCheckResult:
    """Compares two slots. The dimensions of `shape` are known not to be negative."""
    if base is derived:
        return _PASS
    if isinstance(base, tir.IntImm | tir.FloatImm) and type(base) is type(derived):
        return _PASS if base == derived else _DISJOINT
    if base == derived:
        return _PASS
    analyzer = Analyzer()
    analyzer.assume_shape(shape)
    return _PASS if analyzer.can_prove_equal(base, derived) else _UNPROVED


def _check_dims(base: Dims | None, derived: Dims | None) -> BaseCheckResult:
    if base is None:
        return _PASS
    if derived is None:
        return _UNPROVED
    pairs = zip(base, derived, strict=False)
    return min((_check_dim(*pair, derived) for pair in pairs), default=_PASS)


def _check_static(base: object, derived: object, unknown: object) -> BaseCheckResult:
    """Compares a dtype, a rank or a device. `unknown` is the value that means any."""
    if base in (unknown, derived):
        return _PASS
    return _TOO_GENERAL if derived == unknown else _DISJOINT


def _check_shape(base: RelaxExpr | None, derived: RelaxExpr | None) -> BaseCheckResult:
    if base is None or base is derived:
        return _PASS
    if isinstance(base, ShapeExpr) and isinstance(derived, ShapeExpr):
        return _check_dims(base.values, derived.values)
    return _UNPROVED


def struct_info_base_check(base: StructInfo, derived: StructInfo) -> BaseCheckResult:
    """Whether `base` describes every value that `derived` does, and if not, why."""
    if base is derived or isinstance(base, ObjectStructInfo):
        return _PASS
    match base, derived:
        case TensorStructInfo() as a, TensorStructInfo() as b:
            for static in (
                (a.dtype, b.dtype, ""),
                (a.ndim, b.ndim, -1),
                (a.vdevice, b.vdevice, None),
            ):
                if (result := _check_static(*static)) != _PASS:
                    return result
            return _check_shape(a.shape, b.shape)
        case ShapeStructInfo() as a, ShapeStructInfo() as b:
            result = _check_static(a.ndim, b.ndim, UNKNOWN_RANK)
            return _check_dims(a.values, b.values) if result == _PASS else result
        case PrimStructInfo() as a, PrimStructInfo() as b if a.dtype == b.dtype:
            if a.value is None:
                return _PASS
            return _UNPROVED if b.value is None else _check_dim(a.value, b.value)
        case TupleStructInfo() as a, TupleStructInfo() as b:
            return _check_all(a.fields, b.fields)
        case FuncStructInfo() as a, FuncStructInfo() as b:
            return _check_function(a, b)
    return _TOO_GENERAL if isinstance(derived, ObjectStructInfo) else _DISJOINT


def _check_all(bases: Sequence[StructInfo], derived: Sequence[StructInfo]) -> BaseCheckResult:
    if len(bases) != len(derived):
        return _DISJOINT
    return min(map(struct_info_base_check, bases, derived), default=_PASS)


def _check_function(base: FuncStructInfo, derived: FuncStructInfo) -> BaseCheckResult:
    if base.purity and not derived.purity:
        return _DISJOINT
    if base.params is None:
        if base.derive_func is not None:
            return _PASS if base.derive_func == derived.derive_func else _UNPROVED
        return struct_info_base_check(base.ret, derived.ret)
    if derived.params is None:
        return _UNPROVED
    if base == derived.replace(purity=base.purity):
        return _PASS
    params = _check_all(base.params, derived.params)
    return min(
        _UNPROVED if params == _TOO_GENERAL else params,
        struct_info_base_check(base.ret, derived.ret),
    )


def is_base_of(base: StructInfo, derived: StructInfo) -> bool:
    return struct_info_base_check(base, derived) == _PASS


StructInfo._is_base_of = is_base_of


def _if_equal(a: Any, b: Any, unknown: Any) -> Any:
    return a if a == b else unknown


def struct_info_lca(lhs: StructInfo, rhs: StructInfo) -> StructInfo:
    """The least upper bound: the most precise struct info that is a base of both."""
    match lhs, rhs:
        case TensorStructInfo() as a, TensorStructInfo() as b:
            ndim = _if_equal(a.ndim, b.ndim, UNKNOWN_RANK)
            same_shape = a.ndim == b.ndim and _check_shape(a.shape, b.shape) == _PASS
            return a.replace(
                shape=a.shape if same_shape else None,
                dtype=_if_equal(a.dtype, b.dtype, ""),
                vdevice=_if_equal(a.vdevice, b.vdevice, None),
                ndim=ndim,
            )
        case ShapeStructInfo() as a, ShapeStructInfo() as b:
            same = a.ndim == b.ndim and _check_dims(a.values, b.values) == _PASS
            return a if same else ShapeStructInfo(ndim=_if_equal(a.ndim, b.ndim, UNKNOWN_RANK))
        case PrimStructInfo() as a, PrimStructInfo() as b if a.dtype == b.dtype:
            return a if is_base_of(a, b) else PrimStructInfo(a.dtype)
        case TupleStructInfo() as a, TupleStructInfo() as b if len(a.fields) == len(b.fields):
            return TupleStructInfo(map(struct_info_lca, a.fields, b.fields))
        case FuncStructInfo() as a, FuncStructInfo() as b:
            return _join_functions(a, b)
    return ObjectStructInfo()


def _join_functions(a: FuncStructInfo, b: FuncStructInfo) -> StructInfo:
    purity = a.purity and b.purity
    if a.replace(purity=purity) == b.replace(purity=purity):
        return a.replace(purity=purity)
    ret = struct_info_lca(a.ret, b.ret)
    if a.params is None or b.params is None or len(a.params) != len(b.params):
        return FuncStructInfo.opaque_func(ret=ret, purity=purity)
    return FuncStructInfo(map(struct_info_lca, a.params, b.params), ret, purity)


def _simplified(dim: PrimExpr) -> PrimExpr:
    if isinstance(dim, tir.IntImm | tir.Var):
        return dim
    return remembered(("simplified", dim), lambda: Analyzer().simplify(dim))


def erase(info: StructInfo, lookup: Callable[[Any], Any]) -> StructInfo:
    """Replaces each symbol and shape variable `v` in `info` by `lookup(v)`.

    Where `lookup` gives None, the shape or value that mentions `v` becomes unknown. A rank is kept.
    """

    def translate(dims: Sequence[PrimExpr]) -> Sequence[PrimExpr] | None:
        found = {var: lookup(var) for var in variables(dims)}
        if any(value is None for value in found.values()):
            return None
        changed = {var: tir.Cast.of(var.dtype, v) for var, v in found.items() if v is not var}
        return list(map(_simplified, substitute(dims, changed))) if changed else dims

    match info:
        case TensorStructInfo(shape=ShapeExpr(values=dims)):
            if (kept := translate(dims)) is not dims:
                return info.replace(shape=kept)
        case TensorStructInfo(shape=RelaxExpr() as shape):
            if (replacement := lookup(shape)) is not shape:
                return info.replace(shape=replacement)
        case ShapeStructInfo(values=tuple() as dims):
            if (kept := translate(dims)) is not dims:
                return info.replace(values=kept)
        case PrimStructInfo(value=PrimExpr() as value):
            kept = translate([value])
            return info.replace(value=None if kept is None else kept[0])
        case TupleStructInfo():
            return TupleStructInfo(erase(field, lookup) for field in info.fields)
    return info


def erase_to_well_defined(
    sinfo: StructInfo,
    shape_var_map: Mapping[tir.Var, PrimExpr | int] | None = None,
    var_map: Mapping[Any, RelaxExpr] | None = None,
) -> StructInfo:
    """Substitutes the mapped symbols and variables, and forgets what depends on any other."""
    known: dict[Any, Any] = {**(var_map or {})}
    known.update(shape_var_map or {})
    return erase(sinfo, known.get)


def slots(info: StructInfo) -> list[PrimExpr]:
    """The dimensions and values that a run-time match against `info` compares or defines."""
    match info:
        case TensorStructInfo(shape=ShapeExpr()) | ShapeStructInfo():
            return list(dims_of(info) or ())
        case PrimStructInfo(value=PrimExpr() as value):
            return [value]
        case TupleStructInfo():
            return [slot for field in info.fields for slot in slots(field)]
    return []


def definable_symbols(infos: Iterable[StructInfo]) -> list[tir.Var]:
    """The symbols that fill a slot alone, so that a run-time match can read them off a value."""
    found = (slot for info in infos for slot in slots(info) if isinstance(slot, tir.Var))
    return list(dict.fromkeys(found))


def matched_symbols(pairs: Iterable[tuple[StructInfo, StructInfo]]) -> dict[Any, PrimExpr]:
    """For pairs of a pattern and an actual info, the first value of each symbol that is alone."""
    slots = [slot for pair in pairs for slot in paired_slots(*pair)]
    return {slot: value for slot, value in reversed(slots) if isinstance(slot, tir.Var)}


def paired_slots(pattern: StructInfo, actual: StructInfo) -> list[tuple[PrimExpr, PrimExpr]]:
    """Each slot of `pattern`, paired with the same slot of `actual` where that is known."""
    if isinstance(pattern, TupleStructInfo) and isinstance(actual, TupleStructInfo):
        pairs = zip(pattern.fields, actual.fields, strict=False)
        return [pair for fields in pairs for pair in paired_slots(*fields)]
    expected, found = slots(pattern), dims_of(actual) or slots(actual)
    if type(pattern) is type(actual) and len(expected) == len(found):
        return list(zip(expected, found, strict=True))
    return []
