import re

import pytest
from programs import graph, m, n, normal, tensor

import tensel
from tensel import relax
from tensel.driver.inspection import show
from tensel.error import ArgumentError, UnsupportedError
from tensel.relax import op
from tensel.runtime.native.abi import SUPPORT
from tensel.target import Target

C_LIBRARY = {"memcpy", "memset", "fmodf", "rintf", "floorf", "sinf"}


def sampler():
    def body(x, half, brain):
        y = op.nn.softmax(op.erf(op.matmul(x, relax.const(normal(32, 80)))))
        mixed = op.astype(half * half, "bfloat16") + brain
        return op.tanh(op.log(y)), mixed, op.floor_divide(x, op.sin(op.floor(x)))

    halves = {"half": tensor(m, dtype="float16"), "brain": tensor(m, dtype="bfloat16")}
    return graph(body, x=tensor(n, 32), **halves)


@pytest.mark.parametrize(
    ("target", "product"),
    [
        ("x86-64", r"mulps\s.*%xmm"),
        ("x86-64-v3", r"vfmadd\d+ps\s.*%ymm"),
        ("x86-64-v4", r"vfmadd\d+ps\s.*%zmm"),
        ("aarch64", r"fmla\s+v\d+\.4s"),
    ],
)
def test_code_has_the_targets_vectors_and_needs_only_the_c_library(target, product):
    assembly = show(sampler(), "asm", target)
    tile = re.search(r"^kernel\.tile\w+:.*?^\.Lfunc_end", assembly, re.DOTALL | re.MULTILINE)[0]
    assert re.search(product, tile)
    assert not re.search(r"[xyz]mm\d+, -?\d*\(%r[sb]p\)", tile), "an accumulator is spilled"
    called = set(re.findall(r"\t(?:callq|bl)\t\*?([\w.]+)", assembly))
    defined = set(re.findall(r"^([\w.]+):", assembly, re.MULTILINE))
    assert called - defined <= {*SUPPORT, *C_LIBRARY}


def test_code_for_another_processor_is_refused_when_it_is_called():
    other = "aarch64" if Target().is_x86 else "x86-64"
    model = tensel.compile(graph(op.exp, x=tensor(n)), other)
    with pytest.raises(UnsupportedError, match="cannot run on"):
        model(normal(3))


def test_targets_are_named_as_in_tvm_too():
    assert Target("llvm") == Target("host")
    assert Target("llvm -mcpu=core-avx2").lanes() == 8
    with pytest.raises(ArgumentError, match="unknown target 'opencl'"):
        Target("opencl")
