"""TVM's decorators for pytest."""

import tensel
from tensel import testing

size = testing.parameter(by_dict={"small": 1, "large": 64})


@testing.fixture
def doubled(size):
    return 2 * size


def test_a_parameter_reaches_tests_and_fixtures(size, doubled, request):
    assert (request.node.callspec.id, size, doubled) in [("small", 1, 2), ("large", 64, 128)]


@testing.requires_llvm
@testing.parametrize_targets("llvm")
def test_a_target_comes_with_its_device(target, dev):
    assert (target, dev) == ("llvm", tensel.cpu())


@testing.parametrize_targets
def test_by_default_the_targets_are_those_that_can_run(target):
    assert tensel.device(target).exist


def test_a_target_that_cannot_run_is_skipped():
    @testing.requires_gpu
    @testing.parametrize_targets("llvm", "metal")
    def test(target, dev):
        pass

    cases, gpu = test.pytestmark
    assert [case.marks[0].args for case in cases.args[1]] == [(False,), (True,)]
    assert gpu.args == (not tensel.cuda().exist,)
