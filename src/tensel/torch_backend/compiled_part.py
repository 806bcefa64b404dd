"""A graph of ATen operators, compiled at its first call, optionally with its weights frozen.

PyTorch passes a module's weights as arguments, so one graph may serve several modules. With the
option "freezing", the weights become constants, and each module gets a variant of its own.
"""

from __future__ import annotations

import operator
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch._functorch._aot_autograd.descriptors import SyntheticBaseAOTInput

import tensel
from tensel.error import ArgumentError, ModelError, UnsupportedError
from tensel.frontend.building.axes import inverse_permutation
from tensel.frontend.torch.aliases import all_nodes
from tensel.frontend.torch.arguments import (
    Overlaps,
    memory_order,
    reader,
)
from tensel.frontend.torch.graph import Input, Output, import_graph, placeholders, results
from tensel.frontend.torch.symbols import formula_of
from tensel.runtime.cuda.tensor import CudaTensor
from tensel.runtime.model import Model
from tensel.runtime.specializer import Specializer, WrongAssumptions
from tensel.runtime.values.torch_tensors import FIRST_GPU, as_array
from tensel.torch_backend import gpu


class CallDeclined(Exception):
    """The compiled code is not valid for these arguments. None of them has been written to."""


class _Variant(NamedTuple):
    """A compiled model, and for each input its argument's position and a function to read it."""

    model: Model
    readers: list[tuple[int, Callable[[Any], Any]]]
    buffers: _FrozenBuffers


class CompiledGraph:
    """The callable that AOTAutograd gets. `written` holds the positions of mutated arguments."""

    _boxed_call = True  # Tells AOTAutograd to pass the arguments as one list.

    def __init__(
        self, graph: torch.fx.GraphModule, written: list[int], options: Mapping[str, Any]
    ) -> None:
        self._graph, self._written, self._options = graph, written, dict(options)
        freezes = self._options.pop("freezing", False)
        self._uses_gpu = gpu.uses_gpu(graph)
        if self._uses_gpu:
            target = str(self._options.setdefault("target", "cuda"))
            if not target.startswith("cuda"):
                raise UnsupportedError(f"it has tensors on a GPU, and the target is {target}")
        self._overlaps = Overlaps([x.meta.get("val") for x in placeholders(graph)], written)
        # PyTorch passes overlapping arguments without a common base as their whole storage. In
        # inference mode it may have traced that with another length.
        self._storage_lengths = {
            position: length
            for position, node in enumerate(placeholders(graph))
            if isinstance(node.meta.get("desc"), SyntheticBaseAOTInput)
            and isinstance(length := formula_of(node.meta["val"].numel()), int)
        }
        # The new values of the written arguments come first.
        self._results = results(graph)
        self._outputs = {
            index: Output(f"output_{index}", node, memory_order(node.meta["val"]))
            for index, node in enumerate(self._results)
            if isinstance(node, torch.fx.Node)
        }
        self._converters = {
            index: _converter(output, is_returned=index >= len(written))
            for index, output in self._outputs.items()
        }
        self._is_random = any(
            torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
            and "attention" not in str(node.target)
            for node in all_nodes(graph)
        )
        # The positions of the weights to freeze. They are found at the first call.
        self._parameters: list[int] | None = None if freezes else []
        self._buffers: list[int] = []
        # A frozen variant is dropped when its module is, so there needs to be no limit.
        self._variants: Specializer[_Variant] = Specializer(limit=None)
        self._lock = threading.Lock()

    def __call__(self, args: list[Any]) -> Any:
        if self._written and self._overlaps.found_in(args):
            raise CallDeclined("it writes to an argument that overlaps itself or another")
        if self._storage_lengths and any(
            args[position].numel() != length for position, length in self._storage_lengths.items()
        ):
            raise CallDeclined(
                "it writes to overlapping parts of a storage that was not traced whole"
            )
        if self._uses_gpu and torch.cuda.is_current_stream_capturing():
            raise CallDeclined("PyTorch is capturing a CUDA graph")
        with self._lock:
            model, readers, _ = self._variant_for(args)
        if self._is_random:  # Seed from PyTorch, so that `torch.manual_seed` fixes the draws.
            model = model.session()
            device = FIRST_GPU if self._uses_gpu else "cpu"
            model.seed(int(torch.randint(1 << 62, (), device=device)))
        try:
            inputs = [read(args[position]) for position, read in readers]
            if self._uses_gpu:  # After the readers, whose copies are on PyTorch's stream too.
                gpu.wait_for_pytorch()
            arrays = model(*inputs)
        except ArgumentError as error:  # Such as a size that PyTorch assumed without a guard.
            if self._uses_gpu and error._depends_on_data:
                raise  # PyTorch's kernel would assert, which leaves the GPU unusable.
            raise CallDeclined(error) from error
        found = list(self._results)
        for (index, convert), array in zip(self._converters.items(), arrays, strict=True):
            found[index] = convert(array)
        return found

    def _variant_for(self, args: Sequence[Any]) -> _Variant:
        """The variant for these arguments. With freezing, it is keyed by the parameters' identity.

        A buffer that the module reassigns, or mutates in another graph, is state and not a weight.
        At its first change, the variant is compiled again with that buffer as an ordinary argument.
        """
        if self._parameters is None:
            weights = [i for i, x in enumerate(args) if _is_weight(x) and i not in self._written]
            self._parameters = [i for i in weights if isinstance(args[i], torch.nn.Parameter)]
            self._buffers = [i for i in weights if self._parameters and i not in self._parameters]
        parameters = self._parameters
        key = tuple(map(id, map(args.__getitem__, parameters)))

        def compile(buffers: tuple[int, ...] | None) -> _Variant:
            if buffers is None:
                for position in parameters:
                    weakref.finalize(args[position], _forget_variant, weakref.ref(self), key)
            return self._compile(args, parameters, self._buffers if buffers is None else buffers)

        def check(compiled: _Variant) -> _Variant:
            if not compiled.buffers.all_unchanged(args):
                self._variants.forget(key)  # Its copy of the weights will never serve again.
                raise WrongAssumptions("frozen buffers", compiled.buffers.unchanged(args))
            return compiled

        found: _Variant = self._variants.call(key, compile, check)
        return found

    def _compile(
        self, args: Sequence[Any], parameters: Sequence[int], buffers: Sequence[int]
    ) -> _Variant:
        nodes, frozen = placeholders(self._graph), {*parameters, *buffers}
        traced = [node.meta.get("val") for node in nodes]
        tensor_sizes = {
            formula_of(size) for x in traced if isinstance(x, torch.Tensor) for size in x.shape
        }

        def binding_of(position: int) -> Any:
            """A constant, an `Input`, or None for a size that some tensor's shape supplies."""
            value = traced[position]
            if position in frozen or not isinstance(value, torch.Tensor | torch.SymInt):
                return args[position]
            is_tensor_size = isinstance(value, torch.SymInt) and formula_of(value) in tensor_sizes
            return None if is_tensor_size else Input(nodes[position].name, memory_order(value))

        bindings = list(map(binding_of, range(len(nodes))))
        given, outputs = dict(zip(nodes, bindings, strict=True)), list(self._outputs.values())
        try:
            module = import_graph(self._graph, given, outputs)
        except ModelError as error:
            raise UnsupportedError(str(error)) from error
        model = tensel.compile(module, **{"threads": torch.get_num_threads(), **self._options})
        readers = [
            (position, _reader(traced[position], each.order))
            for position, each in enumerate(bindings)
            if isinstance(each, Input)
        ]
        return _Variant(model, readers, _FrozenBuffers(args, buffers))


