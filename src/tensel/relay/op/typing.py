"""The type of an operator call, found by translating the call and reading the struct info."""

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

    Each `Any` counts as a different unknown size. A dimension of the result that depends on one, or
    on data, is `Any`. Raises `ModelError` if no sizes could make the call valid.
    """
    symbols, builder = _DimensionMap(), relax.BlockBuilder()
    try:
        if type_rule := operator_of(op).type_rule:
            return type_rule(attrs, argument_types)
        args = [relax.Var("operand", symbols.info(each)) for each in argument_types]
    except ModelError as error:
        raise ModelError(f"{op.name}: {error}") from None
    if find_all(attrs, PrimExpr):
        attrs = rewrite(attrs, before=lambda x: symbols.dim(x) if isinstance(x, PrimExpr) else None)
    builder._begin_dataflow_block()
    return symbols.type(translate(op, attrs, builder, args).struct_info)


def type_of(info: StructInfo) -> Type:
    """The type of an operand of a translation, with the graph's own symbols as its dimensions."""
    if isinstance(info, TupleStructInfo):
        return TupleType(map(type_of, info.fields))
    assert isinstance(info, TensorStructInfo)
    return ty.TensorType(dims_of(info) or (), info.dtype)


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
    return None if shape is None else [ty.TensorType(shape, first.dtype)] * (op.num_inputs - 1)


class _DimensionMap:
    """Converts Relay's types to struct info, whose dimensions are all int64, and back."""

    def __init__(self) -> None:
        self._to_graph: dict[tir.Var, tir.Var] = {}
        self._to_relay: dict[tir.Var, tir.Var] = {}
        # A compound dimension that the operator leaves unchanged is restored as it was written.
        self._original_dims: dict[Hashable, PrimExpr] = {}

    def info(self, relay_type: Type) -> StructInfo:
        if isinstance(relay_type, TupleType):
            return TupleStructInfo(map(self.info, relay_type.fields))
        if not isinstance(relay_type, ty.TensorType):
            raise ModelError(f"takes tensors, not {relay_type}")
        return TensorStructInfo([self.dim(dim) for dim in relay_type.shape], relay_type.dtype)

    def dim(self, dim: PrimExpr) -> PrimExpr:
        if isinstance(dim, IntImm):
            return dim
        if find_all(dim, ty.Any):
            return tir.SizeVar("?", "int64")
        for symbol in find_all(dim, tir.Var):
            if symbol not in self._to_graph:
                self._to_graph[symbol] = tir.SizeVar(symbol.name, "int64")
                self._to_relay[self._to_graph[symbol]] = symbol
        (wide,) = ShapeRules().simplify([_with_dtype(dim, "int64", self._to_graph)])
        self._original_dims.setdefault(exact_key(wide), dim)
        return wide

    def type(self, info: StructInfo) -> Type:
        if isinstance(info, TupleStructInfo):
            return TupleType(map(self.type, info.fields))
        dims = dims_of(info)
        assert isinstance(info, TensorStructInfo) and dims is not None
        return ty.TensorType(map(self._relay_dim, dims), info.dtype)

    def _relay_dim(self, dim: PrimExpr) -> PrimExpr:
        if isinstance(dim, IntImm):
            return dim
        if exact_key(dim) in self._original_dims:
            return self._original_dims[exact_key(dim)]
        symbols = [self._to_relay.get(symbol) for symbol in find_all(dim, tir.Var)]
        widths = {symbol.dtype for symbol in symbols if symbol is not None}
        if any(symbol is None for symbol in symbols):
            # `Any` broadcasts to the dimension that it meets.
            if isinstance(dim, tir.Call) and dim.op is Op.get("tir.broadcast_dim"):
                sides = map(self._relay_dim, dim.args)
                return next((side for side in sides if not isinstance(side, ty.Any)), ty.Any())
            return ty.Any()
        fits = all(abs(number.value) < 2**31 for number in find_all(dim, IntImm))
        return _with_dtype(
            dim, "int32" if widths == {"int32"} and fits else "int64", self._to_relay
        )


def _with_dtype(dim: PrimExpr, dtype: str, symbols: dict[tir.Var, tir.Var]) -> PrimExpr:
    """`dim` with its symbols replaced from `symbols`, and its integer arithmetic in `dtype`."""

    def leaf(node: Any) -> Any:
        if isinstance(node, tir.Var):
            return symbols[node].astype(dtype)
        if isinstance(node, IntImm) and node.dtype != "bool":
            return node.astype(dtype)
        if isinstance(node, tir.Cast):
            return _with_dtype(node.value, dtype, symbols).astype(dtype)
        if isinstance(node, tir.Call):
            return node.replace(
                dtype=dtype, args=[_with_dtype(x, dtype, symbols) for x in node.args]
            )
        return None

    return rewrite(dim, before=leaf)
