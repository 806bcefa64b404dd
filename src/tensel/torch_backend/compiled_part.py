"""ATen operators that become one model at their first call, optionally with frozen weights.

PyTorch passes a module's weights as arguments, so one graph may serve several modules. With the
option "freezing", the weights become constants, and each module gets a variant of its own.
"""

from __future__ import annotations

import operator
import threading
import weakref
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any, NamedTuple

import torch

import tensel
from tensel.error import ArgumentError, ModelError, UnsupportedError
from tensel.frontend.torch.aliases import all_nodes
from tensel.frontend.torch.arguments import (
    memory_order,
    reader,
)
from tensel.frontend.torch.graph import Input, Output, import_graph, placeholders, results
from tensel.frontend.torch.symbols import formula_of
from tensel.ir import IRModule
from tensel.runtime.model import Model
from tensel.runtime.specializer import Specializer, WrongAssumptions
from tensel.runtime.values.torch_tensors import FIRST_GPU
from tensel.torch_backend import gpu
from tensel.torch_backend.outputs import converter

_VARYING = torch.Tensor, torch.SymInt, torch.SymFloat, torch.SymBool


class CallDeclined(Exception):
    """The compiled code is not valid for these arguments. None of them has been written to."""

    def retry(self, in_pytorch: Callable[..., Any], args: Sequence[Any]) -> Any:
        """Makes the call in PyTorch. If that fails too, raises Tensel's error, if it has one."""
        try:
            return in_pytorch(*args)
        except torch.linalg.LinAlgError:
            raise  # Programs catch this one, and try again with a better matrix.
        except (IndexError, RuntimeError) as error:
            raise self.__cause__ or error from None


class _Variant(NamedTuple):
    """A compiled model, and for each input its argument's position and a function to read it."""

    model: Model
    readers: list[tuple[int, Callable[[Any], Any]]]
    buffers: _FrozenBuffers


class CompiledPart:
    """Takes a list of arguments, and gives a list of results.

    For each argument, `is_guarded` says that it always has its traced layout, and `may_freeze` that
    it may be a weight. For each result, `is_returned` says that the user gets it.
    """

    def __init__(
        self,
        graph: torch.fx.GraphModule,
        options: Mapping[str, Any],
        *,
        is_guarded: Sequence[bool],
        may_freeze: Sequence[bool],
        is_returned: Sequence[bool],
    ) -> None:
        self._graph, self._options = graph, dict(options)
        self._is_guarded, self._may_freeze = is_guarded, may_freeze
        freezes = self._options.pop("freezing", False)
        self._uses_gpu = gpu.uses_gpu(graph)
        if self._uses_gpu:
            self._options.setdefault("target", "cuda")
        self._outputs = [
            Output(f"output_{index}", node, memory_order(node.meta["val"]))
            for index, node in enumerate(results(graph))
        ]
        self._converters = list(map(converter, self._outputs, is_returned))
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

    def __call__(self, args: list[Any]) -> list[Any]:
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
        return list(map(operator.call, self._converters, arrays))

    def prepare(self, args: Sequence[Any]) -> None:
        """Compiles what a call with these arguments needs."""
        with self._lock:
            self._variant_for(args)

    def check_import(self, args: Sequence[Any]) -> None:
        """Raises what the importer would, and compiles nothing."""
        self._import(args, frozen=())

    def _variant_for(self, args: Sequence[Any]) -> _Variant:
        """The variant for these arguments. With freezing, it is keyed by the parameters' identity.

        A buffer that the module reassigns, or mutates in another graph, is state and not a weight.
        At its first change, the variant is compiled again with that buffer as an ordinary argument.
        """
        if self._parameters is None:
            weights = [i for i, x in enumerate(args) if _is_weight(x) and self._may_freeze[i]]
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
        module, bindings = self._import(args, {*parameters, *buffers})
        model = tensel.compile(module, **{"threads": torch.get_num_threads(), **self._options})
        inputs = enumerate(zip(placeholders(self._graph), bindings, strict=True))
        readers = [
            (position, _reader(node.meta["val"], each.order, self._is_guarded[position]))
            for position, (node, each) in inputs
            if isinstance(each, Input)
        ]
        return _Variant(model, readers, _FrozenBuffers(args, buffers))

    def _import(self, args: Sequence[Any], frozen: Container[int]) -> tuple[IRModule, list[Any]]:
        """The module, and what each argument is bound to in it."""
        nodes = placeholders(self._graph)
        traced = [node.meta.get("val") for node in nodes]
        tensor_sizes = {
            formula_of(size) for x in traced if isinstance(x, torch.Tensor) for size in x.shape
        }

        def binding_of(position: int) -> Any:
            """A constant, an `Input`, or None for a size that some tensor's shape supplies."""
            value = traced[position]
            if position in frozen or not isinstance(value, _VARYING):
                return args[position]
            is_tensor_size = isinstance(value, torch.SymInt) and formula_of(value) in tensor_sizes
            return None if is_tensor_size else Input(nodes[position].name, memory_order(value))

        bindings = list(map(binding_of, range(len(nodes))))
        given = dict(zip(nodes, bindings, strict=True))
        try:
            return import_graph(self._graph, given, self._outputs), bindings
        except ModelError as error:
            raise UnsupportedError(str(error)) from error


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


def _forget_variant(owner: weakref.ref[CompiledPart], key: tuple[int, ...]) -> None:
    if (graph := owner()) is not None:
        graph._variants.forget(key)


def _is_weight(value: Any) -> bool:
    return isinstance(value, torch.nn.Parameter) or hasattr(value, "_dynamo_static_input_type")


def _reader(traced: Any, order: Sequence[int] | None, is_guarded: bool) -> Callable[[Any], Any]:
    read = gpu.reader if getattr(traced, "is_cuda", False) else reader
    return read(traced, order, is_guarded)
