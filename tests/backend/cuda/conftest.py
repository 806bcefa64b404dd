"""The GPU that these tests run on: a simulated one, or with TENSEL_TEST_GPU=1 this machine's."""

import os
from contextlib import nullcontext

import pytest
from ptxas import assemble

from tensel.runtime.cuda import player
from tensel.runtime.cuda.recorder import is_ptx
from tensel.runtime.platform import cuda
from tensel.testing import simulated_cuda

ON_HARDWARE = bool(os.environ.get("TENSEL_TEST_GPU"))


@pytest.fixture(autouse=True)
def reports(monkeypatch):
    """Has ptxas assemble every module that a test loads. This list gets what it reports."""
    found, load = [], player.Player.__init__

    def assemble_and_load(self, gpu, artifact):
        found.extend(assemble(code.decode()) for code in filter(is_ptx, artifact.objects))
        load(self, gpu, artifact)

    if not ON_HARDWARE:  # The driver assembles them there.
        monkeypatch.setattr(player.Player, "__init__", assemble_and_load)
    return found


@pytest.fixture(scope="module", params=cuda.ARCHITECTURES)
def target(request):
    """Each target in turn, with a GPU that runs it."""
    if ON_HARDWARE and request.param not in cuda.usable_architectures():
        pytest.skip(f"this GPU does not run {request.param}")
    with nullcontext() if ON_HARDWARE else simulated_cuda(request.param):
        yield f"cuda:{request.param}"


@pytest.fixture(scope="module")
def gpu():
    """Any GPU, for what does not depend on the target. Its warps run out of step."""
    with nullcontext() if ON_HARDWARE else simulated_cuda(seed=1):
        yield


@pytest.fixture
def simulator():
    """A simulated GPU of the test's own, which counts the driver's calls."""
    with simulated_cuda(seed=1, memory_bytes=2**26) as simulated:
        yield simulated
