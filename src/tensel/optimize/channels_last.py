"""Gives convolutions, and all that lies between them, the layout with the channels innermost.

There a convolution is a matrix product whose rows are pixels, and vectors run along the channels of
every other operator. Each rewritten operator is followed by a transpose back. The next one looks
through it, so only those at the edges of the network stay alive.
"""

from __future__ import annotations

import dataclasses
from typing import Any

from tensel import relax
from tensel.ir.module import IRModule
from tensel.optimize.rewriter import RewritePass, Rewriter
from tensel.relax import op
from tensel.relax.op.channel_norms import InstanceNorm
from tensel.relax.op.convolution import Convolution
from tensel.relax.op.definition import operator_of
from tensel.relax.op.elementwise import Elementwise
from tensel.relax.op.manipulate import Concat
from tensel.relax.op.padding import Pad
from tensel.relax.op.shape_rules import normalize_axes
from tensel.relax.op.statistical import Reduction
from tensel.relax.op.windows import Spatial, spatial_letters


def _rank(expr: relax.Expr) -> int:
    return int(getattr(expr.struct_info, "ndim", -1))


def _order(rank: int) -> list[int]:
    """The usual axis behind each axis of the layout."""
    return [0, *range(2, rank), 1]


def _back(expr: relax.Expr, rank: int) -> relax.Call:
    return op.permute_dims(expr, [0, rank - 1, *range(1, rank - 1)])


class _Converter(Rewriter):
    def __init__(self, mod: IRModule) -> None:
        super().__init__(mod)
        self._transposes: set[relax.Expr] = set()

    def rewrite(self, value: relax.Expr) -> relax.Expr:
        if not isinstance(value, relax.Call) or (operator := operator_of(value)) is None:
            return value
        if isinstance(operator, Convolution):
            result = self._convolution(operator, *value.args)
        else:
            result = self._follow(operator, value)
        if result is None:
            return value
        emitted = self.builder_.emit(result.replace(span=value.span))
        if _rank(emitted) == 2:  # All of space has been reduced away.
            return emitted
        back = self.builder_.normalize(_back(emitted, _rank(value)).replace(span=value.span))
        self._transposes.add(back)
        return back

    def _existing(self, expr: relax.Expr) -> relax.Expr | None:
        source = self.source_of(expr)
        return (
            source.args[0]
            if isinstance(source, relax.Call) and source in self._transposes
            else None
        )

    def _converted(self, expr: relax.Expr, rank: int) -> relax.Expr:
        if not isinstance(expr.struct_info, relax.TensorStructInfo) or _rank(expr) == 0:
            return expr
        if _rank(expr) == rank and (existing := self._existing(expr)) is not None:
            return existing
        full = op.expand_dims(expr, range(rank - _rank(expr))) if _rank(expr) < rank else expr
        return op.permute_dims(full, _order(rank))

    def _convolution(
        self, operator: Convolution, x: relax.Expr, weights: relax.Expr
    ) -> relax.Call | None:
        space = spatial_letters(operator.rank)
        if operator.data_layout != f"NC{space}" or operator.out_layout != f"NC{space}":
            return None
        if sorted(operator.kernel_layout) != sorted(f"{space}IO") or _rank(weights) < 0:
            return None
        layouts = {
            "data_layout": f"N{space}C",
            "kernel_layout": f"{space}IO",
            "out_layout": f"N{space}C",
        }
        weights = op.permute_dims(
            weights, [operator.kernel_layout.index(axis) for axis in f"{space}IO"]
        )
        moved = op.permute_dims(x, _order(operator.rank + 2))
        return dataclasses.replace(operator, **layouts).call(self._existing(x) or moved, weights)  # type: ignore[arg-type]

    def _follow(self, operator: Any, call: relax.Call) -> relax.Call | None:
        """The call in the layout of its operands, if one of them has changed and it can too."""
        first = call.args[0] if call.args else None
        operands = first.fields if isinstance(first, relax.Tuple) else call.args
        changed = [each for each in operands if self._existing(each) is not None]
        if not changed or any(
            _rank(each) < 0
            for each in operands
            if isinstance(each.struct_info, relax.TensorStructInfo)
        ):
            return None
        rank = _rank(changed[0])
        order, converted = (
            _order(rank),
            [self._converted(each, rank) for each in operands if _rank(each) <= rank],
        )

        def moved(*axes: int) -> tuple[int, ...]:
            return tuple(order.index(axis) for axis in normalize_axes(axes, rank))

        def changed_to(**attributes: Any) -> relax.Call | None:
            if operands[0] is not changed[0]:
                return None
            return dataclasses.replace(operator, **attributes).call(converted[0], *operands[1:])  # type: ignore[no-any-return]

        match operator:
            case Elementwise() if _rank(call) == rank:
                return operator.call(*converted)
            case Concat(axis=int() as axis) if isinstance(first, relax.Tuple):
                return op.concat(converted, *moved(axis))
            case Reduction(axis=tuple() as axes, keepdims=keepdims) if _rank(call) in (
                rank,
                2,
            ) and (keepdims or sorted(moved(*axes)) == list(range(1, rank - 1))):
                return changed_to(axis=moved(*axes))
            case Pad():
                return changed_to(
                    pad_width=tuple(
                        operator.pad_width[2 * a + end] for a in order for end in (0, 1)
                    )
                )
            case InstanceNorm():
                return changed_to(
                    channel_axis=moved(operator.channel_axis)[0], axes=moved(*operator.axes)
                )
            case Spatial() if not isinstance(operator, Convolution):
                space = spatial_letters(operator.rank)
                layouts = {
                    name: value for name, value in vars(operator).items() if name.endswith("layout")
                }
                if set(layouts.values()) == {f"NC{space}"}:
                    return changed_to(**dict.fromkeys(layouts, f"N{space}C"))
        return None


class ChannelsLast(RewritePass):
    """Converts each convolution, then each operator after one that works in either layout.

    a = R.nn.conv2d(x, w)               a = R.nn.conv2d(permute(x), permute(w), "NHWC", "HWIO")
    y = R.nn.relu(a)            ->      y = permute(R.nn.relu(a))
    """

    rewriter = _Converter
