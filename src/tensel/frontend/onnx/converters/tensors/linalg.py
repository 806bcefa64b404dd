"""Converters of linear algebra, other than MatMul and Gemm."""

from __future__ import annotations

from tensel import tir
from tensel.frontend.building import control_flow
from tensel.frontend.building.axes import reshaped
from tensel.frontend.building.formulas import p_norm
from tensel.frontend.building.indices import nonzero_coordinates, require_up_to
from tensel.frontend.building.node import (
    Converter,
    Node,
    cast,
    dimension,
    dtype_of,
    scalar,
    shape_of,
)
from tensel.frontend.building.sequence import Value
from tensel.frontend.onnx.files import dtype_of_code
from tensel.frontend.onnx.widening import rounded_once, wide_dtype
from tensel.relax import Expr, op
from tensel.relax.op.linalg.elimination import Determinant
from tensel.relax.op.shape_rules import among, need_rank
from tensel.tir.expr import PrimExpr


def _lp_normalization(x: Expr, *, axis: int, p: int) -> Expr:
    among("p", p, (1, 2))
    norm = p_norm(x, p, lambda powers: op.sum(powers, [axis], True))
    zero = scalar(0, x)
    return op.where(op.equal(norm, zero), zero, op.divide(x, norm))


def _grouped_matmul(
    x: Expr, weights: Expr, groups: Expr, bias: Expr | None = None, *, transB: int, node: Node
) -> Expr:
    """Loops over the groups in use, with one matmul for all the rows that chose each.

    ONNX's function body would copy a weight matrix for every row.
    """
    for what, tensor, rank in ("input", x, 2), ("weights", weights, 3), ("indices", groups, 2):
        need_rank(f"the {what}", shape_of(tensor), rank)
    (count, *matrix), (tokens, choices) = shape_of(weights), shape_of(groups)
    depth, width = matrix[::-1] if transB else matrix
    node.rules.same_shape(shape_of(x), [tokens, depth], "the input and what the others need of it")
    if bias is not None:
        node.rules.same_shape(shape_of(bias), [count, width], "the bias and the weights")
    require_up_to(node, groups, tir.max(count - 1, 0), "a group index")
    node.rules.require((count > 0) | (tokens * choices == 0), "there is no group to choose")
    flat = node.emit(op.flatten(cast(groups, "int64")))
    used, dtype = node.emit(op.unique(flat)), dtype_of(x)
    wide = wide_dtype(x) or dtype

    def multiply(index: PrimExpr, _: list[Value]) -> control_flow.Iteration:
        chosen = node.emit(op.take(used, dimension(index), 0, "clip"))
        group = node.size(node.single(chosen, "a group"))
        places = op.squeeze(nonzero_coordinates(node, op.equal(flat, chosen)), [0])
        rows = op.take(x, op.floor_divide(places, dimension(tir.max(choices, 1))), 0, "clip")
        own = op.strided_slice(weights, [0], [group], [group + 1], assume_inbound=True)
        result = op.matmul(rows, op.permute_dims(own, [0, 2, 1]) if transB else own, wide)
        if bias is not None:
            result = op.add(result, op.astype(op.take(bias, chosen, 0, "clip"), wide))
        return control_flow.Iteration([], [node.emit(op.flatten(op.astype(result, dtype)))])

    _, (results,) = control_flow.repeat(node, shape_of(used)[0], [], multiply)
    rows = reshaped(control_flow.joined(node, results, 0, False), tokens * choices, width)
    ranks = op.argsort(op.argsort(flat, dtype="int64"), dtype="int64")
    return reshaped(op.take(rows, ranks, 0, "clip"), tokens, choices, width)


CONVERTERS: dict[str, Converter] = {
    "Det": lambda x: Determinant().call(x),
    "Einsum": rounded_once(lambda *inputs, equation: op.einsum(inputs, equation)),
    "EyeLike": lambda x, *, k, dtype=0: op.eye_like(x, k, dtype_of_code(dtype) if dtype else None),
    "GroupedMatMul": _grouped_matmul,
    "LpNormalization": rounded_once(_lp_normalization),
}
