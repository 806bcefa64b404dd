"""The type of a call, found by translating it: Relay has no shape rules of its own."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

from tensel import relax, tir
from tensel.error import ModelError
from tensel.ir.expr import Op, StructInfo
from tensel.ir.structural import exact_key
from tensel.ir.traversal import find_all, rewrite
from tensel.ir.type import TupleType, Type
from tensel.relax.op.shape_rules import ShapeRules
from tensel.relax.struct_info import TensorStructInfo, TupleStructInfo, dims_of
from tensel.relay import ty
from tensel.relay.op.table import operator_of, translate
from tensel.tir.expr import IntImm, PrimExpr


def result_type(op: Op, attrs: Any, argument_types: Sequence[Type]) -> Type:
    """The type of a call whose arguments are tensors, or tuples of them.

    Each `Any` is a size of its own, and a dimension that depends on one, or on data, is `Any`.
    Raises `ModelError` unless the call is valid for some sizes.
    """
    symbols, builder = _Symbols(), relax.BlockBuilder()
    try:
        args = [relax.Var("operand", symbols.info(each)) for each in argument_types]
    except ModelError as error:
        raise ModelError(f"{op.name}: {error}") from None
    if find_all(attrs, PrimExpr):
        attrs = rewrite(attrs, before=lambda x: symbols.dim(x) if isinstance(x, PrimExpr) else None)
    builder._begin_dataflow_block()
    return symbols.type(translate(op, attrs, builder, args).struct_info)


def implied_types(op: Op, attrs: Any, first: Type) -> list[Type] | None:
    """The types of the operands after the first, if the attributes and its type decide them.

    So the weight of an `nn.dense` that has `units` needs no annotation.
    """
    entry = operator_of(op)
    if entry.implied is None or not isinstance(first, ty.TensorType):
        return None
    try:
        shape = entry.implied(entry.checked_attrs(attrs), first.shape)
    except ModelError as error:
        raise ModelError(f"{op.name}: {error}") from None
    return None if shape is None else [ty.TensorType(shape, first.dtype)] * (entry.arity - 1)


class _Symbols:
    """Takes Relay's dimensions to the graph's, which are all int64, and back."""

    def __init__(self) -> None:
        self._wide: dict[tir.Var, tir.Var] = {}
        self._own: dict[tir.Var, tir.Var] = {}
        # A compound dimension that passes through comes back as it was written.
        self._written: dict[Hashable, PrimExpr] = {}

    def info(self, kind: Type) -> StructInfo:
        if isinstance(kind, TupleType):
            return TupleStructInfo(map(self.info, kind.fields))
        if not isinstance(kind, ty.TensorType):
            raise ModelError(f"takes tensors, not {kind}")
        return TensorStructInfo([self.dim(dim) for dim in kind.shape], kind.dtype)

    def dim(self, dim: PrimExpr) -> PrimExpr:
        if isinstance(dim, IntImm):
            return dim
        if find_all(dim, ty.Any):
            return tir.SizeVar("?", "int64")
        for symbol in find_all(dim, tir.Var):
            if symbol not in self._wide:
                self._wide[symbol] = tir.SizeVar(symbol.name, "int64")
                self._own[self._wide[symbol]] = symbol
        (wide,) = ShapeRules().simplify([_in_width(dim, "int64", self._wide)])
        self._written.setdefault(exact_key(wide), dim)
        return wide

    def type(self, info: StructInfo) -> Type:
        if isinstance(info, TupleStructInfo):
            return TupleType(map(self.type, info.fields))
        dims = dims_of(info)
        assert isinstance(info, TensorStructInfo) and dims is not None
        return ty.TensorType(map(self._back, dims), info.dtype)

    def _back(self, dim: PrimExpr) -> PrimExpr:
        if isinstance(dim, IntImm):
            return dim
        if exact_key(dim) in self._written:
            return self._written[exact_key(dim)]
        symbols = [self._own.get(symbol) for symbol in find_all(dim, tir.Var)]
        widths = {symbol.dtype for symbol in symbols if symbol is not None}
        if any(symbol is None for symbol in symbols):
            # `Any` broadcasts to the dimension that it meets.
            if isinstance(dim, tir.Call) and dim.op is Op.get("tir.broadcast_dim"):
                sides = map(self._back, dim.args)
                return next((side for side in sides if not isinstance(side, ty.Any)), ty.Any())
            return ty.Any()
        fits = all(abs(number.value) < 2**31 for number in find_all(dim, IntImm))
        return _in_width(dim, "int32" if widths == {"int32"} and fits else "int64", self._own)


def _in_width(dim: PrimExpr, dtype: str, symbols: dict[tir.Var, tir.Var]) -> PrimExpr:
    """`dim` over other symbols, with all its integer arithmetic in one dtype."""

    def leaf(node: Any) -> Any:
        if isinstance(node, tir.Var):
            return symbols[node].astype(dtype)
        if isinstance(node, IntImm) and node.dtype != "bool":
            return node.astype(dtype)
        if isinstance(node, tir.Cast):
            return _in_width(node.value, dtype, symbols).astype(dtype)
        if isinstance(node, tir.Call):
            return node.replace(dtype=dtype, args=[_in_width(x, dtype, symbols) for x in node.args])
        return None

    return rewrite(dim, before=leaf)
