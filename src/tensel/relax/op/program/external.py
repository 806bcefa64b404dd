"""Operators that leave the graph: calls of registered functions, closures, printing, assertions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensel.error import ModelError
from tensel.ir.expr import GlobalVar, StructInfo
from tensel.relax.expr import (
    Call,
    Expr,
    ExternFunc,
    StringImm,
    struct_info_from_arguments,
)
from tensel.relax.op.definition import Definition
from tensel.relax.op.program.calls import as_argument_tuple, as_result_info, output_infos
from tensel.relax.signature import describe
from tensel.relax.struct_info import (
    FuncStructInfo,
    ObjectStructInfo,
    PrimStructInfo,
    ShapeStructInfo,
    TensorStructInfo,
    TupleStructInfo,
    as_struct_info,
)

Infos = StructInfo | Sequence[StructInfo] | None


def as_callee(func: str | Expr) -> Expr:
    return ExternFunc(func) if isinstance(func, str) else func


def _infos(sinfo_args: Any) -> list[StructInfo]:
    listed = sinfo_args if isinstance(sinfo_args, list | tuple) else [sinfo_args]
    return [as_struct_info(info) for info in listed if info is not None]


class FunctionOperator(Definition):
    """The first operand is a function. `sinfo_args` describe the result, or else it's an object."""

    def infer(self, call: Call, builder: Any) -> StructInfo:
        callee = call.args[0].struct_info if call.args else None
        if not isinstance(callee, FuncStructInfo | ObjectStructInfo):
            raise ModelError("the first operand must be a function")
        return struct_info_from_arguments(call)


def call_packed(func: str | Expr, *args: Any, sinfo_args: Infos = None, **attrs: Any) -> Call:
    """Calls a registered function, which may have effects. `sinfo_args` describe its result."""
    return Call(as_callee(func), args, attrs, _infos(sinfo_args))


class CallPurePacked(FunctionOperator, name="call_pure_packed"):
    """Operands: the function, then its arguments."""


def call_pure_packed(func: str | Expr, *args: Any, sinfo_args: Infos = None) -> Call:
    """Like `call_packed`, for a function without side effects, so it may be in a dataflow block."""
    return CallPurePacked().call(as_callee(func), *args, sinfo_args=_infos(sinfo_args))


class CallDPSPacked(FunctionOperator, name="call_dps_packed"):
    """Operands: the function, and a tuple of its inputs."""

    def infer(self, call: Call, builder: Any) -> StructInfo:
        if len(call.args) != 2 or not isinstance(call.args[1].struct_info, TupleStructInfo):
            raise ModelError("takes a function and a tuple of inputs")
        output_infos(call)
        return super().infer(call, builder)


def call_dps_packed(func: str | Expr, args: Any, out_sinfo: Infos) -> Call:
    """Calls a registered function in destination-passing style.

    The function gets `args`, then a new tensor to fill for each result that `out_sinfo` describes.
    """
    operands = as_callee(func), as_argument_tuple(args)
    return CallDPSPacked().call(*operands, sinfo_args=[as_result_info(out_sinfo)])


class CallPyFunc(Definition, name="call_py_func"):
    """Operands: the function's name, and a tuple of its arguments."""

    def infer(self, call: Call, builder: Any) -> StructInfo:
        if len(call.args) != 2 or not isinstance(call.args[0], StringImm):
            raise ModelError("takes the name of a function, and a tuple of arguments")
        return struct_info_from_arguments(call)


def call_py_func(func_name: str | Expr, args: Any, out_sinfo: Infos) -> Call:
    """Calls the function that the global function "vm.builtin.register_py_func" gave this name."""
    operands = func_name, as_argument_tuple(args)
    return CallPyFunc().call(*operands, sinfo_args=[as_result_info(out_sinfo)])


