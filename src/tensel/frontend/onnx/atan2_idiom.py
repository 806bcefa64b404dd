"""Recognises the nodes that exporters write for `atan2`, which ONNX lacks, and emits the real one.

Exporters take the arctangent of a quotient, and shift it by pi in two quadrants:

    t = Atan(Div(y, x))
    a = Where(Less(x, 0), Where(Greater(y, 0), Add(t, pi), Sub(t, pi)), t)   ->   a = atan2(y, x)

That formula is NaN at the origin, and -pi or 0 on the negative x axis. Exporters write it in many
ways, so no pattern is matched. Instead, each value that depends on `y` and `x` only through `t` and
their signs is evaluated at a few points of every quadrant and axis. Those samples are enough to
show whether the value is `atan2`.

The recogniser reads the calls that the converters return, and not the builder's bindings, because
arithmetic on constants is folded before it is bound.
"""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx

from tensel.frontend.building.formulas import atan2
from tensel.frontend.building.node import Node, cast, dtype_of, shape_of, widened
from tensel.ir import dtype as dtypes
from tensel.ir.expr import Op
from tensel.relax import Call, Constant, Expr, op
from tensel.relax.op.definition import Operator, operator_of
from tensel.relax.op.movement.creation import Full

_Y, _X = (grid.ravel() for grid in np.meshgrid([-3.0, -0.4, 0, 0.5, 2], [-1.7, -0.3, 0, 0.9, 5]))
_WANTED = np.arctan2(_Y, _X)

# Graph operators that may take `y` or `x` directly, provided that they compare only with 0.
_SIGN_TESTS = {"equal", "greater", "greater_equal", "less", "less_equal", "sign"}
_ARITHMETIC = {"add", "multiply", "negative", "subtract"}
_LOGIC = {"logical_and", "logical_not", "logical_or", "logical_xor", "where"}
# Operators that keep the elements of their first operand, in another dtype or broadcast.
_COPIES = {"astype", "broadcast_to"}
# The most nodes on a path from the operands to the angle.
_LONGEST_PATH = 12


class _Unrelated(Exception):
    """A value depends on more than the arctangent and the signs."""


@dataclass(frozen=True, eq=False)
class _Arctangent:
    """An `Atan(Div(y, x))`, which may start the idiom."""

    y: Expr
    x: Expr
    # Each value that has been evaluated, at the sample points `_Y` and `_X`.
    samples: dict[Expr, np.ndarray] = field(default_factory=dict)


