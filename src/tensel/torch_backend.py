"""`torch.compile(model, backend="tensel")`. PyTorch finds this module by its entry point."""

from __future__ import annotations

import threading
import warnings
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np
import torch
from torch._dynamo.backends.common import aot_autograd
from torch.fx.experimental.symbolic_shapes import optimization_hint

from tensel import driver
from tensel.error import ArgumentError, UnsupportedError
from tensel.frontend.torch.aliases import split_views
from tensel.frontend.torch.graph import Input, Output, import_graph, placeholders, results
from tensel.frontend.torch.schemas import decompositions
from tensel.frontend.torch.symbols import formula_of
from tensel.frontend.torch.watch import Watch
from tensel.runtime.model import Model
from tensel.runtime.torch_tensors import as_array, as_tensor

_OPTIONS = ("precision", "target", "threads")
_GRADIENTS = "it needs gradients; call it under torch.no_grad()"


def backend(
    graph: torch.fx.GraphModule,
    examples: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """`options` are those of `tensel.compile`. There is one `mode`, since nothing is tuned."""
    for name in (options or {}).keys() - set(_OPTIONS):
        raise ArgumentError(f"unknown option {name!r}; the options are {', '.join(_OPTIONS)}")
    if _needs_gradients(graph):
        return _in_pytorch(graph, _GRADIENTS)

    def lower(aten: torch.fx.GraphModule, _: Sequence[Any]) -> _Graph:
        facts = torch._guards.TracingContext.get().fw_metadata
        return _Graph(aten, set(facts.mutated_inp_runtime_indices), options or {})

    def refuse(*_: Any) -> NoReturn:
        raise UnsupportedError(_GRADIENTS)

    trace = aot_autograd(
        fw_compiler=refuse, inference_compiler=lower, decompositions=decompositions()
    )
    try:
        chosen = trace(graph, examples)
    except UnsupportedError as error:
        return _in_pytorch(graph, str(error))

    def call(*args: Any) -> Any:
        nonlocal chosen
        try:
            return chosen(*args)
        except UnsupportedError as error:
            chosen = _in_pytorch(graph, str(error))
        return chosen(*args)

    return call


def _needs_gradients(graph: torch.fx.GraphModule) -> bool:
    """The usual case, which is known without tracing the backward pass."""
    made = (
        node.meta.get("example_value") for node in results(graph) if isinstance(node, torch.fx.Node)
    )
    return any(getattr(each, "grad_fn", None) for each in made)


def _in_pytorch(graph: torch.fx.GraphModule, cause: str) -> Callable[..., Any]:
    warnings.warn(f"Tensel leaves this graph to PyTorch: {cause}", stacklevel=1)
    forward: Callable[..., Any] = graph.forward
    return forward


class _Packed(NamedTuple):
    """The graph, compiled with some weights. `passed` has the positions of its inputs."""

    model: Model
    passed: list[int]
    watches: list[tuple[int, Watch]]


class _Graph:
    """Weights are among the arguments, so one graph may serve several modules."""

    _boxed_call = True

    def __init__(
        self, graph: torch.fx.GraphModule, mutated: set[int], options: Mapping[str, Any]
    ) -> None:
        self._graph, self._options = graph, options
        self._unpacked = mutated | {i for i, x in enumerate(placeholders(graph)) if _is_table(x)}
        computed, self._finish = split_views(graph)
        self._outputs = [
            Output(f"output_{at}", x, _memory_order(x)) for at, x in enumerate(computed)
        ]
        self._draws = any(
            torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
            and "attention" not in str(node.target)
            for module in graph.modules()
            if isinstance(module, torch.fx.GraphModule)
            for node in module.graph.nodes
        )
        self._weights: list[int] | None = None
        self._parameters: list[int] = []
        self._packed: dict[tuple[int, ...], _Packed] = {}
        self._lock = threading.Lock()

    def __call__(self, args: list[Any]) -> Any:
        with self._lock:
            model, passed, _ = self._current(args)
        if self._draws:  # So that `torch.manual_seed` decides them.
            model = model.session()
            model.seed(int(torch.randint(1 << 62, ())))
        given = (args[place] for place in passed)
        found = model(*[as_array(x) if isinstance(x, torch.Tensor) else x for x in given])
        return self._finish(args, list(map(_restored, self._outputs, found)))

    def _current(self, args: Sequence[Any]) -> _Packed:
        """A weight that has changed once is read afresh by each later call.

        A module is known by its parameters alone, since each call may assign a new buffer.
        """
        if self._weights is None:
            kept = [i for i, x in enumerate(args) if _is_weight(x) and i not in self._unpacked]
            self._parameters = [i for i in kept if isinstance(args[i], torch.nn.Parameter)]
            self._weights = kept if self._parameters else []
        key = tuple([id(args[place]) for place in self._parameters])
        if (packed := self._packed.get(key)) is None:
            steady = self._weights
            for place in self._parameters:
                weakref.finalize(args[place], _forget, weakref.ref(self), key)
        else:
            steady = [
                place for place, watch in packed.watches if not watch.has_changed(args[place])
            ]
            if len(steady) == len(packed.watches):
                return packed
        self._packed[key] = self._compile(args, steady)
        return self._packed[key]

    def _compile(self, args: Sequence[Any], steady: Sequence[int]) -> _Packed:
        nodes, weights = placeholders(self._graph), set(steady)
        traced = [node.meta.get("val") for node in nodes]
        told = {formula_of(size) for x in traced if isinstance(x, torch.Tensor) for size in x.shape}

        def role(place: int) -> Any:
            if place in weights or not isinstance(traced[place], torch.Tensor | torch.SymInt):
                return args[place]
            is_told = isinstance(traced[place], torch.SymInt) and formula_of(traced[place]) in told
            return None if is_told else Input(nodes[place].name)

        roles = list(map(role, range(len(nodes))))
        module = import_graph(self._graph, dict(zip(nodes, roles, strict=True)), self._outputs)
        model = driver.compile(module, **{"threads": torch.get_num_threads(), **self._options})
        passed = [place for place, each in enumerate(roles) if isinstance(each, Input)]
        return _Packed(model, passed, [(place, Watch(args[place])) for place in steady])


def _forget(owner: weakref.ref[_Graph], key: tuple[int, ...]) -> None:
    if (graph := owner()) is not None:
        graph._packed.pop(key, None)


def _is_weight(value: Any) -> bool:
    return isinstance(value, torch.nn.Parameter) or hasattr(value, "_dynamo_static_input_type")


def _is_table(node: torch.fx.Node) -> bool:
    """Packing gains nothing for an embedding, and a `Watch` could miss a write to one row."""
    return all(user.target is torch.ops.aten.embedding.default for user in node.users)


def _memory_order(node: torch.fx.Node) -> list[int] | None:
    """The code around a graph may count on the strides that PyTorch gives a result."""
    if not isinstance(traced := node.meta["val"], torch.Tensor):
        return None
    strides = list(map(optimization_hint, traced.stride()))
    order = sorted(range(len(strides)), key=lambda axis: -strides[axis])
    long = [axis for axis in order if formula_of(traced.shape[axis]) != 1]
    return None if long == sorted(long) or 0 in strides else order


def _restored(output: Output, array: np.ndarray) -> Any:
    if not isinstance(output.source.meta["val"], torch.Tensor):
        return array.item()
    return as_tensor(array.transpose(np.argsort(output.order)) if output.order else array)
