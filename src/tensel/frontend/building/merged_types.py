"""The static type of a value where control flow merges: after a branch, or at the head of a loop.

A `MergedType` keeps what all incoming values have in common. For example, tensors of the shapes
`(n, 3)` and `(n, 4)` merge to `(n, ?)`. It also says how such a value is flattened into "leaves":
the tensors and scalars that native code passes across the merge.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from tensel import relax
from tensel.error import ModelError
from tensel.frontend.building import sequence
from tensel.frontend.building.node import Node, dtype_of, shape_of
from tensel.frontend.building.sequence import Absent, Listed, Packed, SharedShape, Value
from tensel.relax import Expr, StructInfo
from tensel.runtime.values.sequences import ROW
from tensel.tir.analysis import variables
from tensel.tir.op import product


class CannotMerge(Exception):
    """No static type covers two values: their ranks differ, or only one is an empty optional."""


@dataclass(frozen=True, eq=False)
class MergedType:
    """A kind of value, its dtype, and the dimensions that are known of it.

    "empty" is a sequence that is known to have no tensors, and "absent" is an empty optional.
    """

    kind: Literal["tensor", "sequence", "empty", "absent"]
    dtype: str = ""
    shared: SharedShape = None

    @staticmethod
    def of(value: Value, node: Node) -> MergedType:
        """The type of one value, without the dimensions whose symbols are out of scope."""
        if isinstance(value, Absent):
            return MergedType("absent")
        if isinstance(value, Expr):
            own_type = MergedType("tensor", dtype_of(value), shape_of(value))
        elif isinstance(value, Listed) and not value.items:
            return MergedType("empty", value.dtype)
        else:
            own_type = MergedType("sequence", value.dtype, sequence.shared_by(value))
        if own_type.shared is None:
            return own_type
        defines = node.builder.defines
        visible = (d if all(map(defines, variables(d))) else None for d in own_type.shared)
        return replace(own_type, shared=tuple(visible))

    def join(self, other: MergedType) -> MergedType:
        """The most precise type that covers both."""
        kinds = {self.kind, other.kind}
        if "absent" in kinds and len(kinds) > 1:
            raise CannotMerge
        if self.dtype != other.dtype or ("tensor" in kinds and len(kinds) > 1):
            raise ModelError(f"a value is {self} on one path and {other} on another")
        if "empty" in kinds:
            return other if self.kind == "empty" else self
        shared = sequence.common_shape(self.shared, other.shared)
        if shared is None and self.kind == "tensor":
            raise CannotMerge
        return replace(self, shared=shared)

    def precision(self) -> tuple[str, int]:
        """A summary that changes whenever `join` loses information, to detect a fixed point."""
        return self.kind, -1 if self.shared is None else len(sequence.shared_dims(self.shared))

    def __str__(self) -> str:
        return f"a {'tensor' if self.kind == 'tensor' else 'sequence'} of {self.dtype}"

    def leaves(self, value: Value, node: Node) -> list[Expr]:
        """Flattens a value of this type into tensors and scalars."""
        if isinstance(value, Expr):
            return [value]
        if isinstance(value, Absent) or self.kind == "empty":
            return []
        held = sequence.packed(node, value, self.shared)
        return [held.data, relax.PrimValue(held.count) if held.table is None else held.table]

    def leaf_struct_infos(self, node: Node) -> list[StructInfo]:
        """The struct info of the leaves, with a new symbol for each unknown size."""
        if self.kind == "tensor":
            dims = (node.symbol("size") if dim is None else dim for dim in self.shared or ())
            return [relax.TensorStructInfo(dims, self.dtype)]
        if self.kind != "sequence":
            return []
        count = node.symbol("count")
        if not sequence.is_fully_shared(self.shared):
            data = relax.TensorStructInfo([node.symbol("total")], self.dtype)
            return [data, relax.TensorStructInfo([count, ROW], "int64")]
        total = node.rules.simplify([count * product(sequence.shared_dims(self.shared))])
        return [relax.TensorStructInfo(total, self.dtype), relax.PrimStructInfo(value=count)]

    def value(self, leaves: Iterator[Expr]) -> Value:
        """Rebuilds a value from the next leaves, whose types are the `leaf_struct_infos`."""
        if self.kind == "tensor":
            return next(leaves)
        if self.kind != "sequence":
            return Absent() if self.kind == "absent" else Listed(self.dtype)
        data, second = next(leaves), next(leaves)
        if isinstance(info := second.struct_info, relax.PrimStructInfo):
            assert info.value is not None
            return Packed(self.dtype, info.value, self.shared, data, None)
        return Packed(self.dtype, shape_of(second)[0], self.shared, data, second)
