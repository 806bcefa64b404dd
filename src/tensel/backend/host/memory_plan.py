"""Plans where each tensor of a sequence of bindings lives, and for how long.

A tensor that stays inside the sequence gets a slot in an arena, and later tensors reuse the slot
once it is dead. A tensor that may escape, as a result or through a call or a branch, gets a
reference-counted block of its own. Sizes may be symbolic: the plan only assigns slots, and the host
function computes their offsets at run time.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import reduce

from tensel import relax, tir
from tensel.ir import dtype as dtypes
from tensel.ir.structural import exact_key
from tensel.relax.analysis.variables import used_vars
from tensel.relax.lattice import definable_symbols
from tensel.relax.op.definition import Operator, operator_of
from tensel.relax.op.program.calls import CallTIR, output_infos
from tensel.relax.op.program.host import CallInPlace
from tensel.relax.struct_info import ShapeExpr
from tensel.runtime.native.abi import ALIGNMENT
from tensel.tir.expr import PrimExpr
from tensel.tir.op import product

# Only this many of the most recently freed slots are considered, as they may still be in the cache.
_CANDIDATE_SLOTS = 16


@dataclass(frozen=True)
class Size:
    """A number of bytes: a constant times some symbolic dimensions."""

    scale: int
    dims: tuple[PrimExpr, ...]

    @staticmethod
    def of(info: relax.TensorStructInfo) -> Size:
        shape = info.get_shape() or ()
        fixed = math.prod(dim.value for dim in shape if isinstance(dim, tir.IntImm))
        symbolic = tuple(dim for dim in shape if not isinstance(dim, tir.IntImm))
        return Size(min(fixed * dtypes.itemsize(info.dtype), 2**62), symbolic)

    @property
    def family(self) -> Hashable:
        """A key for the symbolic factors. Two sizes with the same key compare by `scale` alone."""
        keys = [exact_key(dim) for dim in self.dims]
        return frozenset((key, keys.count(key)) for key in keys)


@dataclass(eq=False)
class Slot:
    """A part of an arena. `sizes` has the largest tensor of each family that it holds."""

    sizes: dict[Hashable, Size] = field(default_factory=dict)

    def bytes(self) -> PrimExpr:
        each = (product(size.dims) * size.scale for size in self.sizes.values())
        largest = reduce(tir.max, each, tir.const(0, "int64"))
        return tir.ceildiv(largest, ALIGNMENT) * ALIGNMENT


@dataclass
class Segment:
    """Bindings that share an arena, whose size can be computed before the first of them.

    A `match_cast` that defines a new symbolic dimension ends a segment.
    """

    bindings: list[relax.Binding] = field(default_factory=list)
    slots: list[Slot] = field(default_factory=list)


@dataclass
class MemoryPlan:
    segments: list[Segment]
    # For each kernel call whose outputs are in the arena, the slot of each output.
    slots_of: dict[relax.Var, list[Slot]]
    # For each binding, the variables whose memory is not read after it.
    dead_after: dict[relax.Var, list[relax.Var]]


def plan_memory(body: relax.SeqExpr, params: Sequence[relax.Var] = ()) -> MemoryPlan:
    """The plan for `body`. The sequence owns `params`, and releases each after its last use."""
    # The variables whose memory each variable may refer to, as a view or as a tuple.
    owners: dict[relax.Var, set[relax.Var]] = defaultdict(set, {p: {p} for p in params})
    last_use: dict[relax.Var, relax.Var | None] = {}
    escaping: set[relax.Var] = set()
    for binding in body.bindings:
        read = set().union(*(owners[var] for var in used_vars(binding.value)))
        if _aliases_operands(binding):
            owners[binding.var] = read
        elif isinstance(operator_of(binding.value), CallInPlace):
            owners[binding.var] = owners[binding.value.args[1].fields[-1]]  # type: ignore[attr-defined]
        else:
            owners[binding.var] = {binding.var}
            last_use[binding.var] = binding.var
            if operator_of(binding.value) is None:
                escaping |= read
        last_use.update(dict.fromkeys(read, binding.var))
    results = set().union(*(owners[var] for var in used_vars(body.body)))
    plan = MemoryPlan([Segment()], {}, defaultdict(list))
    for var in [*params, *(binding.var for binding in body.bindings)]:
        if var not in results and (end := last_use.get(var)) is not None:
            plan.dead_after[end].append(var)
    _assign_slots(body.bindings, plan, escaping | results)
    return plan


def _aliases_operands(binding: relax.Binding) -> bool:
    """Whether a binding's tensors share its operands' memory, as a view or a tuple does."""
    operator = operator_of(binding.value)
    if isinstance(operator, Operator):
        return operator.is_view
    return not isinstance(binding.value, relax.Call | relax.If)


def _assign_slots(
    bindings: list[relax.Binding], plan: MemoryPlan, escaping: set[relax.Var]
) -> None:
    free: list[Slot] = []
    current: set[Slot] = set()
    for binding in bindings:
        segment, value = plan.segments[-1], binding.value
        segment.bindings.append(binding)
        if isinstance(value, relax.Call) and value.op is CallTIR.op:
            outputs = output_infos(value)
            if binding.var not in escaping and all(isinstance(o.shape, ShapeExpr) for o in outputs):
                slots = [_choose_slot(Size.of(output), free, segment) for output in outputs]
                plan.slots_of[binding.var] = slots
                current.update(slots)
        for var in plan.dead_after.get(binding.var, ()):
            free += (slot for slot in plan.slots_of.get(var, ()) if slot in current)
        if isinstance(binding, relax.MatchCast) and definable_symbols([binding.struct_info]):
            plan.segments.append(Segment())
            free, current = [], set()


def _choose_slot(size: Size, free: list[Slot], segment: Segment) -> Slot:
    """Takes the best slot for `size` out of `free`, or adds a new slot to the segment."""
    family = size.family

    def misfit(slot: Slot) -> tuple[int, int]:
        """The tightest fit is best, then the least growth, then a slot of another family."""
        if family not in slot.sizes:
            return 2, 0
        room = slot.sizes[family].scale - size.scale
        return room < 0, abs(room)

    if free:
        newest_first = free[-_CANDIDATE_SLOTS:][::-1]
        slot = min(newest_first, key=misfit)
        del free[-1 - newest_first.index(slot)]
    else:
        slot = Slot()
        segment.slots.append(slot)
    if family not in slot.sizes or slot.sizes[family].scale < size.scale:
        slot.sizes[family] = size
    return slot
