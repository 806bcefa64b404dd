"""Matmuls, and the addition of a bias."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensel import relax
from tensel.error import ModelError
from tensel.ir.structural import structural_equal
from tensel.relax import op as R
from tensel.relax.op.shape_rules import need_rank, normalize_axis
from tensel.relay.expr import Call, Expr
from tensel.relay.op.record import Attrs
from tensel.relay.op.table import CallSite, operator, rank_of, register
from tensel.tir.expr import PrimExpr


def _maybe_transposed(x: relax.Expr, is_transposed: bool) -> relax.Expr:
    if not is_transposed:
        return x
    if (rank := rank_of(x)) < 2:
        raise ModelError(f"a tensor of rank {rank} cannot be transposed")
    return R.permute_dims(x, None if rank == 2 else [*range(rank - 2), rank - 1, rank - 2])


def _check_units(site: CallSite, units: int | PrimExpr | None, columns: PrimExpr) -> None:
    if units is not None:
        site.equal(site.shape([units]).values[0], columns, "the units and the weight's outputs")


class DenseAttrs(Attrs):
    always_shown = ("units",)

    units: int | PrimExpr | None = None
    out_dtype: str = ""


def _dense_weight(attrs: DenseAttrs, shape: Sequence[Any]) -> Any:
    return None if attrs.units is None else [attrs.units, *shape[-1:]]


@operator("nn.dense", DenseAttrs, _dense_weight)
def dense(site: CallSite, data: relax.Expr, weight: relax.Expr, attrs: DenseAttrs) -> Any:
    """`data @ weight.T`, computed in `out_dtype` if that is given."""
    need_rank("the weight", site.dims(weight), 2)
    _check_units(site, attrs.units, site.dims(weight)[0])
    return R.linear(data, weight, out_dtype=attrs.out_dtype)


class MatmulAttrs(DenseAttrs):
    transpose_a: bool = False
    transpose_b: bool = False


def _matmul_weight(attrs: MatmulAttrs, shape: Sequence[Any]) -> Any:
    weight = _dense_weight(attrs, shape[:-1] if attrs.transpose_a else shape)
    return weight and (weight if attrs.transpose_b else weight[::-1])


@register("nn.matmul", MatmulAttrs, 2, _matmul_weight)
def _matmul(site: CallSite, attrs: MatmulAttrs, a: relax.Expr, b: relax.Expr) -> Any:
    need_rank("the second operand", site.dims(b), 2)
    _check_units(site, attrs.units, site.dims(b)[0 if attrs.transpose_b else 1])
    a, b = _maybe_transposed(a, attrs.transpose_a), _maybe_transposed(b, attrs.transpose_b)
    return R.matmul(a, b, attrs.out_dtype)


def matmul(
    tensor_a: Expr,
    tensor_b: Expr,
    units: int | None = None,
    out_dtype: str = "",
    transpose_a: bool = False,
    transpose_b: bool = False,
) -> Call:
    """Multiplies by a matrix, with optional transposes. With only `transpose_b`, it is `dense`."""
    if transpose_b and not transpose_a:
        call: Call = dense(tensor_a, tensor_b, units, out_dtype)
        return call
    flags = {"transpose_a": transpose_a, "transpose_b": transpose_b}
    return _matmul(tensor_a, tensor_b, units=units, out_dtype=out_dtype, **flags)


@operator("nn.batch_matmul", "BatchMatmulAttrs")
def batch_matmul(
    site: CallSite,
    tensor_a: relax.Expr,
    tensor_b: relax.Expr,
    out_dtype: str = "",
    transpose_a: bool = False,
    transpose_b: bool = True,
) -> Any:
    """The matmul of two batches of matrices, by default `a @ b.T`. A batch of 1 broadcasts."""
    for operand in tensor_a, tensor_b:
        need_rank("each operand", site.dims(operand), 3)
    a, b = _maybe_transposed(tensor_a, transpose_a), _maybe_transposed(tensor_b, transpose_b)
    return R.matmul(a, b, out_dtype)


def along_axis(attrs: Any, shape: Sequence[Any]) -> list[Any]:
    """The shape of a vector with an element for each position along `attrs.axis`."""
    return [shape[normalize_axis(attrs.axis, len(shape))]]


@operator("nn.bias_add", "BiasAddAttrs", along_axis)
def bias_add(site: CallSite, data: relax.Expr, bias: relax.Expr, axis: int = 1) -> Any:
    """Adds a vector along an axis."""
    dims = site.dims(data)
    channels, *after = dims[normalize_axis(axis, len(dims)) :]
    site.same_shape([channels], site.dims(bias), "the axis and the bias")
    # With the data's own symbolic dimension, no broadcast is left to decide at run time.
    shape = site.shape([channels, *[1] * len(after)])
    is_alike = structural_equal(shape.values, site.dims(bias))
    return R.add(data, bias if is_alike else R.reshape(bias, shape))