class Atan2Recognizer:
    """Is shown each converted node of one import, and spots the one that completes the idiom."""

    def __init__(self) -> None:
        self._calls: dict[Expr, Call] = {}
        self._arctangents: dict[Expr, _Arctangent] = {}
        # For each recognised angle, the metadata of its last node: the source call that it came
        # from.
        self._origins: dict[Expr, Any] = {}

    def after(self, node: Node, proto: onnx.NodeProto, call: Call, output: Expr) -> Expr:
        """Returns `output`, the value of the node's `call`, or `atan2` if that ends the idiom."""
        self._calls[output], given = call, call.args
        if (name := self._operator(output)) == "atan":
            self._start(given[0], output)
        if name == "where" and self._is_exporters_guard(proto, *given):
            return given[2]
        for arctangent in dict.fromkeys(filter(None, map(self._arctangents.get, given))):
            with suppress(_Unrelated), np.errstate(all="ignore"):
                samples = self._sampled(node, arctangent, output, _LONGEST_PATH)
                if _is_angle(samples, dtype_of(output)):
                    result = _true_angle(node, arctangent, output)
                    self._origins[result] = proto.metadata_props
                    return result
                self._arctangents[output] = arctangent
        return output

    def _operator(self, value: Expr) -> str:
        """The name of the graph operator that gave a node's output, or "" for any other value."""
        callee = self._calls[value].op if value in self._calls else None
        return callee.name.removeprefix("relax.") if isinstance(callee, Op) else ""

    def _start(self, operand: Expr, output: Expr) -> None:
        """Starts to track the result of an `Atan`, if its operand is a quotient of floats."""
        if self._operator(quotient := self._original(operand)) == "divide" and _is_float(quotient):
            y, x = self._calls[quotient].args
            self._arctangents[output] = arctangent = _Arctangent(y, x)
            with np.errstate(all="ignore"):
                arctangent.samples[output] = np.arctan(_Y / _X)

    def _is_exporters_guard(
        self, proto: onnx.NodeProto, condition: Expr, _: Expr, kept: Expr
    ) -> bool:
        """Whether a `Where` is the one with which PyTorch's exporter turns the idiom's NaN into 0.

        That node would also hide a NaN in an operand, so it is dropped. A model's own `nan_to_num`
        looks the same, but its metadata names another call.
        """
        is_guard = self._operator(condition) == "isnan" and self._calls[condition].args[0] is kept
        return is_guard and bool(notes := self._origins.get(kept)) and notes == proto.metadata_props

    def _original(self, value: Expr) -> Expr:
        """The value before any casts to floats, which exporters repeat for each use."""
        while self._operator(value) == "astype" and _is_float(value):
            value = self._calls[value].args[0]
        return value

    def _sampled(self, node: Node, arctangent: _Arctangent, value: Expr, depth: int) -> np.ndarray:
        """The value at each sample point, looking back through at most `depth` nodes."""
        if value not in arctangent.samples:
            found = self._evaluated(node, arctangent, value, depth)
            arctangent.samples[value] = np.asarray(found, np.float64)
        return arctangent.samples[value]

    def _evaluated(self, node: Node, arctangent: _Arctangent, value: Expr, depth: int) -> Any:
        def sampled(operand: Expr) -> np.ndarray:
            return self._sampled(node, arctangent, operand, depth - 1)

        def tested(operand: Expr) -> np.ndarray:
            for own, points in (arctangent.y, _Y), (arctangent.x, _X):
                if self._original(operand) is self._original(own):
                    return points
            if (number := sampled(operand)).any():
                raise _Unrelated
            return number

        if depth and (name := self._operator(value)):
            call = self._calls[value]
            # If this fails, the value may still have been folded to a uniform constant.
            with suppress(_Unrelated):
                if name in _SIGN_TESTS | _ARITHMETIC | _LOGIC:
                    operator, read = operator_of(call), tested if name in _SIGN_TESTS else sampled
                    assert isinstance(operator, Operator)
                    return operator.evaluate(*map(read, call.args))
                if name in _COPIES:
                    source = sampled(call.args[0])
                    if _is_float(value) or np.isin(source, (0, 1)).all():
                        return source
        return _uniform_value(node, value)


def _is_float(value: Expr) -> bool:
    return dtypes.is_float(dtype_of(value))


def _uniform_value(node: Node, value: Expr) -> float:
    """The value of a constant whose elements are all equal."""
    source = node.builder.lookup_binding(value) or value
    if isinstance(source, Call) and isinstance(operator_of(source), Full):
        source = source.args[1]
    if isinstance(source, Constant) and len(numbers := np.unique(source.array)) == 1:
        return float(numbers[0])
    raise _Unrelated


def _is_angle(samples: np.ndarray, dtype: str) -> bool:
    """Whether the samples are those of `atan2`, apart from the idiom's known errors."""

    def is_near(number: Any) -> Any:
        # The tolerance covers the rounding of pi to the dtype.
        return np.abs(samples - number) < (1e-3 if dtypes.is_half(dtype) else 1e-6)

    at_origin = (_Y == 0) & (_X == 0) & np.isnan(samples)
    on_the_cut = (_Y == 0) & (_X < 0) & (is_near(-math.pi) | is_near(0))
    return dtypes.is_float(dtype) and bool((is_near(_WANTED) | at_origin | on_the_cut).all())


def _true_angle(node: Node, arctangent: _Arctangent, idiom: Expr) -> Expr:
    y, x = (widened(node, each) for each in (arctangent.y, arctangent.x))
    result = cast(node.emit(atan2(y, x)), dtype_of(idiom))
    return node.emit(op.broadcast_to(result, shape_of(idiom)))
