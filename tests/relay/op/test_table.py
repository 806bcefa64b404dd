"""The operators of cases.py have the types and the values that NumPy gives."""

import pickle

import pytest
from relay.op.cases import GROUPS
from relay.op.draws import DRAWS
from relay.op.harness import check_type, check_values

from tensel import ir, relay
from tensel.ir.traversal import find_all
from tensel.relay.op.table import OPERATORS

each_group = pytest.mark.parametrize("cases", GROUPS.values(), ids=GROUPS)


def test_every_operator_has_a_case():
    calls = [case.program("static")[1] for cases in GROUPS.values() for case in cases]
    covered = {op.name for op in find_all(calls, ir.Op)} | {draw.__name__ for draw in DRAWS}
    built_in = {name for name, entry in OPERATORS.items() if entry.arity is not None}
    assert built_in - covered == {"contrib_reverse_reshape"}  # Drawn with `reshape`.


@each_group
@pytest.mark.parametrize("sizes", ["static", "symbolic", "any"])
def test_types(cases, sizes):
    for case in cases:
        check_type(case, sizes)


@each_group
@pytest.mark.sampled
def test_values(cases):
    check_values(cases, "symbolic", tolerance=1e-5)


@each_group
def test_calls_are_stored_whole(cases):
    calls = [case.program("static")[1] for case in cases]
    ir.assert_structural_equal(ir.load_json(ir.save_json(calls)), calls, map_free_vars=True)


@each_group
def test_calls_parse_back(cases):
    calls = relay.Tuple(case.program("symbolic")[1] for case in cases)
    ir.assert_structural_equal(relay.parse_expr(calls.astext()), calls, map_free_vars=True)


@pytest.mark.parametrize("module", [relay.op, relay.nn, relay.image])
def test_public_functions_are_pickled_by_name(module):
    functions = [each for name in module.__all__ if callable(each := getattr(module, name))]
    assert functions and pickle.loads(pickle.dumps(functions)) == functions


def test_wrong_arguments_name_the_operator():
    x = relay.var("x")
    with pytest.raises(TypeError, match=r"softmax\(\): .* 'axs'"):
        relay.nn.softmax(x, axs=1)
    with pytest.raises(TypeError, match=r"add\(\): missing .* 'rhs'"):
        relay.add(x)
