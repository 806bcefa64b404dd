"""`tir.dot_product` means the same with an instruction as without one."""

import re

import numpy as np
import pytest

import tensel
from tensel import tir
from tensel.backend.cpu.templates.microkernel import vector_index
from tensel.driver.inspection import show
from tensel.error import ModelError
from tensel.target import Target
from tensel.tir.builder import NestBuilder
from tensel.tir.op import dot_product

QUADS, PAIRS = ("int8", "uint8", "int32"), ("int8", "uint8", "int16")
SIGNED = "int8", "int8", "int32"


def kernel(dtypes, size):
    """Adds the products of four bytes with a vector of `size` bytes."""
    lanes = 4, size, size // np.dtype(dtypes[2]).itemsize
    buffers = [tir.Buffer([n], dtype, dtype) for n, dtype in zip(lanes, dtypes, strict=True)]
    a, b, total = (each[vector_index(0, n)] for each, n in zip(buffers, lanes, strict=True))
    nest = NestBuilder()
    nest.assign(total, dot_product(total, a, b))
    return tir.PrimFunc(buffers, nest.finish())


@pytest.mark.parametrize("dtypes", [QUADS, PAIRS, SIGNED], ids="-".join)
@pytest.mark.parametrize(
    ("target", "vectors"), [("host", 1), ("host", 2), ("x86-64-v2", 1), ("x86-64", 1)]
)
def test_each_lane_gets_the_sum_of_its_group(dtypes, target, vectors):
    size, rng = vectors * Target(target).vector_bits // 8, np.random.default_rng(0)
    run = tensel.compile(kernel(dtypes, size), target)
    a = np.int8([-128, 127, -77, 5])
    # A pair's sum in int16 is defined only if it fits.
    b = rng.integers(0, 128 if dtypes == PAIRS else 256, size).astype(dtypes[1])
    total = rng.integers(-99, 99, size // np.dtype(dtypes[2]).itemsize).astype(dtypes[2])
    expected = total + (np.resize(a, size).astype(int) * b).reshape(len(total), -1).sum(1)
    run(a, b, total)
    np.testing.assert_array_equal(total, expected)


@pytest.mark.parametrize(
    ("target", "dtypes", "instruction"),
    [
        ("x86-64-v4+avx512vnni", QUADS, r"vpdpbusd\s.*%zmm"),
        ("x86-64-v3+avxvnni", QUADS, r"vpdpbusd\s.*%ymm"),
        ("x86-64-v4", PAIRS, r"vpmaddubsw\s.*%zmm"),
        ("x86-64-v3", PAIRS, r"vpmaddubsw\s.*%ymm"),
        ("x86-64-v2", PAIRS, r"pmaddubsw\s.*%xmm"),
        ("aarch64+dotprod", SIGNED, r"sdot\s+v\d+\.4s"),
        # These have no instruction, and widen their operands.
        ("aarch64+dotprod", QUADS, r"(mla|mlal2?|mul|mull2?)\s+v\d+\.[48][sh]"),
        ("aarch64", PAIRS, r"(mla|mlal2?|mul|mull2?)\s+v\d+\.8h"),
    ],
)
def test_the_target_uses_its_instruction(target, dtypes, instruction):
    function = kernel(dtypes, Target(target).vector_bits // 8)
    assert re.search(instruction, show(function, "asm", target))


def test_lanes_that_make_no_whole_groups_are_refused():
    total, a, b = (tir.Broadcast(tir.const(1, "int8"), lanes) for lanes in (4, 6, 16))
    with pytest.raises(ModelError, match="is not one int8x6 for each lane"):
        dot_product(total, a, b)
