"""Replaces the operators that only say that a call is pure by plain calls."""

from __future__ import annotations

from tensel import relax
from tensel.relax.op.program.external import CallPurePacked, InvokeClosure, InvokePureClosure
from tensel.relax.rewriting.rewriter import RewritePass, Rewriter


class _Unwrapper(Rewriter):
    def visit_function_(self, op: relax.Function) -> relax.Expr:
        return super().visit_function_(op.with_attr("relax.force_pure", True) if op.is_pure else op)

    def rewrite(self, value: relax.Expr) -> relax.Expr:
        if not isinstance(value, relax.Call) or self.builder_.current_block_is_dataflow():
            return value
        if value.op is CallPurePacked.op and isinstance(value.args[0], relax.ExternFunc):
            return relax.Call(value.args[0], value.args[1:], None, value.sinfo_args)
        if value.op is InvokePureClosure.op:
            return relax.Call(InvokeClosure.op, value.args, None, value.sinfo_args)
        return value


class RemovePurityChecking(RewritePass):
    """Gives each pure function "relax.force_pure". Calls in dataflow blocks stay as they are.

    y = R.call_pure_packed("f", x, ...)     ->      y = R.call_packed("f", x, ...)
    """

    rewriter = _Unwrapper
