"""Layers that make their own variables, named after `name`, for the weights that are not given."""

from __future__ import annotations

from typing import Any

from tensel.relay.expr import Expr, var
from tensel.relay.op import nn


def batch_norm_infer(
    data: Expr,
    gamma: Expr | None = None,
    beta: Expr | None = None,
    moving_mean: Expr | None = None,
    moving_var: Expr | None = None,
    *,
    name: str,
    **options: Any,
) -> Any:
    given = {"gamma": gamma, "beta": beta, "moving_mean": moving_mean, "moving_var": moving_var}
    vectors = (value or var(f"{name}_{role}") for role, value in given.items())
    return nn.batch_norm(data, *vectors, **options)[0]


def conv2d(data: Expr, weight: Expr | None = None, *, name: str, **options: Any) -> Any:
    return nn.conv2d(data, weight or var(f"{name}_weight"), **options)


def conv3d(data: Expr, weight: Expr | None = None, *, name: str, **options: Any) -> Any:
    return nn.conv3d(data, weight or var(f"{name}_weight"), **options)


def conv2d_transpose(data: Expr, weight: Expr | None = None, *, name: str, **options: Any) -> Any:
    return nn.conv2d_transpose(data, weight or var(f"{name}_weight"), **options)


def dense_add_bias(
    data: Expr,
    weight: Expr | None = None,
    bias: Expr | None = None,
    units: int | None = None,
    *,
    name: str,
    **options: Any,
) -> Any:
    product = nn.dense(data, weight or var(f"{name}_weight"), units, **options)
    return nn.bias_add(product, bias or var(f"{name}_bias"), axis=-1)
