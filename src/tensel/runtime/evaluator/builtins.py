"""The functions that the evaluator's `Builtin` instruction calls, by name.

None of them does tensor arithmetic, which is always native code.
"""

from __future__ import annotations

from collections.abc import Callable
from operator import attrgetter
from typing import Any

import numpy as np

from tensel.error import ArgumentError, FailedAssertion
from tensel.runtime.artifact import Spec
from tensel.runtime.cuda import tensor as gpu_tensors
from tensel.runtime.evaluator import flattened_data, type_checks
from tensel.runtime.registry import get_global_func
from tensel.runtime.values import objects, storage
from tensel.runtime.values.marshal import ShapeTuple
from tensel.runtime.values.objects import ConstructorName, ConstructorValue, RefValue, name_of

BUILTINS: dict[str, Any] = {
    "move": lambda value: value,
    "tuple": lambda *fields: fields,
    "shape": lambda *sizes: ShapeTuple(sizes),
    "shape_of": lambda array: ShapeTuple(array.shape),
    "registered": get_global_func,
    "allocate": storage.allocate,
    "unpack": attrgetter("fields"),
    "ref_create": RefValue,
    "ref_read": attrgetter("value"),
    "copy_to_device": gpu_tensors.placed,
    "admit": type_checks.admit,
    "export": type_checks.export,
    "call_on_tables": flattened_data.call_on_tables,
}


def _builtin(function: Callable[..., Any]) -> Callable[..., Any]:
    """Registers a function under its name, without the leading underscore."""
    BUILTINS[function.__name__.lstrip("_")] = function
    return function


@_builtin
def _conform(spec: Spec, place: str, value: Any) -> Any:
    return gpu_tensors.conform(value, spec, place)


@_builtin
def _expect(template: str, found: Any, wanted: Any) -> None:
    if found != wanted:
        raise ArgumentError(template.format(found, wanted))


@_builtin
def _truth(value: Any) -> bool:
    if np.size(value) != 1:
        raise ArgumentError(f"a condition has {np.size(value)} elements")
    return bool(value)


@_builtin
def _tensor_to_shape(tensor: Any) -> ShapeTuple:
    vector = np.asarray(tensor)
    if vector.ndim != 1 or vector.dtype.kind not in "iu" or (vector < 0).any():
        raise ArgumentError(f"a shape must be a vector of sizes, not {vector}")
    return ShapeTuple(vector.tolist())


@_builtin
def _writable(value: Any) -> Any:
    """The value for an in-place call to change: a copy, if it is a constant or else read-only."""
    if isinstance(value, gpu_tensors.CudaTensor):
        return value if value.is_writable else gpu_tensors.to_gpu(value)
    return np.array(value) if isinstance(value, np.ndarray) and not value.flags.writeable else value


def _view(data: Any, shape: Any, dtype: Any, offset: Any) -> np.ndarray:
    """`R.memory.view`. An operand that was left out is an empty tuple, which is no shape."""
    shape = shape if isinstance(shape, ShapeTuple) else data.shape
    return storage.view(data, offset or 0, shape, dtype or data.dtype.name)


# The operators with which a program manages memory. Their last operands choose a device.
BUILTINS |= {
    "builtin.alloc_tensor": lambda shape, dtype, *_: storage.allocate(dtype, shape),
    "memory.alloc_storage": lambda size, *_: storage.allocate("uint8", size),
    "memory.ensure_zero_offset": BUILTINS["move"],
    "memory.view": _view,
    "vm.alloc_storage": lambda shape, _device, dtype, _scope: storage.allocate(dtype, shape),
    **dict.fromkeys(["memory.alloc_tensor", "vm.alloc_tensor"], lambda *x: storage.view(*x[:4])),
    **dict.fromkeys(["memory.kill_storage", "memory.kill_tensor", "vm.kill_object"], lambda _: ()),
}


@_builtin
def _read_only(value: Any) -> Any:
    """Read-only views of the tensors in a value, for a function that may only read them."""
    if isinstance(value, gpu_tensors.CudaTensor):
        return value.read_only()
    if isinstance(value, np.ndarray):
        value = value.view()
        value.flags.writeable = False
    return tuple(map(_read_only, value)) if type(value) is tuple else value


@_builtin
def _construct(constructor: ConstructorName, *fields: Any) -> ConstructorValue:
    return ConstructorValue(constructor.tag, fields, constructor)


@_builtin
def _has_tags(tests: tuple[tuple[tuple[int, ...], int], ...], value: Any) -> bool:
    """Tests a match pattern. Each test is a path of field positions, and the tag wanted there."""
    for path, tag in tests:
        part = value
        for position in path:
            part = part[position]
        if part.tag != tag:
            return False
    return True


@_builtin
def _no_match(function: str, value: Any) -> None:
    raise ArgumentError(f"in {function!r}, no clause of a match takes {_abbreviate(value, 3)}")


def _abbreviate(value: Any, depth: int) -> str:
    """Shows the outer `depth` levels of constructors of a value, and "_" for the rest."""
    if not depth or not isinstance(value, ConstructorValue | tuple):
        return "_"
    fields = ", ".join(_abbreviate(field, depth - 1) for field in value)
    name = "" if isinstance(value, tuple) else name_of(value)
    return f"{name}({fields})" if fields or not name else name


@_builtin
def _ref_write(reference: RefValue, value: Any) -> tuple[()]:
    reference.value = value
    return ()


def _message(template: str, values: tuple[Any, ...], separator: str) -> str:
    texts = [objects.show(value) for value in values]
    try:
        return template.format(*texts) if template else separator.join(texts)
    except (IndexError, KeyError, ValueError):
        raise ArgumentError(f"the format {template!r} does not suit {len(texts)} values") from None


@_builtin
def _print(template: str, *values: Any) -> tuple[()]:
    print(_message(template, values, " "))
    return ()


@_builtin
def _assert_op(condition: Any, template: str, *values: Any) -> tuple[()]:
    if not _truth(condition):
        raise FailedAssertion(_message(template, values, ", ") or "Assertion Failed")
    return ()
