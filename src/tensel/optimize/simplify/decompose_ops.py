"""Decomposes batch normalisation for inference, or marks it as used in training."""

from __future__ import annotations

from tensel import relax
from tensel.error import ArgumentError
from tensel.ir.module import IRModule
from tensel.ir.transform import Pass
from tensel.relax import op
from tensel.relax.dpl import is_op
from tensel.relax.dpl.match import Match
from tensel.relax.dpl.rules import PatternRewriter, rule

_batch_norm = is_op("relax.nn.batch_norm")(varg_default_wildcard=True)


class _Decomposer(PatternRewriter):
    @rule(_batch_norm)
    def _as_arithmetic(self, value: relax.Call, match: Match) -> relax.Expr:
        norm = match.operator(_batch_norm)
        x, gamma, beta, mean, variance = value.args
        info = x.struct_info
        if not isinstance(info, relax.TensorStructInfo) or info.ndim < 0 or not info.dtype:
            return value.replace(attrs={**vars(norm), "training": False})
        axes = [axis for axis in range(info.ndim) if axis != norm.axis % info.ndim]

        def per_channel(vector: relax.Expr) -> relax.Expr:
            return op.expand_dims(vector, axes)

        deviation = op.sqrt(op.add(per_channel(variance), relax.const(norm.epsilon, info.dtype)))
        result = op.divide(op.subtract(x, per_channel(mean)), deviation)
        result = op.multiply(result, per_channel(gamma)) if norm.scale else result
        return relax.Tuple(
            [op.add(result, per_channel(beta)) if norm.center else result, mean, variance]
        )


class _Trainer(PatternRewriter):
    @rule(_batch_norm)
    def _with_batch_statistics(self, value: relax.Call, match: Match) -> relax.Expr:
        return value.replace(attrs={**vars(match.operator(_batch_norm)), "training": True})


class _RewriteNorms(Pass):
    """Applies to the function `func_name`, or to all."""

    rewriter: type[PatternRewriter]

    def __init__(self, func_name: str | None = None) -> None:
        super().__init__()
        self._only = func_name

    def transform(self, module: IRModule) -> IRModule:
        if self._only is None:
            return self.rewriter(module).apply()
        if not isinstance(module[self._only], relax.Function):
            raise ArgumentError(f"{self._only!r} is not a graph function")
        return self.rewriter(module).apply([self._only])


class DecomposeOpsForInference(_RewriteNorms):
    """Makes each `batch_norm` use the moving mean and variance, even if `training` is set.

    t = R.nn.batch_norm(x, g, b, m, v)      ->      t = ((x - m) / R.sqrt(v + eps) * g + b, m, v)
    """

    rewriter = _Decomposer


class DecomposeOpsForTraining(_RewriteNorms):
    """Makes each `batch_norm` use the batch's statistics. It stays whole, as it has a gradient."""

    rewriter = _Trainer
