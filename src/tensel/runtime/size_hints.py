"""Says which sizes a call could have had, once it has failed a check of its sizes.

A signature holds the function's conditions on its inputs' dimensions as a flat list of steps. They
are evaluated here for many values of one dimension at once, with the others as they were given.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensel.error import ArgumentError, WrongVariant
from tensel.runtime.artifact import Signature, Step

# The operands of these steps are the positions of earlier steps. The other steps are
# ("size", input, axis), ("constant", value) and ("require", step).
OPERATIONS: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "FloorDiv": np.floor_divide,
    "FloorMod": np.mod,
    "Div": lambda a, b: (a - np.fmod(a, b)) // b,
    "Mod": np.fmod,
    "Min": np.minimum,
    "Max": np.maximum,
    "EQ": np.equal,
    "NE": np.not_equal,
    "LT": np.less,
    "LE": np.less_equal,
    "GT": np.greater,
    "GE": np.greater_equal,
    "And": np.logical_and,
    "Or": np.logical_or,
    "Not": np.logical_not,
    "Select": np.where,
    "Cast": lambda a: np.asarray(a, np.int64),
    "broadcast_dim": lambda a, b: np.where((a == 0) | (b == 0), 0, np.maximum(a, b)),
}
# How far on each side of a given size to look for one that fits.
_REACH = 1 << 14

# An input's position, and an axis.
_Place = tuple[int, int]


def add_hint(error: BaseException, signature: Signature, args: Sequence[Any]) -> None:
    """Extends the message of a call's error, if the sizes of `args` break a condition."""
    if not isinstance(error, ArgumentError) or isinstance(error, WrongVariant):
        return
    if sizes := _given_sizes(signature, args):
        error.args = (". ".join([str(error), *_sentences(signature, sizes)]),)


def _given_sizes(signature: Signature, args: Sequence[Any]) -> dict[_Place, int]:
    """The sizes that the conditions read. There are none if an argument has the wrong rank."""
    sizes = {}
    for position, axis in (step[1:] for step in signature.conditions if step[0] == "size"):
        try:
            shape = np.shape(args[position])
        except (ValueError, TypeError):  # It is no array, which the error says already.
            return {}
        if len(shape) != len(getattr(signature.inputs[position], "shape", ())):
            return {}
        sizes[position, axis] = int(shape[axis])
    return sizes


def _sentences(signature: Signature, sizes: dict[_Place, int]) -> list[str]:
    """A sentence for each dimension that has a nearby size which fits.

    It starts with "Or" if earlier sentences already satisfy the failed conditions that read it.
    """
    steps = signature.conditions
    broken = [places for holds, places in _evaluate(steps, sizes) if not holds]
    # A dimension that fails a condition on itself alone must change. So conditions that read it
    # are ignored in the search for the other dimensions' sizes.
    must_change = set().union(*(places for places in broken if len(places) == 1))
    fixes, others, mended = list[str](), [], set[int]()
    for place in sorted(set().union(*broken)):
        size, (position, axis) = sizes[place], place
        # Small sizes are always tried, since most limits are upper ones.
        tried = np.union1d(np.arange(1, _REACH), np.arange(max(size - _REACH, 1), size + _REACH))
        fits = np.ones(len(tried), bool)
        for holds, places in _evaluate(steps, sizes | {place: tried}):
            if place in places and places & must_change <= {place}:
                fits &= np.asarray(holds, bool)
        nearest = [*tried[fits & (tried < size)][-1:], *tried[fits & (tried > size)][:1]]
        found = f"dimension {axis} of input {signature.inputs[position].name!r} is {size}"
        if nearest:
            mends = {number for number, places in enumerate(broken) if place in places}
            start = "Here" if not fixes else "Or" if mends <= mended else "Also"
            fixes.append(f"{start}, {found}, and could be {' or '.join(map(str, nearest))}")
            mended |= mends
        else:
            others.append(found)
    return fixes or ([f"Here, {' and '.join(others)}"] if others else [])


def _evaluate(steps: Sequence[Step], sizes: dict[_Place, Any]) -> list[tuple[Any, set[_Place]]]:
    """For each condition, whether it holds and which dimensions it reads."""
    results: list[tuple[Any, set[_Place]]] = []
    with np.errstate(all="ignore"):  # A size that is tried may make a divisor 0.
        for name, *operands in steps:
            if name == "size":
                position, axis = operands
                results.append((sizes[position, axis], {(position, axis)}))
            elif name == "constant":
                results.append((operands[0], set()))
            elif name == "require":
                results.append(results[operands[0]])
            else:
                values, places = zip(*(results[each] for each in operands), strict=True)
                results.append((OPERATIONS[name](*values), set().union(*places)))
    return [result for result, step in zip(results, steps, strict=True) if step[0] == "require"]
