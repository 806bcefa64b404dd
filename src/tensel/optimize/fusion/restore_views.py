"""Turns kernels that would only copy their input, in order, back into views of it."""

from __future__ import annotations

from tensel import relax
from tensel.ir.module import IRModule
from tensel.ir.transform import Pass
from tensel.optimize.fusion.kernel_calls import KernelCallRecognizer
from tensel.optimize.simplify.dead_code_elimination import DeadCodeElimination
from tensel.relax.op.movement.views import Reshape
from tensel.relax.rewriting.rewriter import Rewriter


class _Restorer(Rewriter):
    def __init__(self, mod: IRModule) -> None:
        super().__init__(mod)
        self._recognizer = KernelCallRecognizer(mod)

    def rewrite(self, value: relax.Expr) -> relax.Expr:
        callee = self._recognizer.callee_of(value)
        if not callee or not callee.is_view or not (call := self._recognizer.recognize(value)):
            return value
        assert isinstance(call.result, relax.TensorStructInfo)
        return Reshape().call(call.inputs[0], call.result.shape)


class RestoreViews(Pass):
    """A reshape is made a kernel only so that it can fuse. If it did not, a view avoids the copy.

    y = R.call_tir(cls.reshape, (x,), ...)      ->      y = R.reshape(x, shape)
    """

    def transform(self, module: IRModule) -> IRModule:
        return DeadCodeElimination().transform(_Restorer(module).apply())
