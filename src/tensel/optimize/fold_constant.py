"""Computes at compile time what needs no input."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tensel import relax, tir
from tensel.error import ArgumentError
from tensel.ir import dtype as dtypes
from tensel.ir.traversal import find_all
from tensel.optimize.rewriter import RewritePass, Rewriter
from tensel.relax.expr import static_shape
from tensel.relax.op.definition import Operator, evaluate, operator_of

# A result may have so many more elements than its operands. More are cheaper to compute than load.
_GROWTH = 1 << 14


class _NotConstant(Exception):
    pass


class _Folder(Rewriter):
    def rewrite(self, value: relax.Expr) -> relax.Expr:
        if isinstance(value, relax.TupleGetItem):
            source = self.source_of(value.tuple_value)
            return source.fields[value.index] if isinstance(source, relax.Tuple) else value
        if not isinstance(operator := operator_of(value), Operator):
            return value
        assert isinstance(value, relax.Call)
        try:
            args = [self._known(arg) for arg in value.args]
            given = sum(each.array.size for each in find_all(value.args, relax.Constant))
            if _elements(value.struct_info) > given + _GROWTH:
                return value
            results = [relax.Constant(each) for each in evaluate(operator, args, value.struct_info)]
        except (_NotConstant, ArgumentError):  # An error is for the run that gets this far.
            return value
        return results[0] if operator.outputs() is None else relax.Tuple(results)

    def _known(self, arg: relax.Expr) -> Any:
        match arg if isinstance(arg, relax.Constant) else self.source_of(arg):
            case relax.Constant(array=array):
                return array
            case relax.Tuple(fields=fields):
                return [self._known(field) for field in fields]
        match arg.struct_info:
            case relax.ShapeStructInfo(values=tuple() as dims) if static_shape(dims) is not None:
                return static_shape(dims)
            case relax.PrimStructInfo(value=tir.IntImm() | tir.FloatImm() as number):
                return np.array(number.value, dtypes.to_numpy(number.dtype)).item()
        raise _NotConstant


def _elements(info: relax.StructInfo) -> int:
    if isinstance(info, relax.TupleStructInfo):
        return sum(map(_elements, info.fields))
    dims = info.get_shape() if isinstance(info, relax.TensorStructInfo) else None
    if dims is None or (shape := static_shape(dims)) is None:
        raise _NotConstant
    return math.prod(shape)


class FoldConstant(RewritePass):
    """Replaces operators on constants by their NumPy meaning, unless the result is much larger.

    a = R.add(R.const(1), R.const(2))
    y = R.multiply(x, a)                    ->      y = R.multiply(x, R.const(3))
    """

    rewriter = _Folder
