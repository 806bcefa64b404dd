"""Converters of activation functions. Each propagates NaN, unless its definition says otherwise."""

from __future__ import annotations

from collections.abc import Callable

from tensel.error import ModelError
from tensel.frontend.building.formulas import times
from tensel.frontend.building.node import Converter, Node, dtype_of, scalar, shape_of
from tensel.frontend.onnx.converters.tensors.reshaping import flatten
from tensel.frontend.onnx.widening import rounded_once
from tensel.ir import dtype as dtypes
from tensel.relax import Expr, ShapeExpr, const, op
from tensel.relax.op.math.arithmetic import expm1
from tensel.relax.op.shape_rules import among, normalize_axis


def _elu(x: Expr, *, alpha: float, rate: float = 1) -> Expr:
    curve = expm1(times(x, rate))
    return op.where(op.less(x, scalar(0, x)), times(curve, alpha, x), x)


def _celu(x: Expr, *, alpha: float) -> Expr:
    if not alpha:
        raise ModelError("alpha cannot be 0")
    return _elu(x, alpha=alpha, rate=1 / alpha)


def _hard_sigmoid(x: Expr, *, alpha: float, beta: float) -> Expr:
    return op.clip(op.add(times(x, alpha), scalar(beta, x)), 0, 1)


def _gelu(x: Expr, *, approximate: str) -> Expr:
    among("approximate", approximate, ("none", "tanh"))
    return op.nn.gelu(x) if approximate == "none" else op.nn.gelu_tanh(x)


def _thresholded_relu(x: Expr, *, alpha: float) -> Expr:
    return op.where(op.greater(x, scalar(alpha, x)), x, scalar(0, x))


def _shrink(x: Expr, *, bias: float, lambd: float) -> Expr:
    """Replaces ONNX's function body, which for integers would round both attributes, and negate an
    unsigned threshold.
    """
    dtype = dtype_of(x)
    real = x if dtypes.is_float(dtype) else op.astype(x, "float64")
    limit = const(lambd, dtype if real is x else "float64")
    if real is x or not bias % 1:
        moved = [move(x, scalar(bias, x)) for move in (op.add, op.subtract)]
    else:
        moved = [op.astype(op.add(real, const(each, "float64")), dtype) for each in (bias, -bias)]
    above = op.where(op.greater(real, limit), moved[1], scalar(0, x))
    return op.where(op.less(real, op.negative(limit)), moved[0], above)


def along_axis(function: Callable[[Expr, int], Expr]) -> Converter:
    """The converter of an operator that works along one axis in the way of Softmax."""

    def convert(x: Expr, *, axis: int, node: Node) -> Expr:
        shape = shape_of(x)
        if node.opset >= 13 or normalize_axis(axis, len(shape)) == len(shape) - 1:
            return function(x, axis)
        # Before opset 13, all axes from `axis` on are treated as one.
        return op.reshape(function(node.emit(flatten(x, axis=axis)), 1), ShapeExpr(shape))

    return convert


# The elementwise activations without `rounded_once`, for use inside other operators.
FORMULAS: dict[str, Converter] = {
    "Celu": _celu,
    "Elu": _elu,
    "Gelu": _gelu,
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": lambda x: op.multiply(x, _hard_sigmoid(x, alpha=1 / 6, beta=0.5)),
    "LeakyRelu": op.nn.leakyrelu,
    "Mish": lambda x: op.multiply(x, op.tanh(op.nn.softplus(x))),
    "Relu": op.nn.relu,
    "Selu": lambda x, *, alpha, gamma: times(_elu(x, alpha=alpha), gamma, x),
    "Shrink": _shrink,
    "Sigmoid": op.sigmoid,
    "Softplus": lambda x: op.nn.softplus(x, threshold=40),
    "Softsign": lambda x: op.divide(x, op.add(op.abs(x), scalar(1, x))),
    "Swish": lambda x, *, alpha: op.multiply(x, op.sigmoid(times(x, alpha))),
    "Tanh": op.tanh,
    "ThresholdedRelu": _thresholded_relu,
}

CONVERTERS: dict[str, Converter] = {
    **{name: rounded_once(formula) for name, formula in FORMULAS.items()},
    "LogSoftmax": along_axis(op.nn.log_softmax),
    "PRelu": lambda x, slope: op.where(op.less(x, scalar(0, x)), op.multiply(x, slope), x),
    "Softmax": along_axis(op.nn.softmax),
}
