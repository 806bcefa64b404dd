"""A model that is called like the PyTorch program it was compiled from, without needing PyTorch."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tensel.error import ArgumentError
from tensel.runtime.executable import Functions
from tensel.runtime.model import Model
from tensel.runtime.rng_keys import Keys
from tensel.runtime.torch_convention import Convention
from tensel.runtime.values.overlap import may_repeat, may_share


class TorchModel(Model):
    _convention: Convention

    def __init__(self, functions: Functions, keys: Keys, convention: Convention) -> None:
        super().__init__(functions, keys)
        self._convention = convention
        self._signature = self._signature.without_last_results(len(convention.written))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Takes and returns what the exported program does, with arrays for tensors."""
        result = self._convention.unflatten(self._call_flat(self._convention.flatten(args, kwargs)))
        is_plain = type(result) is tuple and all(isinstance(each, np.ndarray) for each in result)
        return self._result_class._make(result) if is_plain else result

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        if not isinstance(inputs, Mapping):
            return super().run(inputs)
        return dict(
            zip(self._output_names, self._call_flat(self._order_inputs((), inputs)), strict=True)
        )

    def _call_flat(self, inputs: Sequence[Any]) -> Sequence[np.ndarray]:
        """Runs on flattened inputs, and copies new values into those that the program mutates."""
        arrays = list(inputs)
        if (torch := sys.modules.get("torch")) is not None:  # Else no input is a tensor.
            from tensel.runtime.values.torch_tensors import as_array

            arrays = [as_array(each) if isinstance(each, torch.Tensor) else each for each in inputs]
        targets = {name: self._names.index(name) for name in self._convention.written}
        for name, position in targets.items():
            if not isinstance(arrays[position], np.ndarray) or not arrays[position].flags.writeable:
                raise ArgumentError(f"the program writes to {name!r}: pass a writable array")
        self._check_memory(inputs, arrays, targets)
        results: Sequence[np.ndarray] = self._executable.call(self._name, arrays, self._keys)
        count = len(results) - len(targets)
        for position, new in zip(targets.values(), results[count:], strict=True):
            arrays[position][...] = new
            if torch is not None and isinstance(inputs[position], torch.Tensor):
                torch.autograd.graph.increment_version(inputs[position])
        return results[:count]

    def _check_memory(
        self, inputs: Sequence[Any], arrays: Sequence[Any], targets: Mapping[str, int]
    ) -> None:
        """Refuses inputs whose aliasing or strides break what was assumed at the export."""
        names, convention = self._names, self._convention
        for name, position in targets.items():
            if may_repeat(arrays[position].shape, arrays[position].strides):
                raise ArgumentError(f"the program writes to {name!r}, whose elements overlap")
            itself = {name, *(unread for unread, read in convention.merged if read == name)}
            others = [pair for pair in zip(names, arrays, strict=True) if pair[0] not in itself]
            for other, each in (*others, *self.state.items()):
                if isinstance(each, np.ndarray) and may_share(arrays[position], each):
                    raise ArgumentError(
                        f"the program writes to {name!r}, which shares memory with {other!r}"
                    )
        for name, order, starts_its_storage in convention.layouts:
            position = names.index(name)
            array, given = np.asarray(arrays[position]), inputs[position]
            is_dense = array.ndim != len(order) or array.transpose(order).flags.c_contiguous
            if not is_dense or (starts_its_storage and getattr(given, "storage_offset", int)()):
                raise ArgumentError(
                    f"the program depends on how {name!r} lies in memory. As at the export, it "
                    f"must be dense with its axes in the order {list(order)}"
                    + (", at the start of its storage" if starts_its_storage else "")
                )
        for unread, read in convention.merged:
            a, b = (np.asarray(arrays[names.index(name)]) for name in (unread, read))
            is_same = a.__array_interface__ == b.__array_interface__
            if not is_same and (read in targets or a.tobytes() != b.tobytes()):
                raise ArgumentError(
                    f"{unread!r} and {read!r} were one tensor at the export, so they must be now. "
                    "To pass different ones, export with separate examples"
                )
