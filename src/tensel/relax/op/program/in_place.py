"""Calls that overwrite some of their arguments.

They count as pure, as in TVM, so they may stand in a dataflow block. Passes find them with
`analysis.writes`, and leave them and the reads around them in their order.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from tensel.error import ModelError
from tensel.ir.expr import GlobalVar, StructInfo
from tensel.relax.expr import Call, Expr, Tuple
from tensel.relax.lattice import BaseCheckResult, struct_info_base_check
from tensel.relax.op.definition import Definition, fields_of
from tensel.relax.op.program.calls import CallTIR, as_result_info, kernel_operands
from tensel.relax.op.program.external import CallPurePacked, Infos, call_pure_packed
from tensel.relax.signature import describe
from tensel.tir.expr import ExprLike


class InPlaceCall(Definition):
    """`inplace_indices` has for each result the argument that becomes it, or -1 for a new value."""

    inplace_indices: tuple[int, ...]

    def check_indices(self, arguments: Sequence[StructInfo], result: StructInfo) -> None:
        indices, results = self.inplace_indices, fields_of(result)
        if len(indices) != len(results):
            raise ModelError(f"has {len(results)} results, but {len(indices)} in-place indices")
        written = [index for index in indices if index != -1]
        if not written or len(set(written)) < len(written):
            raise ModelError(f"the in-place indices {indices} must name arguments, each just once")
        for index, info in zip(indices, results, strict=True):
            if not -1 <= index < len(arguments):
                raise ModelError(f"the in-place index {index} is not that of an argument, or -1")
            if index != -1 and _never_fits(info, arguments[index]):
                found = describe(arguments[index])
                raise ModelError(f"argument {index} is {found}, so it cannot be {describe(info)}")


def _never_fits(result: StructInfo, argument: StructInfo) -> bool:
    return struct_info_base_check(result, argument) == BaseCheckResult.FAIL_L0


def _as_indices(indices: int | Iterable[int]) -> tuple[int, ...]:
    return tuple(map(int, indices if isinstance(indices, Iterable) else [indices]))


class CallTIRInplace(InPlaceCall, name="call_tir_inplace"):
    """The operands are those of `call_tir`."""

    def infer(self, call: Call, builder: Any) -> StructInfo:
        result = CallTIR().infer(call, builder)
        if not isinstance(call.args[1], Tuple):
            raise ModelError("the arguments must be listed in the call, since some are overwritten")
        self.check_indices(fields_of(call.args[1].struct_info), result)
        return result


def call_tir_inplace(
    gvar: GlobalVar,
    args: Any,
    inplace_indices: int | Iterable[int],
    out_sinfo: StructInfo | Sequence[StructInfo],
    tir_vars: Expr | Iterable[ExprLike] | None = None,
) -> Call:
    """Like `call_tir`, but result `i` is the argument `inplace_indices[i]`, which is overwritten.

    The callee gets a new tensor only for each result whose index is -1.
    """
    operands = kernel_operands(gvar, args, tir_vars)
    operator = CallTIRInplace(_as_indices(inplace_indices))
    return operator.call(*operands, sinfo_args=[as_result_info(out_sinfo)])


class CallInplacePacked(InPlaceCall, name="call_inplace_packed"):
    """Operands: the function, then its arguments."""

    def infer(self, call: Call, builder: Any) -> StructInfo:
        result = CallPurePacked().infer(call, builder)
        self.check_indices([arg.struct_info for arg in call.args[1:]], result)
        return result


def call_inplace_packed(
    func: str | Expr, *args: Any, inplace_indices: int | Iterable[int], sinfo_args: Infos = None
) -> Call:
    """Calls a registered function that changes the arguments at `inplace_indices`.

    It must return those, and a new value for each index that is -1.
    """
    pure = call_pure_packed(func, *args, sinfo_args=sinfo_args)
    operator = CallInplacePacked(_as_indices(inplace_indices))
    return operator.call(*pure.args, sinfo_args=pure.sinfo_args)
