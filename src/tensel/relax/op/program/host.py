"""Internal operators that need support from the host function, rather than just a kernel."""

from __future__ import annotations

import math
from typing import Any

from tensel.error import ModelError
from tensel.ir.expr import StructInfo
from tensel.relax.expr import Call, static_shape
from tensel.relax.op.definition import Definition
from tensel.relax.op.movement.manipulate import Concat, concat
from tensel.relax.op.program.calls import CallTIR, Require
from tensel.relax.struct_info import PrimStructInfo, TensorStructInfo, TupleStructInfo
from tensel.runtime.artifact import Devices


class Guard(Require, name="guard"):
    """Checks that a compiled variant suits the call's arguments. See `driver.onnx_variants`."""

    error = "WrongVariant"


class ScalarsOf(Definition, name="scalars_of"):
    """The elements of an int64 tensor of constant shape, as a tuple that `match_cast` can name."""

    def infer(self, call: Call, builder: Any) -> StructInfo:
        match [arg.struct_info for arg in call.args]:
            case [TensorStructInfo(dtype="int64") as info]:
                dims = info.get_shape()
                shape = None if dims is None else static_shape(dims)
                if shape is not None:
                    return TupleStructInfo([PrimStructInfo("int64")] * math.prod(shape))
        raise ModelError("takes one int64 tensor of constant shape")


class Append(Definition, name="append"):
    """Concatenates two vectors. Appending again and again takes linear time in all.

    The result is allocated with spare capacity, which the first append to it writes into. That
    changes no element of the shorter vector, so both still behave as immutable values.
    """

    def infer(self, call: Call, builder: Any) -> StructInfo:
        match [arg.struct_info for arg in call.args]:
            case [TensorStructInfo(ndim=1), TensorStructInfo(ndim=1)]:
                return Concat(0).infer(concat(call.args), builder)
        raise ModelError("takes two vectors")


class CopyToDevice(Definition, name="copy_to_device"):
    """Copies each tensor of a value to its device, unless it is there. The evaluator does this."""

    devices: Devices

    def infer(self, call: Call, builder: Any) -> StructInfo:
        if len(call.args) != 1 or len(call.sinfo_args) != 1:
            raise ModelError("takes one value, and the struct info of its copy")
        return call.sinfo_args[0]


class CallInPlace(CallTIR, name="call_in_place"):
    """A call of a loop function that changes its last input, which is then the result.

    Nothing may read the old value afterwards. It is never dead code.
    """

    def infer(self, call: Call, builder: Any) -> StructInfo:
        return call.sinfo_args[0]
