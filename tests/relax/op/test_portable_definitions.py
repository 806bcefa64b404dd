"""An operator's own definition suits any processor, and means what the CPU's template does."""

import numpy as np
import pytest
from relax.op.cases import CASES
from relax.op.test_table import check

import tensel
from tensel import relax, tir
from tensel.backend.selection import backend_for
from tensel.ir.traversal import find_all
from tensel.optimize.fusion.legalize_ops import LegalizeForMachine
from tensel.relax.op.definition import definition_of
from tensel.relax.op.internal.winograd import (
    WinogradInput,
    WinogradOutput,
    pixel_energies,
    transform_weights,
)
from tensel.relax.transform import LegalizeOps
from tensel.target import Target

CPU = backend_for(Target())
WITH_TEMPLATE = [case for case in CASES if CPU.operator_template(definition_of(case.call()[1]))]
# `tensel.compile` makes these channels-last before it legalises them.
CONVOLUTIONS = [case for case in CASES if case.name.startswith("relax.nn.conv")]


def cases(chosen):
    return pytest.mark.parametrize("case", chosen, ids=lambda case: case.name)


def tuned_loops(module):
    """The loops that hold a decision about a processor."""
    loops = find_all(list(module.functions.values()), tir.For)
    plain = tir.ForKind.SERIAL, tir.ForKind.PARALLEL
    return [loop for loop in loops if loop.kind not in plain or loop.annotations]


@cases(CASES)
def test_no_portable_definition_has_a_vectorised_loop_or_a_cost(case):
    assert tuned_loops(LegalizeOps()(case.module())) == []


@pytest.mark.parametrize("name", ["winograd_input", "dft", "suppress_boxes", "roi_align", "sort"])
def test_the_machine_legalises_with_its_templates(name):
    case = next(case for case in CASES if case.name == f"relax.{name}")
    assert tuned_loops(LegalizeForMachine(CPU)(case.module()))


@cases(WITH_TEMPLATE + CONVOLUTIONS)
def test_the_portable_definition_gives_the_numpy_meaning(case):
    """`test_table` compiles the templates, and the definitions of all other operators."""
    model = tensel.compile(LegalizeOps()(case.module()))
    for sizes in case.sizes:
        check(case, model, sizes)


@pytest.mark.parametrize("outlier", [1e6, np.inf, np.nan])
def test_portable_winograd_convolves_a_tile_with_an_outlier_directly(outlier):
    random = np.random.default_rng(0)
    x = random.normal(size=(2, 9, 10, 8)).astype(np.float32)
    w = random.normal(size=(3, 3, 8, 5)).astype(np.float32)
    x[1, 5, 6, 3] = outlier
    padding = 1, 0, 2, 1

    image = relax.Var("x", relax.TensorStructInfo(x.shape, "float32"))
    planes = WinogradInput(padding).call(image)
    products = relax.op.matmul(planes, relax.const(transform_weights(w)))
    result = WinogradOutput(padding).call(products, image, relax.const(w), pixel_energies(image, w))
    builder = relax.BlockBuilder()
    with builder.function("main", [image]):
        builder.emit_func_output(result)

    padded = np.pad(x.astype(np.float64), [(0, 0), (1, 2), (0, 1), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))
    expected = np.einsum("nhwcpq,pqco->nhwo", windows, w)
    found = tensel.compile(LegalizeOps()(builder.get()))(x)
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4)
