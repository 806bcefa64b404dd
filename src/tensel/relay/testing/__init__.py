"""Conveniences for tests of Relay programs and passes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensel import runtime
from tensel.ir.expr import Op
from tensel.ir.traversal import post_order
from tensel.importing import lazy
from tensel.relay.autodiff import gradient
from tensel.relay.testing import init, layers, mlp, mobilenet, resnet, temp_op_attr
from tensel.relay.testing.gradients import check_grad
from tensel.relay.testing.init import create_workload
from tensel.relay.traversal import subexpressions
from tensel.relay.ty import TensorType
from tensel.ir.module import IRModule
from tensel.ir.transform import Pass
from tensel.relay.backend.interpreter import ConstructorValue
from tensel.relay.expr import Call, Expr
from tensel.relay.function import Function
from tensel.relay.prelude import Prelude
from tensel.relay.transform import InferType

__all__ = [
    "check_grad",
    "count",
    "count_ops",
    "create_workload",
    "gradient",
    "init",
    "layers",
    "make_nat_expr",
    "make_nat_value",
    "mlp",
    "mobilenet",
    "rand",
    "resnet",
    "run_infer_type",
    "run_opt_pass",
    "temp_op_attr",
]


def run_opt_pass(expr: Expr, opt_pass: Pass | Sequence[Pass], import_prelude: bool = False) -> Any:
    """Infers the types of `expr`, runs the passes on it, and returns the result."""
    module = IRModule.from_expr(expr)
    if import_prelude:
        Prelude(module)
    module = InferType()(module)
    for each in [opt_pass] if isinstance(opt_pass, Pass) else opt_pass:
        module = each(module)
    if not isinstance(expr, Function):
        return module["main"].body
    return module[expr.attrs.get("global_symbol", "main")]


def run_infer_type(expr: Expr) -> Any:
    return run_opt_pass(expr, ())


def rand(dtype: str, *shape: int) -> runtime.Tensor:
    """A tensor that is uniform between 0 and 1, from NumPy's global generator."""
    return runtime.Tensor(np.asarray(np.random.rand(*shape)).astype(dtype))


def _np_randn_from_type(t: TensorType, scale: float = 1, mean: float = 0) -> np.ndarray:
    """A normal array of the type `t`. TVM's tests import it under this name."""
    return np.asarray(np.random.normal(mean, scale, t.concrete_shape)).astype(t.dtype)


def count_ops(expr: Expr) -> Counter[str]:
    """The number of calls of each operator."""
    calls = (node for node in post_order(expr, subexpressions) if isinstance(node, Call))
    return Counter(call.op.name for call in calls if isinstance(call.op, Op))


def count(prelude: Prelude, n: ConstructorValue) -> int:
    """The integer that a value of the type `nat`, from "nat.rly", stands for."""
    _, zero, _ = prelude.mod.get_type("nat")
    total = 0
    while n.tag != zero.tag:
        total, n = total + 1, n.fields[0]
    return total


def make_nat_expr(prelude: Prelude, n: int) -> Any:
    """The expression `S(S(...Z()))` for the Peano number `n`."""
    _, zero, successor = prelude.mod.get_type("nat")
    result = zero()
    for _ in range(n):
        result = successor(result)
    return result


def make_nat_value(prelude: Prelude, n: int) -> ConstructorValue:
    """The run-time value of the Peano number `n`."""
    _, zero, successor = prelude.mod.get_type("nat")
    result = ConstructorValue(zero.tag, [], zero)
    for _ in range(n):
        result = ConstructorValue(successor.tag, [result], successor)
    return result


lazy.explain_missing(__name__)
