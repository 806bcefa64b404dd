"""A model that is called as the program of PyTorch is that it came from. It needs no PyTorch."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tensel.error import ArgumentError
from tensel.runtime.artifact import TupleSpec
from tensel.runtime.convention import Convention
from tensel.runtime.executable import Functions
from tensel.runtime.keys import Keys
from tensel.runtime.model import Model


class TorchModel(Model):
    _convention: Convention

    def __init__(self, functions: Functions, keys: Keys, convention: Convention) -> None:
        super().__init__(functions, keys)
        self._convention, whole = convention, self._signature
        assert isinstance(whole.result, TupleSpec)
        own = whole.result.fields[: len(whole.result.fields) - len(convention.written)]
        self._signature = replace(whole, result=whole.result._replace(fields=own))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Takes and gives what the exported program does, with arrays for tensors."""
        result = self._convention.unflatten(self._flat(self._convention.flatten(args, kwargs)))
        is_plain = type(result) is tuple and all(isinstance(each, np.ndarray) for each in result)
        return self._record._make(result) if is_plain else result

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        if not isinstance(inputs, Mapping):
            return super().run(inputs)
        return dict(zip(self._output_names, self._flat(self._arrange((), inputs)), strict=True))

    def _flat(self, inputs: Sequence[Any]) -> Sequence[np.ndarray]:
        arrays = list(inputs)
        if (torch := sys.modules.get("torch")) is not None:  # No tensor can exist before that.
            from tensel.runtime.torch_tensors import as_array

            arrays = [as_array(each) if isinstance(each, torch.Tensor) else each for each in inputs]
        targets = {name: self._names.index(name) for name in self._convention.written}
        for name, place in targets.items():
            if not isinstance(arrays[place], np.ndarray) or not arrays[place].flags.writeable:
                raise ArgumentError(f"the program writes to {name!r}: pass a writable array")
        results: Sequence[np.ndarray] = self._executable.call(self._name, arrays, self._keys)
        count = len(results) - len(targets)
        for place, new in zip(targets.values(), results[count:], strict=True):
            arrays[place][...] = new
            if torch is not None and isinstance(inputs[place], torch.Tensor):
                torch.autograd.graph.increment_version(inputs[place])
        return results[:count]
