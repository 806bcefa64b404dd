import ctypes

import numpy as np
import pytest
from testing.cuda.ptx_programs import (
    current_gpu,
    download,
    launch,
    load,
    pointers_to,
    program,
    upload,
)

from tensel.error import AllocationError, ArgumentError, TenselError
from tensel.runtime.platform import cuda
from tensel.testing import simulated_cuda

WORD = np.zeros(1, np.int32)


def test_the_driver_is_in_use_for_the_block_and_outlives_it():
    with current_gpu("sm_80", multiprocessors=7) as gpu:
        assert cuda.driver() is gpu.driver
        assert gpu.driver.get("cuDeviceGetAttribute", cuda.MULTIPROCESSORS, 0) == 7
        assert gpu.driver.get("cuDeviceGetAttribute", cuda.CAPABILITY_MAJOR, 0) == 8
        address = gpu.driver.get("cuMemAlloc_v2", 4)
        assert download(gpu, address, WORD) == -1
    assert gpu.driver not in cuda.DRIVERS
    assert gpu.allocated_bytes == 4
    gpu.driver.call("cuMemFree_v2", address)
    assert (gpu.allocated_bytes, gpu.calls["cuMemFree_v2"]) == (0, 1)


def test_an_unknown_architecture_is_refused():
    with pytest.raises(ArgumentError, match="cannot simulate 'sm_70'"), simulated_cuda("sm_70"):
        pass


def test_calls_need_a_context():
    with simulated_cuda() as gpu, pytest.raises(TenselError, match="no context is current"):
        gpu.driver.get("cuMemAlloc_v2", 4)


def test_memory_runs_out():
    with current_gpu(memory_bytes=100) as gpu, pytest.raises(AllocationError, match="100 left"):
        gpu.driver.get("cuMemAlloc_v2", 101)


def test_freed_and_host_addresses_and_destroyed_handles_are_refused():
    with current_gpu() as gpu:
        gpu.driver.call("cuMemFree_v2", freed := upload(gpu, WORD))
        for address in freed, WORD.ctypes.data:
            with pytest.raises(TenselError, match="in no allocation"):
                download(gpu, address, WORD)
        gpu.driver.call("cuStreamDestroy_v2", stream := gpu.driver.get("cuStreamCreate", 0))
        with pytest.raises(TenselError, match="not the handle of a live Stream"):
            gpu.driver.call("cuStreamSynchronize", stream)


def test_any_exception_becomes_a_status():
    with simulated_cuda() as gpu, pytest.raises(TenselError, match="NULL pointer"):
        gpu.driver.call("cuDeviceGet", None, 0)


@pytest.mark.parametrize(
    ("body", "target", "cause"),
    [
        ("", "sm_90a", "target sm_90a cannot run on sm_80"),
        ("add.odd.s32 %r1, %r1, 1;", "sm_80", "in k, at .*unknown instruction add.odd.s32"),
        ("add.s64 %r1, %r1, 1;", "sm_80", "%r1 has 32 bits"),
        ("bra nowhere;", "sm_80", "no label nowhere"),
        ("wgmma.fence.sync.aligned;", "sm_80", "needs the target sm_90a"),
    ],
)
def test_a_bad_module_is_refused_when_it_loads(body, target, cause):
    with current_gpu("sm_80") as gpu:
        with pytest.raises(TenselError, match=f"cuLibraryLoadData.*{cause}"):
            load(gpu, program(body, declarations=".global .u32 g;", target=target))
        assert gpu.allocated_bytes == 0


@pytest.mark.parametrize(
    ("shape", "cause"),
    [
        ({"threads": 1025}, "over the limit"),
        ({"threads": 129}, "allows 128 threads"),
        ({"blocks": 0}, "is empty"),
        ({"blocks": 2**31}, "over the limit"),
        ({"shared": 49153}, "allows 49152 shared bytes"),
    ],
)
def test_a_launch_over_the_limits_is_refused(shape, cause):
    with current_gpu() as gpu:
        with pytest.raises(TenselError, match=cause):
            launch(gpu, load(gpu, program("", directives=".maxntid 128")), [0], **shape)
        assert gpu.launches == []


def test_the_function_attribute_allows_more_shared_memory():
    with current_gpu("sm_80") as gpu:
        function, attribute = load(gpu, program("", target="sm_80")), cuda.MAX_DYNAMIC_SHARED_BYTES
        gpu.driver.call("cuFuncSetAttribute", function, attribute, 163 * 1024)
        launch(gpu, function, [0], shared=163 * 1024)
        assert gpu.launches == ["k"]
        with pytest.raises(TenselError, match="over the limit"):
            gpu.driver.call("cuFuncSetAttribute", function, attribute, 164 * 1024)


def test_a_graph_follows_its_dependencies_and_its_updates():
    append_digit = """ld.global.u32 %r1, [%a0]; cvt.u32.u64 %r2, %a1;
        mad.lo.u32 %r1, %r1, 10, %r2; st.global.u32 [%a0], %r1;"""
    with current_gpu() as gpu:
        driver, function, address = (
            gpu.driver,
            load(gpu, program(append_digit, 2)),
            upload(gpu, WORD),
        )

        def node(digit):
            params = pointers_to([np.array(each, np.uint64) for each in (address, digit)])
            return cuda.KernelNode(function, (1, 1, 1), (1, 1, 1), 0, params)

        graph, nodes = driver.get("cuGraphCreate", 0), []
        for digit in 1, 2, 3:
            before = (ctypes.c_void_p * len(nodes))(*nodes)
            nodes.append(
                driver.get("cuGraphAddKernelNode_v2", graph, before, len(nodes), node(digit))
            )
        executable = driver.get("cuGraphInstantiateWithFlags", graph, 0)
        driver.call("cuGraphLaunch", executable, None)
        driver.call("cuGraphExecKernelNodeSetParams_v2", executable, nodes[1], node(9))
        driver.call("cuGraphLaunch", executable, None)
        assert download(gpu, address, WORD) == 123193
        assert gpu.launches == ["k"] * 6
