"""The function that `torch.compile` calls for each graph, and its fallbacks to eager PyTorch."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.exc import TorchDynamoException
from torch._dynamo.variables.builder import TrackedFake
from torch._functorch._aot_autograd.descriptors import (
    PlainAOTOutput,
    SyntheticBaseAOTInput,
    ViewBaseAOTInput,
)

from tensel.error import ArgumentError, UnsupportedError
from tensel.frontend.torch.aliases import callee_name, owner_of, traced
from tensel.frontend.torch.arguments import (
    check_mergeable,
    placement,
)
from tensel.frontend.torch.graph import placeholders
from tensel.frontend.torch.results import Results
from tensel.frontend.torch.retracing import retrace
from tensel.frontend.torch.rounding import widen_softshrink
from tensel.frontend.torch.schemas import decompositions, specialize_constants
from tensel.frontend.torch.storage import LayoutDependence, copy_of, follow_storage
from tensel.frontend.torch.whole_resizes import whole_resizes
from tensel.ir.garbage_collection import collecting_rarely
from tensel.torch_backend import training
from tensel.torch_backend.compiled_graph import CompiledGraph
from tensel.torch_backend.compiled_part import CallDeclined
from tensel.torch_backend.gpu import check_one_stream
from tensel.torch_backend.returned_views import ReturnedViews

_OPTIONS = ("freezing", "precision", "target", "threads")


@collecting_rarely()
def backend(
    graph: torch.fx.GraphModule,
    examples: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """Compiles a graph that Dynamo captured, or warns and returns it to run in PyTorch.

    `options` may hold "freezing" and some options of `tensel.compile`. `mode` is ignored.
    """
    for name in (options or {}).keys() - set(_OPTIONS):
        raise ArgumentError(f"unknown option {name!r}; the options are {', '.join(_OPTIONS)}")
    if options and options.get("precision") == "int8" and not options.get("freezing"):
        warnings.warn(
            'precision "int8" quantises only frozen weights: add the option "freezing": True',
            stacklevel=1,
        )
    original = copy_of(graph)
    try:
        check_one_stream(graph)
        # The later steps read the strides and aliases that `retrace` corrects. `Results` must see
        # the graph's own outputs, before `follow_storage` inserts nodes.
        retrace(graph)
        check_mergeable(graph, examples)
        restore_results = Results(graph)
        offsets = _assumed_offsets(graph, examples, follow_storage(graph, knows_offsets=True))
        widen_softshrink(graph)
        compute = _compile_through_aten(graph, examples, options or {})
    except TorchDynamoException:
        raise  # Dynamo restarts its tracing by such exceptions.
    except UnsupportedError as error:
        return _fall_back(original, str(error))
    except (AssertionError, RuntimeError, ValueError) as error:
        return _fall_back(original, f"PyTorch cannot functionalize it: {error}")

    def run(*args: Any) -> Any:
        if any(args[position].storage_offset() != each for position, each in offsets.items()):
            raise CallDeclined("as_strided reads an argument that has another offset than before")
        return restore_results(args, compute(*args))

    return _CallWithFallback(run, original)


def _assumed_offsets(
    graph: torch.fx.GraphModule, examples: Sequence[Any], dependences: Sequence[LayoutDependence]
) -> dict[int, int]:
    """The storage offsets that `as_strided` relies on, by argument. Dynamo does not guard them."""
    relying = (x for x in dependences if x.counts_offset and "as_strided" in callee_name(x.node))
    owners = {owner_of(each.operand) for each in relying}
    places = (at for at, node in enumerate(placeholders(graph)) if node in owners)
    return {at: examples[at].storage_offset() for at in places}


def _compile_through_aten(
    graph: torch.fx.GraphModule, examples: Sequence[Any], options: Mapping[str, Any]
) -> Callable[..., Any]:
    """Lowers the graph with AOTAutograd, and wraps each result in a `CompiledGraph`.

    AOTAutograd gives a graph of ATen operators without mutation, a second for any backward pass,
    and a wrapper that writes the mutated arguments back. It merges mutated arguments that overlap
    into one base tensor, and builds their offsets into the graph without a guard, so each call
    checks those offsets here.
    """
    is_merged, is_training, reported = False, False, set[str]()
    # Weights that are being trained cannot be frozen.
    unfrozen = {**options, "freezing": False}

    def lower(aten: torch.fx.GraphModule, _: Sequence[Any]) -> Callable[..., Any]:
        metadata = torch._guards.TracingContext.get().fw_metadata
        if any(each.mutates_metadata for each in metadata.input_info):
            raise UnsupportedError("it changes the shape or the strides of an argument")
        specialize_constants(aten)
        nonlocal is_merged
        bases = SyntheticBaseAOTInput | ViewBaseAOTInput
        is_merged = any(isinstance(node.meta.get("desc"), bases) for node in placeholders(aten))
        # Tokens, which keep side effects in order, come before the arguments.
        written = [len(metadata.tokens) + each for each in metadata.mutated_inp_runtime_indices]
        views, chosen = ReturnedViews(aten, metadata), unfrozen if is_training else options
        outputs = enumerate(metadata.output_info if is_training else ())
        tracked = [PlainAOTOutput(index) for index, each in outputs if each.requires_grad]
        return views.around(CompiledGraph(aten, chosen, reported, written=written, tracked=tracked))

    def partition(*args: Any, **kwargs: Any) -> Any:
        nonlocal is_training
        is_training = True
        return training.partition(examples, *args, **kwargs)

    may_train = any(getattr(traced(node), "grad_fn", None) for node in graph.graph.nodes)
    trace = aot_autograd(
        fw_compiler=lower,
        bw_compiler=lambda aten, _: CompiledGraph(aten, unfrozen, reported, is_backward=True),
        partition_fn=partition,
        decompositions=decompositions(for_training=may_train),
    )
    _track_renamed_arguments(graph, examples)
    with torch._functorch.config.patch(training.SETTINGS), whole_resizes():
        compute: Callable[..., Any] = trace(graph, examples)
    if not is_merged and not is_training:
        return compute
    traced_placement = placement(examples) if is_merged else None

    def checked(*args: Any) -> Any:
        if is_merged and placement(args) != traced_placement:
            raise CallDeclined("its arguments overlap otherwise than when it was traced")
        outputs = compute(*args)
        training.refuse_second_derivatives(outputs)
        return outputs

    return checked


def _track_renamed_arguments(graph: torch.fx.GraphModule, examples: Sequence[Any]) -> None:
    """Tells Dynamo where to read the symbols that AOTAutograd is about to make.

    PyTorch remembers an argument `x` that another, `y`, views as `y._base`, and AOTAutograd makes
    new symbols for the sizes under that name. Dynamo crashes on a guard over an untracked symbol.
    """
    context = torch._guards.TracingContext.get()
    mode: Any = context.fake_mode
    for node, example in zip(placeholders(graph), examples, strict=True):
        known = context.tensor_to_context.get(example) if torch.is_tensor(example) else None
        source = getattr(node, "_dynamo_source", None)
        if known and source and known.tensor_source != source:
            fake = mode.from_tensor(example, symbolic_context=known, source=known.tensor_source)
            mode.shape_env.tracked_fakes.append(TrackedFake(fake, source, known))


def _fall_back(graph: torch.fx.GraphModule, cause: str) -> Callable[..., Any]:
    """Warns, and returns the function that runs `graph` in eager PyTorch."""
    warnings.warn(f"Tensel leaves this graph to PyTorch: {cause}", stacklevel=1)
    forward: Callable[..., Any] = graph.forward
    return forward


class _CallWithFallback:
    """Runs the compiled graph if it can, and otherwise the original in PyTorch."""

    def __init__(self, compiled: Callable[..., Any], original: torch.fx.GraphModule) -> None:
        self._function, self._original, self._has_warned = compiled, original, False

    def __call__(self, *args: Any) -> Any:
        try:
            return self._function(*args)
        except UnsupportedError as error:
            self._function = _fall_back(self._original, str(error))
        except CallDeclined as declined:
            return self._fall_back_once(declined, args)
        return self._function(*args)

    def _fall_back_once(self, declined: CallDeclined, args: Sequence[Any]) -> Any:
        """Runs one call in PyTorch."""
        result = declined.retry(self._original.forward, args)
        if not self._has_warned:
            self._has_warned = True
            warnings.warn(f"Tensel leaves this call to PyTorch: {declined}", stacklevel=1)
        return result