class CallBuiltinWithContext(FunctionOperator, name="call_builtin_with_ctx"):
    """Operands: the function, and a tuple of its arguments."""

    pure = False

    def infer(self, call: Call, builder: Any) -> StructInfo:
        if len(call.args) != 2 or not isinstance(call.args[1].struct_info, TupleStructInfo):
            raise ModelError("takes a function and a tuple of arguments")
        result = super().infer(call, builder)
        return result if call.sinfo_args else TupleStructInfo([])


def call_builtin_with_ctx(func: str | Expr, args: Any, *, sinfo_args: Infos = None) -> Call:
    """Calls a registered function on None, where TVM passes its virtual machine, and `args`."""
    operands = as_callee(func), as_argument_tuple(args)
    return CallBuiltinWithContext().call(*operands, sinfo_args=_infos(sinfo_args))


class CallTIRDyn(FunctionOperator, name="vm.call_tir_dyn"):
    """Operands: the loop function, and a tuple of its tensors that ends in a shape of scalars."""

    pure = False

    def infer(self, call: Call, builder: Any) -> StructInfo:
        match [arg.struct_info for arg in call.args[1:]]:
            case [TupleStructInfo(fields=(*_, ShapeStructInfo(ndim=count)))] if count >= 0:
                return TupleStructInfo([])
        raise ModelError("takes a function, and a tuple that ends in a shape of known length")


class MakeClosure(FunctionOperator, name="make_closure"):
    """Operands: the function, and a tuple of the values to bind."""


def make_closure(func: GlobalVar, args: Any) -> Call:
    """A closure of `func`, in which `args` are bound to its last parameters."""
    return MakeClosure().call(func, as_argument_tuple(args))


class InvokePureClosure(FunctionOperator, name="invoke_pure_closure"):
    """Operands: the closure, and a tuple of its arguments."""


class InvokeClosure(InvokePureClosure, name="invoke_closure"):
    pure = False


def invoke_closure(closure: Expr, args: Any, sinfo_args: Infos) -> Call:
    """Calls a closure, which may have effects."""
    return InvokeClosure().call(closure, as_argument_tuple(args), sinfo_args=_infos(sinfo_args))


def invoke_pure_closure(closure: Expr, args: Any, sinfo_args: Infos) -> Call:
    """Calls a closure that has no effects."""
    return InvokePureClosure().call(closure, as_argument_tuple(args), sinfo_args=_infos(sinfo_args))


class NullValue(Definition, name="null_value"):
    def infer(self, call: Call, builder: Any) -> StructInfo:
        return ObjectStructInfo()


def null_value() -> Call:
    """The null object, which reaches Python as None."""
    return NullValue().call()


class Print(Definition, name="print"):
    """Operands: the format, then the values."""

    pure = False

    def infer(self, call: Call, builder: Any) -> StructInfo:
        if not call.args:
            raise ModelError("takes a format, then values")
        return TupleStructInfo([])


def print(*values: Any, format: str | Expr = "") -> Call:
    """Prints the values at run time: in the `{}` fields of `format`, or else one after another."""
    return Print().call(format, *values)


class AssertOp(Definition, name="assert_op"):
    """Operands: the condition, the format, then the values."""

    pure = False

    def infer(self, call: Call, builder: Any) -> StructInfo:
        if len(call.args) < 2:
            raise ModelError("takes a condition and a format, then values")
        match info := call.args[0].struct_info:
            case TensorStructInfo(dtype="bool" | "", ndim=0 | -1) | PrimStructInfo():
                return TupleStructInfo([])
        raise ModelError(f"the condition must be a boolean scalar, not {describe(info)}")


def assert_op(condition: Any, format_args: Any = None, format: str | Expr = "") -> Call:
    """Raises an `AssertionError` at run time unless `condition`, a boolean scalar, is true.

    The message is made from `format` and `format_args` as in `print`.
    """
    values = format_args if isinstance(format_args, list | tuple) else [format_args]
    return AssertOp().call(condition, format, *(v for v in values if v is not None))
