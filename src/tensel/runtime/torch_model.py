"""A model that is called like the PyTorch program it was compiled from, without needing PyTorch."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tensel.error import ArgumentError
from tensel.runtime.cuda.tensor import CudaTensor, conform
from tensel.runtime.executable import Functions
from tensel.runtime.model import Model
from tensel.runtime.rng_keys import Keys
from tensel.runtime.torch_convention import Convention
from tensel.runtime.values import dlpack
from tensel.runtime.values.overlap import may_repeat, may_share

_TENSOR = np.ndarray | CudaTensor


class TorchModel(Model):
    _convention: Convention

    def __init__(self, functions: Functions, keys: Keys, convention: Convention) -> None:
        super().__init__(functions, keys)
        self._convention = convention
        self._signature = self._signature.without_last_results(len(convention.written))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Takes and returns what the exported program does, with arrays for tensors."""
        result = self._convention.unflatten(self._call_flat(self._convention.flatten(args, kwargs)))
        is_plain = type(result) is tuple and all(isinstance(each, _TENSOR) for each in result)
        return self._result_class._make(result) if is_plain else result

    def _outputs_for(self, inputs: Mapping[str, Any]) -> Sequence[Any]:
        return self._call_flat(self._order_inputs((), inputs))

    def _call_flat(self, inputs: Sequence[Any]) -> Sequence[Any]:
        """Runs on flattened inputs, and copies new values into those that the program mutates."""
        torch = sys.modules.get("torch")  # Without it, no input is one of its tensors.
        arrays = list(inputs)
        for name in self._convention.complex_inputs:
            position = self._names.index(name)
            arrays[position] = _as_pairs(arrays[position], name)
        for position, each in enumerate(arrays):
            if type(each) is np.ndarray:
                continue
            is_torch = torch is not None and isinstance(each, torch.Tensor)
            if each.is_cuda if is_torch else dlpack.is_on_gpu(each):
                arrays[position] = conform(each, self.inputs[position])
            elif is_torch:
                from tensel.runtime.values.torch_tensors import as_array

                if each.is_complex():
                    raise ArgumentError(f"{self._names[position]!r} was not exported as complex")
                arrays[position] = as_array(each)
        targets = {name: self._names.index(name) for name in self._convention.written}
        for name, position in targets.items():
            given = inputs[position]
            if torch and isinstance(given, torch.Tensor) and (given.is_conj() or given.is_neg()):
                raise ArgumentError(
                    f"the program writes to {name!r}: pass no conjugated or negated view"
                )
            if isinstance(target := arrays[position], CudaTensor):
                if not target.is_writable:
                    raise ArgumentError(
                        f"the program writes to {name!r}: pass a dense, writable tensor"
                    )
            elif not isinstance(target, np.ndarray) or not target.flags.writeable:
                raise ArgumentError(f"the program writes to {name!r}: pass a writable array")
        self._check_memory(inputs, arrays, targets)
        results: Sequence[Any] = self._executable.call(self._name, arrays, self._keys)
        count = len(results) - len(targets)
        for position, new in zip(targets.values(), results[count:], strict=True):
            if isinstance(arrays[position], CudaTensor):
                arrays[position].copyfrom(new)
            else:
                arrays[position][...] = new
            if torch is not None and isinstance(inputs[position], torch.Tensor):
                torch.autograd.graph.increment_version(inputs[position])
        if "complex" not in self._convention.returned:
            return results[:count]
        kinds = (each for each in self._convention.returned if isinstance(each, str))
        pairs = zip(results[:count], kinds, strict=True)
        return [_as_complex(x) if kind == "complex" else x for x, kind in pairs]

    def _check_memory(
        self, inputs: Sequence[Any], arrays: Sequence[Any], targets: Mapping[str, int]
    ) -> None:
        """Refuses inputs whose aliasing or strides break what was assumed at the export."""
        names, convention = self._names, self._convention
        for name, position in targets.items():
            target = arrays[position]
            if isinstance(target, np.ndarray) and may_repeat(target.shape, target.strides):
                raise ArgumentError(f"the program writes to {name!r}, whose elements overlap")
            itself = {name, *(unread for unread, read in convention.merged if read == name)}
            others = [pair for pair in zip(names, arrays, strict=True) if pair[0] not in itself]
            for other, each in (*others, *self.state.items()):
                if _may_share(target, each):
                    raise ArgumentError(
                        f"the program writes to {name!r}, which shares memory with {other!r}"
                    )
        for name, order, starts_its_storage in convention.layouts:
            position = names.index(name)
            array, given = np.asarray(arrays[position]), inputs[position]
            axes = (*order, len(order)) if name in convention.complex_inputs else order
            is_dense = array.ndim != len(axes) or array.transpose(axes).flags.c_contiguous
            if not is_dense or (starts_its_storage and getattr(given, "storage_offset", int)()):
                raise ArgumentError(
                    f"the program depends on how {name!r} lies in memory. As at the export, it "
                    f"must be dense with its axes in the order {list(order)}"
                    + (", at the start of its storage" if starts_its_storage else "")
                )
        for unread, read in convention.merged:
            a, b = (arrays[names.index(name)] for name in (unread, read))
            if not _is_same_view(a, b) and (
                read in targets or np.asarray(a).tobytes() != np.asarray(b).tobytes()
            ):
                raise ArgumentError(
                    f"{unread!r} and {read!r} were one tensor at the export, so they must be now. "
                    "To pass different ones, export with separate examples"
                )


def _as_pairs(value: Any, name: str) -> Any:
    """A complex array or tensor as real numbers, with a last axis for the parts."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.Tensor):
        from tensel.runtime.values.torch_tensors import as_real_tensor

        if value.is_complex():
            return as_real_tensor(value)
    elif dlpack.is_on_gpu(value):  # Tensel's own tensors on the GPU are pairs already.
        return value
    elif (array := np.asarray(value)).dtype.kind == "c":
        return array[..., None].view(array.real.dtype)
    raise ArgumentError(f"{name!r} was exported as complex, so it must be complex")


def _as_complex(pairs: Any) -> Any:
    """Pairs as a complex array. There is no such type on the GPU, or for parts of 16 bits."""
    if isinstance(pairs, np.ndarray) and pairs.itemsize > 2:
        return pairs.view(f"c{2 * pairs.itemsize}")[..., 0]
    return pairs


def _may_share(target: np.ndarray | CudaTensor, other: Any) -> bool:
    if isinstance(target, CudaTensor):
        return target.may_share(other)
    return isinstance(other, np.ndarray) and may_share(target, other)


def _is_same_view(a: Any, b: Any) -> bool:
    if isinstance(a, CudaTensor) or isinstance(b, CudaTensor):
        return type(a) is type(b) and bool(a.is_same_view(b))
    return np.asarray(a).__array_interface__ == np.asarray(b).__array_interface__
