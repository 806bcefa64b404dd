"""An operator's own definition suits any processor, and means what the CPU's template does."""

import pytest
from relax.op.cases import CASES
from relax.op.test_table import check

import tensel
from tensel import tir
from tensel.backend.selection import backend_for
from tensel.ir.traversal import find_all
from tensel.optimize.fusion.legalize_ops import LegalizeForMachine
from tensel.relax.op.definition import definition_of
from tensel.relax.transform import LegalizeOps
from tensel.target import Target

CPU = backend_for(Target())
WITH_TEMPLATE = [
    case for case in CASES if CPU.operator_template(definition_of(case.call()[1]), None)
]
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


@pytest.mark.parametrize("name", ["dft", "suppress_boxes", "roi_align", "sort"])
def test_the_machine_legalises_with_its_templates(name):
    case = next(case for case in CASES if case.name == f"relax.{name}")
    assert tuned_loops(LegalizeForMachine(CPU)(case.module()))


@cases(WITH_TEMPLATE + CONVOLUTIONS)
def test_the_portable_definition_gives_the_numpy_meaning(case):
    """`test_table` compiles the templates, and the definitions of all other operators."""
    model = tensel.compile(LegalizeOps()(case.module()))
    for sizes in case.sizes:
        check(case, model, sizes)
