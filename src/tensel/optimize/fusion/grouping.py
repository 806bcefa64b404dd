"""Decides which kernel calls of a block are fused into one kernel.

A group has one result, that of its last member, so it can run where that member stood.

1. Each matmul, convolution or attention takes the elementwise calls after it as its epilogue.
2. From the end backwards, a call joins the group that holds all its readers.
3. A cheap call that a few groups read, such as `x - mean`, joins each of them, and is never stored.

A matmul reads each operand once for each tile, so its group takes only producers that cost nothing
to repeat: transposes, slices, and the decoding of quantised weights. Its epilogue may cast its own
operands. An attention copies its operands once, so it also takes a scaling of them. A reshape alone
costs nothing where it is, and joins a matmul only to connect it with such a producer.
"""

from __future__ import annotations

import heapq
from collections import Counter, defaultdict
from collections.abc import Sequence

from tensel import relax
from tensel.ir.structural import exact_key
from tensel.optimize.fusion.kernel_calls import KernelCall, KernelCallRecognizer
from tensel.relax.inference import is_pure
from tensel.relax.struct_info import dims_of

# Larger kernels save no more memory traffic, and take longer to compile.
_MAX_GROUP_SIZE = 32
_MAX_REPEATS = 3

# The bindings of one kernel in order, each with its call.
Group = dict[relax.Binding, KernelCall]


def find_groups(
    bindings: Sequence[relax.Binding], uses: Counter[relax.Var], recognizer: KernelCallRecognizer
) -> list[Group]:
    """The groups among `bindings`. `uses` counts over the whole function."""
    graph = _Graph(bindings, uses, recognizer)
    groups: dict[int, list[int]] = {}
    for position, call in graph.calls.items():
        if call.callee.is_matmul or call.callee.convolves_in_place:
            members = graph.with_epilogue(position, groups)
            groups.update(dict.fromkeys(members, members))
    matmuls, repeated = set(groups), set[int]()
    for position, call in reversed(graph.calls.items()):
        if position in groups:
            continue
        groups[position] = [position]
        readers = graph.readers[position]
        if not readers or not graph.is_private(position, set(readers)) or repeated & {*readers}:
            continue
        group, callee = groups[readers[0]], call.callee
        reading = list({id(groups[reader]): groups[reader] for reader in readers}.values())
        if 1 < len(reading) <= _MAX_REPEATS and graph.is_worth_repeating(position, matmuls):
            if not any(each[0] in matmuls or graph.is_view(each[0]) for each in reading):
                for each in reading:
                    each.append(position)
                repeated.add(position)
                groups[position] = group
            continue
        if group[0] in matmuls and graph.calls[group[0]].callee.is_attention:
            may_join = callee.only_moves or graph.is_scaling(position)
        else:
            is_free_to_repeat = callee.only_moves or callee.is_weight_decoding
            if graph.calls[group[0]].callee.convolves_in_place:
                is_free_to_repeat = False
            is_free_to_repeat |= callee.is_cast and graph.feeds_only_epilogue(position, group[0])
            may_join = is_free_to_repeat if group[0] in matmuls else not callee.is_view
        has_all_readers = all(groups[reader] is group for reader in readers)
        can_grow = len(group) < _MAX_GROUP_SIZE and not graph.is_view(group[0])
        if may_join and has_all_readers and can_grow:
            group.append(position)
            groups[position] = group
    distinct = {id(members): sorted(members) for members in groups.values()}
    trimmed = map(graph.without_leading_views, distinct.values())
    return [{bindings[each]: graph.calls[each] for each in members} for members in trimmed]


class _Graph:
    """The fusable calls of a block by their positions, and which of them reads which."""

    def __init__(
        self,
        bindings: Sequence[relax.Binding],
        uses: Counter[relax.Var],
        recognizer: KernelCallRecognizer,
    ) -> None:
        self.calls: dict[int, KernelCall] = {}
        # One entry for each use as the input of a call that could be fused.
        self.readers: dict[int, list[int]] = defaultdict(list)
        self._sources: dict[int, list[int]] = {}
        self._vars, self._uses = [binding.var for binding in bindings], uses
        producers: dict[relax.Expr, int] = {}
        for position, binding in enumerate(bindings):
            value = binding.value
            call = recognizer.recognize(value) if isinstance(binding, relax.VarBinding) else None
            if call is not None:
                self.calls[position] = call
                self._sources[position] = [producers[x] for x in call.inputs if x in producers]
                for source in self._sources[position]:
                    self.readers[source].append(position)
                producers[binding.var] = position
            elif isinstance(value, relax.If) or (
                isinstance(value, relax.Call) and not is_pure(value)
            ):
                producers = {}  # Fusion must not move a call past a side effect.

    def is_private(self, position: int, members: set[int]) -> bool:
        """Whether only `members` use a call's result."""
        readers = self.readers[position]
        return len(readers) == self._uses[self._vars[position]] and members.issuperset(readers)

    def is_view(self, position: int) -> bool:
        return self.calls[position].callee.is_view

    def is_scaling(self, position: int) -> bool:
        """Whether a call is elementwise on one tensor, and only a matmul reads it."""
        call, readers = self.calls[position], self.readers[position]
        is_operand = len(readers) == 1 and self.calls[readers[0]].callee.is_matmul
        return is_operand and call.callee.is_map and len(call.inputs) == 1

    def is_worth_repeating(self, position: int, matmuls: set[int]) -> bool:
        """Whether a call is one cheap operation on one large tensor, which is stored anyway."""
        call = self.calls[position]
        if not call.callee.is_cheap_map:
            return False
        shape = exact_key(dims_of(call.result))
        large = [x for x in call.inputs if exact_key(dims_of(x.struct_info)) == shape]
        sources = (each for each in self._sources[position] if self._vars[each] in large)
        could_fuse = (x not in matmuls and self.is_private(x, {position}) for x in sources)
        return len(large) == 1 and not any(could_fuse)

    def feeds_only_epilogue(self, position: int, matmul: int) -> bool:
        """Whether a call's readers all come after `matmul`, so that none is an operand of it."""
        return min(self.readers[position]) > matmul

    def without_leading_views(self, members: list[int]) -> list[int]:
        """Drops the reshapes of values from outside the group, which cost nothing unfused."""
        kept: dict[relax.Expr, int] = {}
        for member in members:
            if not self.is_view(member) or self.calls[member].inputs[0] in kept:
                kept[self._vars[member]] = member
        return list(kept.values())

    def with_epilogue(self, matmul: int, taken: dict[int, list[int]]) -> list[int]:
        """The matmul and the longest run of its elementwise readers that has a single result."""
        members, valid_length = [matmul], 1
        waiting = sorted(set(self.readers[matmul]))
        while waiting and len(members) < _MAX_GROUP_SIZE:
            position = heapq.heappop(waiting)
            if position == members[-1]:
                continue
            call, inside = self.calls[position], {self._vars[member] for member in members}
            inputs_from_group = {index for index, each in enumerate(call.inputs) if each in inside}
            if position in taken or not inputs_from_group <= call.callee.epilogue_inputs:
                break
            members.append(position)
            has_one_result = all(self.is_private(member, set(members)) for member in members[:-1])
            if has_one_result and not call.callee.is_weight_decoding:
                valid_length = len(members)
            for reader in self.readers[position]:
                heapq.heappush(waiting, reader)
        return members[:valid_length]