class _FrozenBuffers:
    """The module's buffers that are constants of a model, and how to tell that one has changed.

    That is by its identity, and by PyTorch's count of writes, which inference tensors lack.
    """

    def __init__(self, args: Sequence[Any], positions: Sequence[int]) -> None:
        self._buffers = {at: weakref.ref(args[at]) for at in positions}
        self._versions = {at: args[at]._version for at in positions if not args[at].is_inference()}

    def all_unchanged(self, args: Sequence[Any]) -> bool:
        """Every call asks this of up to hundreds of buffers, so the loops are all inside `map`."""
        given, frozen = map(args.__getitem__, self._buffers), self._buffers.values()
        versions = map(operator.attrgetter("_version"), map(args.__getitem__, self._versions))
        are_same = all(map(operator.is_, given, map(operator.call, frozen)))
        return are_same and list(versions) == list(self._versions.values())

    def unchanged(self, args: Sequence[Any]) -> tuple[int, ...]:
        """The positions of the buffers that are still as they were frozen."""
        return tuple(
            at
            for at, frozen in self._buffers.items()
            if args[at] is frozen()
            and (at not in self._versions or args[at]._version == self._versions[at])
        )


def _forget_variant(owner: weakref.ref[CompiledGraph], key: tuple[int, ...]) -> None:
    if (graph := owner()) is not None:
        graph._variants.forget(key)


def _is_weight(value: Any) -> bool:
    return isinstance(value, torch.nn.Parameter) or hasattr(value, "_dynamo_static_input_type")


def _reader(traced: Any, order: Sequence[int] | None) -> Callable[[Any], Any]:
    return gpu.reader(traced, order) if getattr(traced, "is_cuda", False) else reader(traced, order)


def _converter(output: Output, is_returned: bool) -> Callable[[np.ndarray | CudaTensor], Any]:
    """Makes an output a Python number, or a tensor on the device where it was traced.

    A tensor that is returned to the user is copied, because PyTorch can resize only its own memory.
    """
    if not isinstance(traced := output.source.meta["val"], torch.Tensor):
        return lambda result: np.asarray(result).item()
    # A traced tensor takes tens of microseconds to tell its device, so it is asked only once.
    is_cuda, dtype = traced.is_cuda, traced.dtype
    order = tuple(output.order or range(traced.ndim))
    back = inverse_permutation(order)

    def convert(result: np.ndarray | CudaTensor) -> torch.Tensor:
        if is_cuda and isinstance(result, CudaTensor):
            if is_returned:
                return gpu.copy_of(result, [result.shape[axis] for axis in back], order, dtype)
            return gpu.as_tensor(result, dtype).permute(back)
        array = np.asarray(result).transpose(back)
        if not is_cuda and not is_returned:
            return torch.from_numpy(array.view(f"i{array.itemsize}")).view(dtype)
        tensor = torch.empty_permuted(array.shape, order, dtype=dtype, device="cpu")
        as_array(tensor)[...] = array
        # A model that was given no CUDA tensor returns all its results on the host.
        return tensor.to(FIRST_GPU) if is_cuda else tensor

    return convert
