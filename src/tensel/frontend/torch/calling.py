"""A compiled program that is called as the exported one is: nested, by keyword, with tensors."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch

from tensel.error import ArgumentError
from tensel.frontend.torch.exported import Imported, functional, import_program
from tensel.frontend.torch.graph import Input, Output
from tensel.frontend.torch.tensors import as_array
from tensel.ir import IRModule
from tensel.runtime.artifact import TupleSpec
from tensel.runtime.executable import Functions
from tensel.runtime.keys import Keys
from tensel.runtime.model import Model
from tensel.runtime.state import Stateful


def compile_exported(source: Any, build: Callable[[IRModule], Functions], keys: Keys) -> Model:
    imported = import_program(program := functional(source))
    module, state = imported.module, imported.state
    if state:
        module["main"] = module["main"].with_attr("state", list(state))
    functions = Stateful(build(module), state) if state else build(module)
    return _Exported(functions, keys, _Convention(program, imported))


class _Result(NamedTuple):
    is_tensor: bool


class _Convention:
    """How the leaves of a call's arguments and result are arranged. It holds no weights."""

    def __init__(self, program: Any, imported: Imported) -> None:
        self.taken, self.given = program.call_spec
        self.arguments = imported.arguments
        self.returned = [
            _Result(isinstance(each.source.meta["val"], torch.Tensor))
            if isinstance(each, Output)
            else each
            for each in imported.returned
        ]
        self.written = imported.written
        positional, keywords = self.taken.children()
        stated = program.module_call_graph[0].signature.forward_arg_names
        count, self._keywords = positional.num_children, list(keywords.context)
        names = (stated or [f"argument_{index}" for index in range(count)])[:count]
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        self._signature = inspect.Signature(
            [inspect.Parameter(n, kind) for n in names + self._keywords]
        )

    def flatten(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        try:
            values = self._signature.bind(*args, **kwargs).args
        except TypeError as error:
            raise ArgumentError(f"the program takes {self._signature}: {error}") from None
        count = len(values) - len(self._keywords)
        named = dict(zip(self._keywords, values[count:], strict=True))
        try:
            leaves = self.taken.flatten_up_to((values[:count], named))
        except ValueError as error:
            raise ArgumentError(
                f"the arguments are not nested as they were exported: {error}"
            ) from None
        inputs = []
        for leaf, expected in zip(leaves, self.arguments, strict=True):
            if isinstance(expected, Input):
                inputs.append(leaf)
            elif not _is_same(leaf, expected.value):
                raise ArgumentError(
                    f"{expected.name!r} was exported as {expected.value!r}, not {leaf!r}"
                )
        return inputs

    def unflatten(self, outputs: Sequence[np.ndarray]) -> Any:
        found = iter(outputs)
        leaves = (
            (next(found) if each.is_tensor else next(found).item())
            if isinstance(each, _Result)
            else each
            for each in self.returned
        )
        return self.given.unflatten(list(leaves))


def _is_same(given: Any, fixed: Any) -> bool:
    is_plain = isinstance(given, int | float | str | np.generic | None)
    return is_plain and bool(given == fixed or repr(given) == repr(fixed))  # NaN is itself too.


class _Exported(Model):
    def __init__(self, functions: Functions, keys: Keys, convention: _Convention) -> None:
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
        arrays = [as_array(each) if isinstance(each, torch.Tensor) else each for each in inputs]
        targets = {name: self._names.index(name) for name in self._convention.written}
        for name, place in targets.items():
            if not isinstance(arrays[place], np.ndarray) or not arrays[place].flags.writeable:
                raise ArgumentError(f"the program writes to {name!r}: pass a writable array")
        results: Sequence[np.ndarray] = self._executable.call(self._name, arrays, self._keys)
        count = len(results) - len(targets)
        for place, new in zip(targets.values(), results[count:], strict=True):
            arrays[place][...] = new
            if isinstance(inputs[place], torch.Tensor):
                torch.autograd.graph.increment_version(inputs[place])
        return results[:count]
