"""Gives the results of a `torch.compile` graph the strides and aliasing of eager PyTorch.

    y = x + 1                          y = x + 1
    return y[1:], y.t(), x[0]    ->    return y

The graph is rewritten to return only the tensors that own new memory, each of them whole. After a
call, every original result is rebuilt as a view of one of those or of an argument, with the layout
that PyTorch traced for it.

Views that gradients flow through are left to AOTAutograd, which keeps their place in the autograd
graph.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch._subclasses import FakeTensor
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import SYMPY_INTERP
from torch.utils._sympy.printers import PythonPrinter

from tensel.error import UnsupportedError
from tensel.frontend.torch.aliases import (
    axes_by_stride,
    callee_name,
    example_layout,
    is_transformed,
    owner_of,
    producer,
    storage_id,
    traced,
)
from tensel.frontend.torch.arguments import is_gapless
from tensel.frontend.torch.graph import placeholders, results
from tensel.frontend.torch.symbols import formula_of
from tensel.runtime.values.overlap import extent
from tensel.runtime.values.torch_tensors import as_array, with_lazy_signs

# A call's values are its arguments, then what the graph computed, then the views made so far.
Values = list[Any]
# Computes a tensor's sizes, strides and offset from the values of a call.
Layout = Callable[[Values], tuple[tuple[int, ...], tuple[int, ...], int]]
# Whether a tensor is conjugated lazily, and whether it is negated lazily.
Signs = tuple[bool, bool]


def _signs_of(tensor: torch.Tensor) -> Signs:
    return tensor.is_conj(), tensor.is_neg()


def _signed(tensor: torch.Tensor, signs: Signs) -> torch.Tensor:
    """A view of the same memory that has these lazy signs."""
    is_conj, is_neg = signs
    tensor = tensor if tensor.is_conj() == is_conj else tensor.conj()
    return tensor if tensor.is_neg() == is_neg else tensor._neg_view()


class _Owner(NamedTuple):
    """A computed tensor that owns its memory, at index `place` among the values."""

    place: int
    layout: Layout
    signs: Signs

    def restore_layout(self, values: Values) -> None:
        """Gives the tensor its traced strides, offset and lazy signs, by a copy if necessary."""
        if any(self.signs):
            values[self.place] = with_lazy_signs(values[self.place], *self.signs)
        tensor, (sizes, strides, offset) = values[self.place], self.layout(values)
        if tensor.stride() == strides and not offset:
            return
        axes = zip(sizes, strides, tensor.stride(), strict=True)
        if not offset and all(size == 1 or wanted == own for size, wanted, own in axes):
            tensor.as_strided_(sizes, strides)
            return
        memory = tensor.new_zeros(offset + extent(sizes, strides))
        memory = values[self.place] = _signed(
            memory.as_strided_(sizes, strides, offset), self.signs
        )
        if tensor.is_cuda or tensor.requires_grad or any(self.signs):
            # `copy_` refuses a target that repeats its elements along an axis.
            once = tuple(slice(None if stride else 1) for stride in strides)
            memory[once].copy_(tensor[once])
        else:
            as_array(memory)[...] = as_array(tensor)


class _View(NamedTuple):
    """A result that is a view of the value at index `base`.

    The layout's offset counts bytes from the base's own offset, which may differ from call to call.
    """

    base: int
    layout: Layout
    dtype: torch.dtype
    signs: Signs
    # Whether autograd tracks the result as a view, and whether it is detached from the base.
    is_tracked: bool
    is_detached: bool

    def of(self, values: Values) -> torch.Tensor:
        base, (sizes, strides, distance) = values[self.base], self.layout(values)
        offset = (base.storage_offset() * base.itemsize + distance) // self.dtype.itemsize
        if base.dtype != self.dtype:
            empty = base.new_empty(0, dtype=self.dtype)
            return _signed(empty.set_(base.untyped_storage(), offset, sizes, strides), self.signs)
        if self.is_detached:
            base = base.detach()
        with torch.set_grad_enabled(torch.is_grad_enabled() and not base.requires_grad):
            view = _signed(base.as_strided(sizes, strides, offset), self.signs)
        return view if self.is_tracked else view.detach()


class Results:
    """Rewrites a graph's outputs. Calling the object rebuilds the original results from the new."""

    def __init__(self, module: torch.fx.GraphModule) -> None:
        graph, given = module.graph, results(module)
        # Keyed by `id`, because a result may be a constant, and 1 equals True.
        self._places = {id(node): at for at, node in enumerate(placeholders(module))}
        self._computed: list[Any] = []
        sizes = (node for node in reversed(graph.nodes) if isinstance(traced(node), torch.SymInt))
        self._symbols = {formula_of(traced(node)): node for node in sizes}
        self._owners: dict[Node | int | None, _Owner] = {}
        self._views: dict[int, _View] = {}
        views = [x for x in filter(_is_tensor, given) if traced(x) is not traced(owner_of(x))]
        self._left_alone = {
            owner_of(x) for x in views if traced(x).grad_fn or traced(owner_of(x)).grad_fn
        }
        # Memory that was allocated inside `vmap` cannot be returned under its own name.
        self._left_alone.update(x for x in map(owner_of, views) if is_transformed(traced(x)))
        planned = list(map(self._plan, given))
        places = {key: place for place, key in enumerate(self._views, len(self._places))}
        self._chosen = [places[key] if is_view else key for is_view, key in planned]
        with graph.inserting_before(output := graph.output_node()):
            # Return clones, which are not views, so that PyTorch's own handling of aliased results
            # stays idle.
            new = [
                graph.call_method("clone", (x,)) if self._is_ours(x) else x for x in self._computed
            ]
        output.args = (tuple(new),)
        module.recompile()
        # These would keep the graph alive.
        del self._places, self._computed, self._symbols, self._left_alone

    def __call__(self, args: Sequence[Any], computed: Sequence[Any]) -> list[Any]:
        values = [*args, *computed]
        for owner in self._owners.values():
            owner.restore_layout(values)
        for view in self._views.values():
            values.append(view.of(values))
        return [values[place] for place in self._chosen]

    def _is_ours(self, result: Any) -> bool:
        return _is_tensor(result) and owner_of(result) not in self._left_alone

    def _plan(self, result: Any) -> tuple[bool, int]:
        """Returns (True, a key of `_views`) for a view, and otherwise (False, its `_place`)."""
        if not self._is_ours(result):
            return False, self._place(result)
        value, owner = traced(result), owner_of(result)
        base = traced(owner)
        if type(value) is not FakeTensor or type(base) is not FakeTensor or not storage_id(value):
            raise UnsupportedError("a result that is sparse, nested or of a subclass of Tensor")
        is_new = id(owner) not in self._places
        place = self._place(owner)
        if is_new:
            self._add_owner(owner, place)
        if value is base:
            return False, place
        start, own = (each.storage_offset() * each.itemsize for each in (base, value))
        is_detached = base.requires_grad and not value.requires_grad
        layout = self._layout(value, own - start)
        self._views[id(value)] = _View(
            place, layout, value.dtype, _signs_of(value), value._is_view(), is_detached
        )
        return True, id(value)

    def _add_owner(self, owner: Node, place: int) -> None:
        base, name = traced(owner), callee_name(producer(owner))
        # The results of these never overlap, so each may as well have memory of its own.
        key = owner if name in ("nonzero", "where") else storage_id(base)
        if key in self._owners:
            raise UnsupportedError("an operator whose results share new memory")
        offset = base.storage_offset()
        is_dense = formula_of(offset) == 0 and is_gapless(*example_layout(base))
        try:
            layout = self._layout(base, offset)
        except UnsupportedError:  # A size may follow from a float, such as a scale factor.
            if not is_dense:
                raise
            layout = partial(_dense_layout, place, axes_by_stride(base))
        self._owners[key] = _Owner(place, layout, _signs_of(base))

    def _place(self, value: Any) -> int:
        """The index of a value among a call's values. A new one is added to the graph's outputs."""
        if id(value) not in self._places:
            self._places[id(value)] = len(self._places)
            self._computed.append(value)
        return self._places[id(value)]

    def _layout(self, tensor: torch.Tensor, offset: Any) -> Layout:
        formulas = [formula_of(each) for each in (*tensor.shape, *tensor.stride(), offset)]
        found = {symbol for each in formulas for symbol in getattr(each, "free_symbols", ())}
        if not found <= self._symbols.keys():
            raise UnsupportedError("a result whose layout the arguments do not tell")
        symbols, rank = sorted(found, key=str), tensor.ndim
        places = [self._place(self._symbols[symbol]) for symbol in symbols]
        # PyTorch evaluates its guards in the same way. The text holds only its own integer
        # formulas.
        texts = ", ".join(map(PythonPrinter().doprint, formulas))
        evaluate = eval(f"lambda {', '.join(map(str, symbols))}: ({texts},)", dict(SYMPY_INTERP))

        def layout(values: Values) -> tuple[tuple[int, ...], tuple[int, ...], int]:
            numbers = evaluate(*[values[place] for place in places])
            return numbers[:rank], numbers[rank:-1], numbers[-1]

        return layout


def _dense_layout(place: int, order: Sequence[int], values: Values) -> Any:
    """The `Layout` of a value with the sizes that it was computed with, and its axes in `order`."""
    sizes = tuple(values[place].shape)
    return sizes, torch.empty_permuted(sizes, order, device="meta").stride(), 0


def _is_tensor(value: Any) -> bool:
    return isinstance(value, Node) and isinstance(traced(value), torch.Tensor)
