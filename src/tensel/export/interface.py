"""The C interface of an exported library: the names, inputs and outputs of its functions.

In C every value is a tensor. A scalar has rank 0, a shape is a vector, a tuple is its fields in
order, and a sequence is two tensors.
"""

from __future__ import annotations

import ctypes
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tensel.backend.llvm.text import identifier
from tensel.error import UnsupportedError
from tensel.ir import dtype as dtypes
from tensel.ir.names import NameSupply
from tensel.runtime.artifact import Artifact, ShapeSpec, Signature, Spec, TensorSpec
from tensel.runtime.native.leaves import FlatSpec, flat_specs

# The functions that every library exports, which `library.ll` defines.
COMMON = ("open", "open_shared", "close", "release", "seed")
HIGHEST_RANK = 8

# The numbers are those of ONNX's `TensorProto.DataType`. Programs in C hold them, so none changes.
DTYPES = {
    "float32": 1,
    "uint8": 2,
    "int8": 3,
    "uint16": 4,
    "int16": 5,
    "int32": 6,
    "int64": 7,
    "bool": 9,
    "float16": 10,
    "float64": 11,
    "uint32": 12,
    "uint64": 13,
    "bfloat16": 16,
    "float8_e4m3fn": 17,
    "float8_e4m3fnuz": 18,
    "float8_e5m2": 19,
    "float8_e5m2fnuz": 20,
    "uint4": 21,
    "int4": 22,
    "float4_e2m1fn": 23,
    "float8_e8m0fnu": 24,
    "uint2": 25,
    "int2": 26,
    "float6_e2m3fn": 27,
    "float6_e3m2fn": 28,
}
# The status for each class of error. `library.ll` has these too.
STATUSES = {"ArgumentError": 1, "AllocationError": 2, "FileError": 3, "UnsupportedError": 4}
STATUSES["WrongVariant"] = STATUSES["ArgumentError"]
OTHER_STATUS = 5


class CTensor(ctypes.Structure):
    """`tensel_tensor` of the header."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("dtype", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("shape", ctypes.c_int64 * HIGHEST_RANK),
        ("owner", ctypes.c_void_p),
    )


class Leaf(NamedTuple):
    """One tensor of the C interface, and the `spec` of the native value that it stands for."""

    spec: FlatSpec
    name: str
    dtype: str
    shape: tuple[int | str, ...]


class Function(NamedTuple):
    """An exported function. Its `inputs` and `outputs` leave out the state."""

    name: str
    symbol: str
    signature: Signature
    inputs: list[Leaf]
    outputs: list[Leaf]


def functions_of(artifact: Artifact, state_count: int) -> list[Function]:
    """The functions to export. The last `state_count` inputs are the state and its undo logs."""
    functions, symbols = [], NameSupply(separator="_")
    for name in artifact.public:
        signature = artifact.functions[name]
        is_main = (name == "main" or len(artifact.public) == 1) and not artifact.has_variants
        inputs = leaves(signature.inputs[: len(signature.inputs) - state_count])
        outputs = leaves(signature.outputs)
        del outputs[len(outputs) - len(signature.renewed) :]
        for leaf in *inputs, *outputs:
            if len(leaf.shape) > HIGHEST_RANK:
                raise UnsupportedError(
                    f"cannot export the function {name!r}: {leaf.name!r} has rank "
                    f"{len(leaf.shape)}, and a tensor in C at most {HIGHEST_RANK}"
                )
        symbol = symbols.fresh("run" if is_main else f"run_{identifier(name).lower()}")
        functions.append(Function(name, symbol, signature, inputs, outputs))
    return functions


def has_dispatch(artifact: Artifact, functions: Sequence[Function]) -> bool:
    """Whether `run` can pick among variants. C leaves out an absent input, so it cannot if two
    variants take as many tensors for different inputs."""
    inputs = {tuple(leaf.name for leaf in each.inputs) for each in functions}
    return artifact.has_variants and len(set(map(len, inputs))) == len(inputs)


def leaves(specs: Iterable[Spec]) -> list[Leaf]:
    return list(map(_leaf, flat_specs(specs)))


def _leaf(spec: FlatSpec) -> Leaf:
    if isinstance(spec, TensorSpec):
        return Leaf(spec, spec.name, spec.dtype, spec.shape or ())
    if isinstance(spec, ShapeSpec):
        return Leaf(spec, spec.name, "int64", (len(spec.values or ()),))
    integer = "uint64" if spec.dtype == "uint64" else "int64"
    return Leaf(spec, spec.name, "float64" if dtypes.is_float(spec.dtype) else integer, ())
