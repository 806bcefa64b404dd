"""Operators that call loop functions, read shapes, and check conditions at run time."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar

from tensel.error import ModelError
from tensel.ir.dtype import is_integer
from tensel.ir.expr import GlobalVar, StructInfo
from tensel.relax.expr import Call, Expr, PrimValue, Tuple, to_expr
from tensel.relax.op.definition import Definition, fields_of
from tensel.relax.op.shape_rules import Requirement
from tensel.relax.signature import describe, match_arguments
from tensel.relax.struct_info import (
    FuncStructInfo,
    PrimStructInfo,
    ShapeExpr,
    ShapeStructInfo,
    TensorStructInfo,
    TupleStructInfo,
    as_struct_info,
    dims_of,
)
from tensel.tir.expr import ExprLike, IntImm


def output_infos(call: Call) -> list[TensorStructInfo]:
    """The tensors that a call in destination-passing style allocates for its callee."""
    if len(call.sinfo_args) != 1:
        raise ModelError("needs the struct info of its result")
    (info,) = call.sinfo_args
    outputs = []
    for each in fields_of(info):
        if not isinstance(each, TensorStructInfo) or each.shape is None or not each.dtype:
            raise ModelError(f"a result needs a shape and a dtype, but one is {describe(each)}")
        outputs.append(each)
    return outputs


class CallTIR(Definition, name="call_tir"):
    """Operands: the loop function, a tuple of its inputs, and optionally a shape of scalars."""

    def infer(self, call: Call, builder: Any) -> StructInfo:
        if len(call.args) not in (2, 3):
            raise ModelError(f"takes 2 or 3 operands, not {len(call.args)}")
        callee, inputs = (arg.struct_info for arg in call.args[:2])
        if not isinstance(call.args[0], GlobalVar) or not isinstance(callee, FuncStructInfo):
            raise ModelError("the callee must be a function of the module")
        if not isinstance(inputs, TupleStructInfo):
            raise ModelError(f"the inputs must be a tuple, not {describe(inputs)}")
        output_infos(call)
        return call.sinfo_args[0]

    def check_signature(self, call: Call) -> None:
        """Raises if the arguments cannot fit the callee. Only `well_formed` asks, as it is slow."""
        callee, inputs, *symbols = (arg.struct_info for arg in call.args)
        assert isinstance(callee, FuncStructInfo) and isinstance(inputs, TupleStructInfo)
        scalars = dims_of(symbols[0]) if symbols else ()
        outputs = output_infos(call)
        if callee.params is not None and scalars is not None:
            arguments = [*inputs.fields, *outputs]
            # Dimensions are int64 in the graph, and take the callee's width when they are passed.
            for param, value in zip(callee.params[len(arguments) :], scalars, strict=False):
                dtype = param.dtype if isinstance(param, PrimStructInfo) else value.dtype
                arguments.append(PrimStructInfo(value=value.astype(dtype)))
            extra = len(inputs.fields) + len(outputs) + len(scalars) - len(arguments)
            try:
                match_arguments(callee.params, arguments + [PrimStructInfo("int64")] * extra)
            except ModelError as error:
                raise ModelError(f"call_tir: {error}") from None


def as_argument_tuple(args: Any) -> Expr:
    """The inputs of a call in destination-passing style, as one tuple."""
    expr = to_expr(args)
    is_tuple = isinstance(expr, Tuple) or isinstance(expr.struct_info_, TupleStructInfo)
    return expr if is_tuple else Tuple([expr])


def as_result_info(out_sinfo: Any) -> StructInfo:
    """The struct info of a destination-passing call's result: one tensor, or a tuple of several."""
    if not isinstance(out_sinfo, list | tuple):
        return as_struct_info(out_sinfo)
    return as_struct_info(out_sinfo[0]) if len(out_sinfo) == 1 else TupleStructInfo(out_sinfo)


def kernel_operands(
    gvar: GlobalVar, args: Any, tir_vars: Expr | Iterable[ExprLike] | None
) -> list[Expr]:
    """The operands of `call_tir` and its kin."""
    operands = [gvar, as_argument_tuple(args)]
    if tir_vars is not None:
        operands.append(tir_vars if isinstance(tir_vars, Expr) else ShapeExpr(tir_vars))
    return operands


def call_tir(
    gvar: GlobalVar,
    args: Any,
    out_sinfo: StructInfo | Sequence[StructInfo],
    tir_vars: Expr | Iterable[ExprLike] | None = None,
) -> Call:
    """Calls the loop function `gvar` in destination-passing style.

    The callee gets `args`, then a new tensor to fill for each result that `out_sinfo` describes,
    then the integers `tir_vars`.
    """
    operands = kernel_operands(gvar, args, tir_vars)
    return CallTIR().call(*operands, sinfo_args=[as_result_info(out_sinfo)])


class CallTIRWithGrad(CallTIR, name="call_tir_with_grad"):
    """A `call_tir` that names the function which gives its gradient."""

    te_grad_name: str
    te_grad_kwargs: Any


def call_tir_with_grad(
    gvar: GlobalVar,
    args: Any,
    out_sinfo: StructInfo | Sequence[StructInfo],
    te_grad_name: str,
    te_grad_kwargs: Mapping[str, Any] | None = None,
    tir_vars: Expr | Iterable[ExprLike] | None = None,
) -> Call:
    """`call_tir`, with the name of a registered gradient and keyword arguments for that."""
    operator = CallTIRWithGrad(te_grad_name, dict(te_grad_kwargs or {}))
    operands = kernel_operands(gvar, args, tir_vars)
    return operator.call(*operands, sinfo_args=[as_result_info(out_sinfo)])


class ShapeOf(Definition, name="shape_of"):
    def infer(self, call: Call, builder: Any) -> StructInfo:
        info = call.args[0].struct_info if len(call.args) == 1 else None
        if not isinstance(info, TensorStructInfo):
            raise ModelError("takes one tensor")
        return ShapeStructInfo(ndim=info.ndim) if info.shape is None else info.shape.struct_info


def shape_of(expr: Expr) -> Call:
    """The shape of a tensor."""
    return ShapeOf().call(expr)


class TensorToShape(Definition, name="tensor_to_shape"):
    def infer(self, call: Call, builder: Any) -> StructInfo:
        match [arg.struct_info for arg in call.args]:
            case [TensorStructInfo(ndim=1 | -1, dtype=dtype) as info] if not dtype or is_integer(
                dtype
            ):
                (length,) = info.get_shape() or (None,)
                return ShapeStructInfo(ndim=length.value if isinstance(length, IntImm) else -1)
        raise ModelError("takes one vector of integers")


def tensor_to_shape(expr: Expr) -> Call:
    """Converts a vector of integers to a shape. Use `match_cast` to name its dimensions."""
    return TensorToShape().call(expr)


class Require(Definition, name="require"):
    """Fails the call unless its first operand is true. The other operands appear in the message.

    Failing is its only effect, so it may stand in a dataflow block. It is never dead code.
    """

    message: str

    error: ClassVar[str] = "ArgumentError"

    def infer(self, call: Call, builder: Any) -> StructInfo:
        if not call.args or not all(isinstance(arg, PrimValue) for arg in call.args):
            raise ModelError("takes a condition and values, all of them prim values")
        return TupleStructInfo([])


def require(requirement: Requirement) -> Call:
    return Require(requirement.message).call(requirement.condition, *requirement.values)
