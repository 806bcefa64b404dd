"""Branches and loops, built as native control flow.

The values that leave the two paths of a branch, or that a loop carries, must share one static type
(see `merged_types`). Where they do not, as when the ranks differ, the model is specialised instead:
for the path that a call takes, or with the first iterations of the loop peeled off.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

from tensel import relax, tir
from tensel.error import ModelError, UnsupportedError
from tensel.frontend.building import sequence
from tensel.frontend.building.axes import move_axis, reshaped
from tensel.frontend.building.loop_lifting import call_as_loop
from tensel.frontend.building.merged_types import CannotMerge, MergedType
from tensel.frontend.building.node import Node, dtype_of, shape_of
from tensel.frontend.building.program import NeedsSpecialization
from tensel.frontend.building.sequence import Listed, Tensors, Value
from tensel.relax import Expr, op
from tensel.relax.op.program.calls import require
from tensel.relax.op.program.host import Append
from tensel.relax.op.shape_rules import Requirement, as_template, normalize_axis, replaced
from tensel.tir.expr import IntImm, PrimExpr

# The most iterations that are peeled off a loop while the types of its values keep changing.
_MOST_PEELED = 64
_TRUE = tir.const(True, "bool")


def _flatten(node: Node, types: Iterable[MergedType], values: Iterable[Value]) -> list[Expr]:
    """The tensors and scalars that represent `values`, given their merged types."""
    pairs = zip(types, values, strict=True)
    leaves = [leaf for merged_type, value in pairs for leaf in merged_type.leaves(value, node)]
    return list(map(node.builder.normalize_argument, leaves))


def _leaf_struct_infos(node: Node, types: Iterable[MergedType]) -> list[relax.StructInfo]:
    return [info for merged_type in types for info in merged_type.leaf_struct_infos(node)]


def _unflatten(node: Node, types: Sequence[MergedType], result: Expr) -> list[Any]:
    """Binds the tuple that a branch or a loop returns, and rebuilds its values."""
    info = relax.TupleStructInfo(_leaf_struct_infos(node, types))
    named = node.builder.match_cast(node.builder.emit(result), info)
    leaves = (node.builder.emit(named[index]) for index in range(len(info.fields)))
    return [merged_type.value(leaves) for merged_type in types]


def branch(
    node: Node,
    condition: PrimExpr,
    then: Callable[[], list[Value]],
    otherwise: Callable[[], list[Value]],
) -> list[Value]:
    """Builds an if-else, and returns its results.

    If one path raises a `ModelError` while it is imported, the error becomes a run-time check, so
    only the calls that take that path fail.
    """

    def follow(is_true: bool) -> list[Value]:
        with node.at(is_true):
            return (then if is_true else otherwise)()

    if (verdict := node.rules.analyzer.decide(condition)) is not None:
        return follow(verdict)
    paths, errors = [], {}
    try:
        for is_true in True, False:
            try:
                with node.scope() as bindings:
                    paths.append((bindings, follow(is_true)))
            except ModelError as error:
                errors[is_true] = error
        if not errors:
            return _emit_if(node, condition, paths)
    except (NeedsSpecialization, CannotMerge):
        return follow(node.specialize([condition], "the condition of a branch") != (0,))
    if len(errors) == 2:
        raise errors[True]
    ((is_true, error_of_path),) = errors.items()
    is_avoided = ~condition if is_true else condition
    node.builder.emit(require(Requirement(is_avoided, as_template(str(error_of_path)), ())))
    bindings, values = paths[0]
    for binding in bindings:
        node.builder.emit_normalized(binding)
    return values


def _emit_if(
    node: Node, condition: PrimExpr, paths: list[tuple[list[relax.Binding], list[Value]]]
) -> list[Value]:
    """Emits an `If`, given the bindings and the results of both paths."""
    first, second = (values for _, values in paths)
    if len(first) != len(second):
        raise ModelError(f"the branches give {len(first)} and {len(second)} values")
    types = [
        MergedType.of(a, node).join(MergedType.of(b, node))
        for a, b in zip(first, second, strict=True)
    ]
    bodies = []
    for start, values in paths:
        with node.scope((), start) as bindings:
            result = relax.Tuple(_flatten(node, types, values))
        bodies.append(relax.SeqExpr([relax.BindingBlock(bindings)], result))
    return _unflatten(
        node, types, relax.If(relax.PrimValue(condition), bodies[0], bodies[1], node.span)
    )


class Iteration(NamedTuple):
    """The results of one iteration: loop-carried values, scan outputs, and whether to continue."""

    carried: Sequence[Value]
    collected: Sequence[Expr] = ()
    continues: PrimExpr = _TRUE


# What a loop carries. If it starts with only tensors, it carries only tensors.
Carried = TypeVar("Carried", Expr, Value)


def repeat(
    node: Node,
    count: PrimExpr | None,
    carried: Sequence[Carried],
    body: Callable[[PrimExpr, list[Carried]], Iteration],
    enters: PrimExpr = _TRUE,
) -> tuple[list[Carried], list[Tensors]]:
    """Builds a loop that runs `body(index, carried)` at most `count` times, if `enters` holds.

    `body` is called several times, until the types of the carried values stop changing.

    Returns the final carried values, and a sequence for each scan output. The second list is empty
    if the body could not be imported and no iteration runs.
    """
    values: list[Any] = list(carried)
    collected: list[Tensors] = []
    for done in range(_MOST_PEELED):
        start = IntImm("int64", done)
        with node.at("iteration", done):
            try:
                return _Loop(node, count, body).run(start, enters, values, collected)
            except (NeedsSpecialization, CannotMerge):
                runs = enters if count is None else enters & (start < count)
                if node.specialize([runs], "the number of iterations") == (0,):
                    return values, collected
            with node.at("body"):
                iteration = body(start, values)
        values, enters = list(iteration.carried), iteration.continues
        collected = _with_scan_outputs(node, collected or _empty_sequences(iteration), iteration)
    raise UnsupportedError(f"a loop whose structure changes for over {_MOST_PEELED} iterations")


def _empty_sequences(iteration: Iteration) -> list[Tensors]:
    return [Listed(dtype_of(item)) for item in iteration.collected]


def _with_scan_outputs(
    node: Node, sequences: Sequence[Value], iteration: Iteration
) -> list[Tensors]:
    """Appends each scan output of an iteration to its sequence."""
    pairs = zip(sequences, iteration.collected, strict=True)
    return [
        sequence.inserted(node, each, item) for each, item in pairs if isinstance(each, Tensors)
    ]


class _Loop:
    """Builds the native loop for `repeat`, from iteration `start` on."""

    def __init__(self, node: Node, count: PrimExpr | None, body: Callable[..., Iteration]) -> None:
        self._node, self._count, self._body = node, count, body

    def _params(self, types: Sequence[MergedType]) -> tuple[list[relax.Var], list[Value]]:
        """The loop's parameters for values of these types, and the values that they represent."""
        infos = _leaf_struct_infos(self._node, types)
        params = [relax.Var(self._node.builder.get_unique_name("carried"), each) for each in infos]
        leaves = iter(params)
        return params, [merged_type.value(leaves) for merged_type in types]

    def run(
        self, start: PrimExpr, enters: PrimExpr, carried: list[Value], collected: list[Tensors]
    ) -> tuple[list[Any], list[Tensors]]:
        node = self._node
        index, is_running = node.symbol("index"), node.symbol("going")
        counters = [relax.Var(s.name, relax.PrimStructInfo(value=s)) for s in (index, is_running)]
        # Import the body until the types reach a fixed point. Each round forgets the dimensions
        # that the previous round showed to change between iterations.
        types = [MergedType.of(value, node) for value in carried]
        before = None
        while (precision := [merged_type.precision() for merged_type in types]) != before:
            params, values = self._params(types)
            with node.scope([*counters, *params]) as bindings, node.at("body"):
                iteration = self._body(index, values)
            if len(iteration.carried) != len(types):
                raise ModelError(
                    f"the body carries {len(iteration.carried)} values, not {len(types)}"
                )
            pairs = zip(types, iteration.carried, strict=True)
            types = [old.join(MergedType.of(new, node)) for old, new in pairs]
            before = precision

        collected = collected or _empty_sequences(iteration)
        growing = [
            MergedType.of(old, node).join(MergedType.of(Listed(dtype_of(item), (item,)), node))
            for old, item in zip(collected, iteration.collected, strict=True)
        ]
        more, sequences = self._params(growing)
        types, params = types + growing, params + more
        with node.scope([*counters, *params], bindings) as bindings:
            following = _flatten(
                node, types, [*iteration.carried, *_with_scan_outputs(node, sequences, iteration)]
            )
        runs = is_running != 0 if self._count is None else (is_running != 0) & (index < self._count)
        call = call_as_loop(
            node,
            [*counters, *params],
            first=[*_scalars(start, enters), *_flatten(node, types, [*carried, *collected])],
            condition=runs,
            body=bindings,
            following=[*_scalars(index + 1, iteration.continues), *following],
            results=params,
        )
        results = _unflatten(node, types, call)
        return results[: len(carried)], results[len(carried) :]


