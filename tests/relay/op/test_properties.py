"""The operators of draws.py against NumPy, over random attributes, valid and not."""

import os
import random
from functools import cache

import pytest
from relay.op.draws import DRAWS
from relay.op.harness import check_type, check_values, result_types, run

from tensel.error import ArgumentError, ModelError

# How many calls of each operator are compiled for each kind of sizes.
COMPILED = int(os.environ.get("TENSEL_RELAY_CASES", 6))

each_operator = pytest.mark.parametrize("draw", DRAWS, ids=lambda draw: draw.__name__)


@cache
def drawn(draw):
    """Calls that NumPy accepts, and calls that it refuses."""
    rng, valid, invalid = random.Random(draw.__name__), [], []
    while len(valid) < 8 * COMPILED or len(invalid) < 4 * COMPILED:
        case = draw(rng)
        try:
            case.expected()
            valid.append(case)
        except (ValueError, IndexError):
            invalid.append(case)
    return valid[: 8 * COMPILED], invalid[: 4 * COMPILED]


@each_operator
def test_types(draw):
    for case in drawn(draw)[0]:
        shapes = [kind.concrete_shape for kind in result_types(case, "static")]
        assert shapes == [array.shape for array in case.expected()]
        check_type(case, "any")


@each_operator
@pytest.mark.parametrize("turn, sizes", list(enumerate(["static", "symbolic", "any"])))
@pytest.mark.sampled
def test_values(draw, turn, sizes):
    cases = sorted(drawn(draw)[0][turn::3], key=lambda case: not case.expected()[0].size)
    check_values([*cases[: COMPILED - 1], cases[-1]], sizes)


@each_operator
def test_invalid_calls_have_no_type(draw):
    for case in drawn(draw)[1]:
        with pytest.raises(ModelError):
            result_types(case, "static")


@each_operator
def test_what_sizes_leave_open_is_refused_when_run(draw):
    undecided = []
    for case in drawn(draw)[1]:
        try:
            result_types(case, "symbolic")
        except ModelError:
            continue
        undecided.append(case)
    assert bool(undecided) != (draw.__name__ in ("clip", "cast", "expand_dims", "transpose"))
    for case in undecided[: COMPILED // 2]:
        with pytest.raises(ArgumentError):
            run([case], "symbolic")
