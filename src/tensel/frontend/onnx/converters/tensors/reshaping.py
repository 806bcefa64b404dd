"""Converters of the operators that change only a tensor's shape."""

from __future__ import annotations

from tensel import tir
from tensel.error import ModelError
from tensel.frontend.building.axes import distinct_axes, reshaped, with_inferred_dim
from tensel.frontend.building.node import Converter, Integers, Node, is_from_data, shape_of
from tensel.relax import Expr, ShapeExpr, op
from tensel.relax.op.shape_rules import ShapeRules
from tensel.relax.struct_info import Dims
from tensel.tir.expr import PrimExpr, is_constant
from tensel.tir.op import product


def _reshape(x: Expr, shape: Expr, *, allowzero: int = 0, node: Node) -> Expr:
    source, target, rules = shape_of(x), list(node.dims(shape, "a shape")), node.rules
    if sum(is_constant(dim, -1) for dim in target) > 1:
        raise ModelError("only one dimension can be -1")
    if any(map(is_from_data, target)):
        return reshaped(x, *_resolve_at_run_time(node, source, target, allowzero))
    if not allowzero:
        if any(is_constant(dim, 0) for dim in target[len(source) :]):
            raise ModelError(f"a 0 copies a dimension, but the input has only {len(source)}")
        pairs = zip(target, source, strict=False)
        target[: len(source)] = (old if is_constant(new, 0) else new for new, old in pairs)
        target = _with_symbolic_zeros(rules, source, target)
    return reshaped(x, *with_inferred_dim(rules, source, target))


def _resolve_at_run_time(
    node: Node, source: Dims, target: list[PrimExpr], allowzero: int
) -> list[PrimExpr]:
    """The result shape of a Reshape whose target is read from a tensor, and may hold 0 or -1."""
    if not allowzero:
        for axis, new in enumerate(target):
            if axis < len(source):
                target[axis] = tir.Select.of(new == 0, source[axis], new)
            else:
                node.rules.require(new != 0, "a 0 copies a dimension that the input lacks")
    target, total = list(node.rules.simplify(target)), product(source)
    for dim in target:
        node.rules.require(dim >= -1, "a dimension cannot be negative, but got {}", dim)
    gaps = sum(((dim == -1).astype("int64") for dim in target), tir.const(0, "int64"))
    node.rules.require(gaps <= 1, "only one dimension can be -1")
    known = node.size(product(tir.abs(dim) for dim in target))
    node.rules.require((gaps == 0) | (known > 0), "a -1 is ambiguous beside a dimension of 0")
    rest = total // tir.max(known, 1)
    dims = node.rules.simplify(tir.Select.of(dim == -1, rest, dim) for dim in target)
    return [dim if isinstance(dim, tir.IntImm | tir.SizeVar) else node.size(dim) for dim in dims]


def _with_symbolic_zeros(rules: ShapeRules, source: Dims, target: list[PrimExpr]) -> list[PrimExpr]:
    """Handles symbolic entries of a target shape, which copy the input's dimension if they are 0.

    Writing that choice into the shape would hide from all later proofs that `(b * s, h)` became
    `(b, s, h)`. So such an entry is usually taken literally, which keeps an empty batch empty even
    where copying would fail. A run-time check refuses the rare sizes at which copying would succeed
    and give another shape.
    """
    copied = list(target)
    for axis, (new, old) in enumerate(zip(target, source, strict=False)):
        if not rules.same(new, old) and not rules.analyzer.can_prove(new != 0):
            with rules.analyzer.constraint_scope(old >= 1):
                if not rules.analyzer.can_prove(new != 0):
                    copied[axis] = tir.Select.of(new == 0, old, new)
    doubtful = [axis for axis, dim in enumerate(copied) if dim is not target[axis]]
    if not doubtful:
        return target
    count = product(source)
    is_regrouping = rules.same(product(with_inferred_dim(rules, source, target)), count)
    if not is_regrouping and all(isinstance(source[a], tir.Var | tir.IntImm) for a in doubtful):
        return copied
    alike = tir.all(*((target[axis] != 0) | (source[axis] == 0) for axis in doubtful))
    known = product(dim for dim in copied if not is_constant(dim, -1))
    if any(is_constant(dim, -1) for dim in target):
        fails = (known == 0) | (count % tir.max(known, 1) != 0)
    else:
        fails = known != count
    rules.require(
        alike | fails,
        "a computed dimension is 0, which ONNX would replace by the input's: set allowzero",
    )
    return target


def flatten(x: Expr, *, axis: int) -> Expr:
    shape = shape_of(x)
    if abs(axis) > len(shape):
        raise ModelError(f"axis {axis} is out of range for rank {len(shape)}")
    return reshaped(x, product(shape[:axis]), product(shape[axis:]))


def _squeeze(x: Expr, axes: Integers | None = None, *, node: Node) -> Expr:
    """Without axes, the rank depends on which sizes are 1.

    The first guess is that no symbolic one is.
    """
    if axes is not None and (chosen := distinct_axes(node, axes, x)):
        return op.squeeze(x, chosen)
    shape = shape_of(x)
    guess = [is_constant(dim, 1) for dim in shape]
    units = node.specialize((dim == 1 for dim in shape), "the dimensions to squeeze", guess)
    return op.reshape(x, ShapeExpr(dim for dim, unit in zip(shape, units, strict=True) if not unit))


CONVERTERS: dict[str, Converter] = {
    "Flatten": flatten,
    "Reshape": _reshape,
    "Squeeze": _squeeze,
    "Unsqueeze": lambda x, axes, *, node: op.expand_dims(x, node.integers(axes, "axes")),
}
