"""Every case of the operator table has its NumPy meaning on a GPU, as it has on a CPU."""

import pytest
from relax.op.cases import CASES
from relax.op.compiled import check, compiled_with_its_neighbours, static, static_sizes, symbolic

each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)


@each_case
def test_with_symbolic_sizes(target, case):
    function = compiled_with_its_neighbours(case, symbolic, target)
    for sizes in case.sizes:
        check(case, function, sizes)


@each_case
@pytest.mark.slow
def test_with_static_sizes(target, case):
    check(case, compiled_with_its_neighbours(case, static, target), static_sizes(case))
