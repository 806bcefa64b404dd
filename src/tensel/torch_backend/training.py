"""Splits the joint graph of a training step into a forward and a backward graph.

PyTorch's partitioner chooses what to save, by a minimum cut. This module prepares the graph for
it, and then chooses the memory layout of what is saved.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch._functorch._aot_autograd import descriptors
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.fx import GraphModule, Node
from torch.utils.checkpoint import CheckpointPolicy

from tensel.frontend.torch.aliases import traced
from tensel.frontend.torch.graph import placeholders, results
from tensel.frontend.torch.schemas import specialize_constants
from tensel.frontend.torch.whole_gradients import restate_gradients

aten = torch.ops.aten

# AOTAutograd's settings while it traces.
SETTINGS = {
    # PyTorch advises calling `backward` outside of autocast.
    "backward_pass_autocast": "off",
    # PyTorch would merge two calls of `randn_like(x)` into one. Tensel merges what is safe later.
    "cse": False,
    # Compiled code never overwrites a saved tensor, so `retain_graph` can always work.
    "donated_buffer": False,
    # Computing an activation function again is cheap, so its result need not be saved as well.
    "ban_recompute_materialized_backward": False,
    # A saved view would be a copy here, even of a weight.
    "recompute_views": True,
}


def partition(
    examples: Sequence[Any], joint: GraphModule, inputs: Any, **options: Any
) -> tuple[GraphModule, GraphModule]:
    """`examples` are the arguments that Dynamo captured. The rest is AOTAutograd's interface."""
    specialize_constants(joint)
    restate_gradients(joint)
    _save_no_more_arguments_than_eager(joint, examples)
    for node in joint.graph.nodes:
        if node.target is aten.detach.default:  # The partitioner does not count it as a view.
            node.target = aten.alias.default
        if torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ()):
            _never_draw_again(node)
    forward, backward = min_cut_rematerialization_partition(joint, inputs, **options)
    _save_images_channels_last(forward, backward)
    return forward, backward


def _save_no_more_arguments_than_eager(joint: GraphModule, examples: Sequence[Any]) -> None:
    """Forbids computing a value again from an argument that may have changed by then.

    A program may overwrite any argument that eager PyTorch does not save. Parameters change only
    after the backward pass, unless this graph writes to them.
    """
    descriptions = joint.graph.output_node().meta["desc"]
    written = [getattr(each, "mutated_input", None) for each in descriptions]
    steady = {
        descriptors.PlainAOTInput(position)
        for position, each in enumerate(examples)
        if isinstance(each, torch.nn.Parameter)
    }.difference(written)
    for node in placeholders(joint):
        if node.meta["desc"] not in steady:
            readers = list(_readers(node))
            if not any(each.meta.get("partitioner_tag") == "is_backward" for each in readers):
                for each in readers:  # A checkpointed call has a policy already.
                    each.meta.setdefault("recompute", CheckpointPolicy.MUST_SAVE)


def _readers(node: Node) -> Iterator[Node]:
    """The calls that read a tensor's elements, directly or through views."""
    waiting = [node] if isinstance(traced(node), torch.Tensor) else []
    while waiting:
        for user in waiting.pop().users:
            if getattr(user.target, "is_view", False) or user.target is operator.getitem:
                waiting.append(user)
            elif user.op != "output" and not isinstance(traced(user), torch.SymInt):
                yield user


def _never_draw_again(node: Node) -> None:
    """Keeps a random draw out of the backward graph. A mask that is made of it may be saved.

    In a checkpoint PyTorch would restore its own generator, which Tensel's draws do not use.
    """
    if "attention" in str(node.target):  # It draws only for dropout, and then runs in PyTorch.
        return
    # The items of a call with several results carry the policy too.
    masks = (x for x in node.users if x.target is operator.getitem or _is_mask(traced(x)))
    node.meta["recompute"] = CheckpointPolicy.MUST_SAVE
    for each in masks:
        each.meta.pop("recompute", None)


def _is_mask(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.dtype == torch.bool


def _save_images_channels_last(forward: GraphModule, backward: GraphModule) -> None:
    """Convolutions compute with the channels last. Saved like that, images need no transposes."""
    images: set[Node] = set()
    for node in forward.graph.nodes:
        operands = [each for each in node.all_input_nodes if each in images]
        if node.target is aten.convolution.default or any(_keeps_axes(node, x) for x in operands):
            images.add(node)
    descriptions = forward.graph.output_node().meta["desc"]
    kinds = descriptors.SavedForBackwardsAOTOutput
    pairs = list(zip(results(forward), descriptions, strict=True))
    returned = {node for node, description in pairs if not isinstance(description, kinds)}
    inputs = {node.name: node for node in placeholders(backward)}
    for node, _ in pairs:
        if node in images and node not in returned and node.name in inputs:
            with (value := traced(node)).fake_mode:
                order = [0, *range(2, value.ndim), 1]
                saved = torch.empty_permuted(
                    value.shape, order, dtype=value.dtype, device=value.device
                )
            node.meta["val"] = inputs[node.name].meta["val"] = saved


def _keeps_axes(node: Node, operand: Node) -> bool:
    """Whether a call's first result has the axes of its operand, as a pool's or a sum's has."""
    own, given = (x[0] if isinstance(x, list | tuple) else x for x in map(traced, (node, operand)))
    is_view = getattr(node.target, "is_view", False)
    return isinstance(own, torch.Tensor) and own.ndim == given.ndim and not is_view


def refuse_second_derivatives(outputs: Any) -> None:
    """Makes a backward pass with `create_graph` through these tensors raise an error.

    Autograd cannot see into the compiled backward graph, and would leave its terms out.
    """
    for node in {each.grad_fn for each in outputs if getattr(each, "grad_fn", None)}:
        node.register_prehook(_check_no_graph_is_made)


def _check_no_graph_is_made(_: Any) -> None:
    if torch.is_grad_enabled():
        raise RuntimeError(
            "a graph that Tensel compiled cannot be differentiated with create_graph=True: "
            'run its forward pass under torch.compiler.set_stance("force_eager")'
        )
