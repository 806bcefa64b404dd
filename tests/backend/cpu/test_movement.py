"""Loops that move data are split into contiguous ranges, or shuffle, where they would gather."""

import re

import numpy as np
import pytest
from programs import graph, m, n, normal, simulated, tensor

import tensel
from tensel.driver.inspection import show
from tensel.relax import op

# Only the last vector of a loop has a mask that is not constant.
_IRREGULAR = re.compile(r"call .*masked\.(gather|scatter).*i1 (true|1)")


def code_of(move):
    return show(graph(move, x=tensor(n, 1000)), "llvm", "x86-64-v4")


def padded(mode):
    return (
        lambda x: op.nn.pad(x, pad_width=[0, 0, 19, 2], pad_mode=mode),
        lambda x: np.pad(x, [(0, 0), (19, 2)], {"replicate": "edge"}.get(mode, mode)),
    )


MOVES = {
    "concat": (lambda x: op.concat([x, op.negative(x), x], 1), lambda x: np.hstack([x, -x, x])),
    "tile": (lambda x: op.tile(x, [1, 3]), lambda x: np.tile(x, [1, 3])),
    "repeat 2": (lambda x: op.repeat(x, 2, 1), lambda x: x.repeat(2, 1)),
    "repeat 4": (lambda x: op.repeat(x, 4, 1), lambda x: x.repeat(4, 1)),
    "flip": (lambda x: op.flip(x, 1), lambda x: x[:, ::-1]),
    "every third": (lambda x: op.strided_slice(x, [1], [1], [999], [3]), lambda x: x[:, 1::3]),
    "interleave": (lambda x: op.stack([x, op.negative(x)], 2), lambda x: np.stack([x, -x], 2)),
    **{mode: padded(mode) for mode in ("constant", "reflect", "replicate")},
}


@pytest.mark.parametrize("name", MOVES)
@pytest.mark.parametrize("target", ["host", "aarch64"])
@pytest.mark.sampled
def test_any_length_stays_in_bounds_and_is_right(name, target):
    move, meaning = MOVES[name]
    model = simulated(graph(move, x=tensor(n, m)), target)
    for length in *range(20, 37), 64, 131:
        x = normal(3, length, seed=length)
        np.testing.assert_array_equal(model(x), meaning(x))


@pytest.mark.parametrize("name", MOVES)
def test_whole_vectors_are_neither_gathered_nor_scattered(name):
    assert not _IRREGULAR.search(code_of(MOVES[name][0]))


def test_a_long_stride_is_gathered():
    assert _IRREGULAR.search(code_of(lambda x: op.strided_slice(x, [1], [0], [999], [37])))


@pytest.mark.parametrize("narrow", ["uint8", "int16", "bfloat16"])
@pytest.mark.parametrize("length", [17, 65])
def test_a_last_vector_of_one_lane_is_narrowed_before_it_is_stored(narrow, length):
    module = graph(lambda x: op.astype(x, narrow), x=tensor(length))
    whole_bytes = (length - 1) * np.dtype(narrow).itemsize
    stores = re.findall(rf"(\w+)\s+%\w+, {whole_bytes}\(%", show(module, "asm", "x86-64-v4"))
    assert stores and not {"vmovss", "vmovd", "vmovsd", "vmovq", "vmovlps", "vpextrw"} & set(stores)


@pytest.mark.parametrize("dtype", ["uint8", "int16"])
def test_a_narrow_transpose_stays_within_each_row(dtype):
    x = np.random.default_rng(0).integers(1, 100, (2, 65, 31)).astype(dtype)
    module = graph(lambda x: op.permute_dims(x, [0, 2, 1]), x=tensor(n, 65, 31, dtype=dtype))
    np.testing.assert_array_equal(tensel.compile(module)(x), x.transpose(0, 2, 1))
