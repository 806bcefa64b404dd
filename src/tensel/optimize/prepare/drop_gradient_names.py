"""Turns `call_tir_with_grad` into `call_tir`, once nothing will differentiate the module."""

from __future__ import annotations

from tensel import relax
from tensel.relax.op.program.calls import CallTIR, CallTIRWithGrad
from tensel.relax.rewriting.rewriter import RewritePass, Rewriter


class _Dropper(Rewriter):
    def rewrite(self, value: relax.Expr) -> relax.Expr:
        if isinstance(value, relax.Call) and value.op is CallTIRWithGrad.op:
            return relax.Call(CallTIR.op, value.args, None, value.sinfo_args, value.span)
        return value


class DropGradientNames(RewritePass):
    """R.call_tir_with_grad(cls.f, (x,), out, "f_grad")   ->   R.call_tir(cls.f, (x,), out)"""

    rewriter = _Dropper