def _scalars(*values: PrimExpr) -> list[Expr]:
    return [relax.PrimValue(value.astype("int64")) for value in values]


def joined(node: Node, tensors: Tensors, axis: int, new_axis: bool) -> Expr:
    """Stacks or concatenates the tensors of a sequence.

    If the sequence turns out to be empty at run time, the dimensions that are not known are 0.
    """
    if isinstance(tensors, Listed):
        if not tensors.items:
            raise ModelError("the sequence is empty")
        return node.emit((op.stack if new_axis else op.concat)(tensors.items, axis))
    count, shared = tensors.count, tensors.shared
    if not sequence.is_fully_shared(shared):
        return _joined_one_by_one(node, tensors, axis, new_axis)
    dims = sequence.shared_dims(shared)
    axis = normalize_axis(axis, len(dims) + new_axis)
    stack = node.emit(move_axis(reshaped(tensors.data, count, *dims), 0, axis, len(dims) + 1))
    if new_axis:
        return stack
    return node.emit(reshaped(stack, *replaced(dims, axis, count * dims[axis])))


def _joined_one_by_one(node: Node, tensors: sequence.Packed, axis: int, new_axis: bool) -> Expr:
    """Joins tensors whose shapes may differ, in a loop.

    With `axis` moved to the front, each tensor is appended to one vector as more rows of the
    result.
    """
    assert tensors.table is not None
    nothing = op.zeros([1, shape_of(tensors.table)[1]], "int64")
    head = op.take(op.concat([tensors.table, nothing]), relax.const(0, "int64"), 0)
    rest = list(sequence.shape_in_row(node, node.known(head, "a tensor's shape"), tensors.shared))
    axis = normalize_axis(axis, len(rest) + new_axis)
    if not new_axis:
        del rest[axis]

    def add(index: PrimExpr, carried: list[Expr]) -> Iteration:
        data, length = carried
        item = sequence.item_at(node, tensors, index)
        rank = len(shape_of(item))
        rows = node.emit(op.expand_dims(item, [0]) if new_axis else move_axis(item, axis, 0, rank))
        node.rules.same_shape(shape_of(rows)[1:], rest, "the joined tensors")
        longer = op.add(length, node.known_tensor(shape_of(rows)[:1], []))
        return Iteration(
            [node.emit(Append().call(data, sequence.flat(node, rows))), node.emit(longer)]
        )

    start = [node.emit(op.zeros([0], tensors.dtype)), relax.const(0, "int64")]
    (data, length), _ = repeat(node, tensors.count, start, add)
    rows = reshaped(data, node.size(node.single(length, "a length")), *rest)
    return node.emit(move_axis(rows, 0, axis, len(rest) + 1))
