"""Calls of the operators that gradients are made of."""

from relax.op.case import NOT_EMPTY, Case, T, m, n
from relax.op.layer_cases import LAYERS, case, finite

from tensel.relax import ShapeExpr, Tuple
from tensel.relax.op import grad
from tensel.relax.op.definition import definition_of
from tensel.relax.op.nn.filter_gradient import FilterGradient
from tensel.relax.op.nn.fused_attention import AttentionGradient
from tensel.relax.op.nn.standardization import Standardize, StandardizeGradient

F = T(values="finite")


def _pools():
    """Those of the forward cases, whose whole numbers tie."""
    for forward in LAYERS:
        if "_pool" in forward.name:
            _, call = forward.call()
            operator, (data,) = definition_of(call), forward.operands
            values = data.values if data.dtype == "float32" else range(-4, 5)
            yield case(
                getattr(grad, forward.name.removeprefix("relax.nn.") + "_backward"),
                finite(*operator.infer(call, None).shape),
                T(data.shape, values=values),
                sizes=forward.sizes,
                **vars(operator),
            )


def _filters(channels, outputs, groups):
    operator = FilterGradient((2, 1), (1, 0, 1, 2), (1, 2), groups)
    images = finite(n, 5, m + 1, channels), finite(n, 3, m + 1, outputs)
    return Case(lambda x, g: operator.call(x, g, ShapeExpr([3, 2])), *images)


def _attention(g, q, k, v, bias):
    return AttentionGradient((("relax.add", (), (0, 1)),), False).call(g, q, k, v, Tuple([bias]))


BACKWARD = [
    *_pools(),
    *(Case(mark, T()) for mark in (grad.no_grad, grad.start_checkpoint, grad.end_checkpoint)),
    case(grad.take_backward, finite(n, m, 2), T((n, 3)), T((m, 2), "int32", range(-3, 3)), axis=1),
    case(
        grad.nll_loss_backward,
        finite(),
        finite(n, 4, m),
        T((n, m), "int64", range(-1, 4)),
        T((4,), values="positive"),
        ignore_index=-1,
    ),
    case(grad.nll_loss_backward, T((n,)), T((n, 4)), T((n,), "uint8", range(4)), reduction="none"),
    Case(Standardize((1,), 1e-5, True).call, F),
    Case(Standardize((0, 2), 0.1, False).call, T((n, 2, m), values="finite")),
    Case(StandardizeGradient((-1,), 0.1, True).call, F, F),
    Case(StandardizeGradient((0,), 0.1, False).call, F, F),
    _filters(3, 5, 1),
    _filters(4, 8, 4),
    _filters(6, 10, 2),
    Case(
        _attention,
        *(T(s, "float64", "finite") for s in [(2, n, 4), (2, n, 3), (2, 3, m), (m, 4), (n, m)]),
        sizes=[*NOT_EMPTY, (0, 3), (300, 7)],
    ),
]
