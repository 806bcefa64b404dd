import os
import platform
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from programs import graph, n, normal, tensor

import tensel
from tensel import relax
from tensel.error import ArgumentError
from tensel.relax import op


def network(threads):
    def body(x):
        return op.nn.softmax(op.matmul(op.tanh(x), relax.const(normal(96, 200))))

    return tensel.compile(graph(body, x=tensor(n, 96)), threads=threads)


@pytest.fixture(scope="module")
def model():
    return network(3)


def test_the_bits_are_the_same_for_any_thread_count(model):
    alone, crowd = network(1), network(9)
    for rows in 1, 50, 333, 2000:
        x = normal(rows, 96)
        assert alone(x).tobytes() == model(x).tobytes() == crowd(x).tobytes()


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (op.sum, (700, 1000)),
        (lambda x: op.sum(x, 0), (20_000, 40)),
        (lambda x: op.matmul(x, op.permute_dims(x)), (130, 900)),
        (lambda x: op.matmul(op.permute_dims(op.mean(x, 1, True)), x), (600, 2100)),
    ],
)
@pytest.mark.sampled
def test_work_that_is_cut_by_the_number_of_threads_keeps_its_bits(layer, shape):
    module, x = graph(layer, x=tensor(n, shape[1])), normal(*shape)
    results = {tensel.compile(module, threads=each)(x).tobytes() for each in (1, 2, 7, 64)}
    assert len(results) == 1


@pytest.mark.parametrize("count", [4, 24])
def test_calls_from_many_threads_do_not_mix(model, count):
    inputs = [normal(rows, 96, seed=rows) for rows in range(100, 500, 10)]
    expected = [model(x) for x in inputs]
    with ThreadPoolExecutor(count) as callers:
        for actual, wanted in zip(callers.map(model, inputs * 5), expected * 5, strict=True):
            np.testing.assert_array_equal(actual, wanted)


def test_one_callers_failure_does_not_reach_another():
    ints = tensor(n, dtype="int32")
    model = tensel.compile(graph(op.floor_divide, a=ints, b=ints), threads=4)
    ones = np.ones(200_000, np.int32)

    def divide(number):
        try:
            return model(ones * number, np.append(ones[1:], np.int32(number % 2))).sum()
        except ArgumentError:
            return None

    with ThreadPoolExecutor(4) as callers:
        results = list(callers.map(divide, range(60)))
    assert results == [len(ones) * number if number % 2 else None for number in range(60)]


def test_workers_that_have_gone_to_sleep_wake(model):
    x = normal(500, 96)
    expected = model(x)
    for pause in 0.001, 0.003, 0.05:
        time.sleep(pause)
        np.testing.assert_array_equal(model(x), expected)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.linux
def test_a_forked_child_starts_workers_of_its_own(model):
    x = normal(500, 96)
    expected = model(x)
    if (child := os.fork()) == 0:
        is_right = np.array_equal(model(x), expected)
        os._exit(len(os.listdir("/proc/self/task")) if is_right else 0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 3


def test_a_failure_on_any_thread_reaches_the_caller():
    ints = tensor(n, dtype="int32")
    model = tensel.compile(graph(op.floor_divide, a=ints, b=ints), threads=4)
    ones = np.ones(400_000, np.int32)
    for position in 0, 150_000, -1:
        divisors = ones.copy()
        divisors[position] = 0
        with pytest.raises(ArgumentError, match="division by zero"):
            model(ones, divisors)
        assert model(ones, ones).all()


@pytest.mark.parametrize(("target", "family"), [("x86-64", "x86_64"), ("aarch64", "aarch64")])
@pytest.mark.linux
def test_workers_flush_denormals_just_when_the_caller_does(target, family, program, tmp_path):
    tensel.compile(graph(lambda x: op.add(x, x), x=tensor(n)), target).export(tmp_path)
    source, flags = Path(__file__).with_name("float_mode.c"), "-O2 -I. -L. -lmodel -Wl,-rpath,."
    compiler = program(f"{family}-linux-gnu-gcc")
    subprocess.run([compiler, source, *flags.split()], cwd=tmp_path, check=True)
    command = ["./a.out"]
    if family != platform.machine():
        command = [program(f"qemu-{family}"), "-L", f"/usr/{family}-linux-gnu", *command]
    printed = subprocess.check_output(command, cwd=tmp_path, text=True, timeout=200)
    assert printed.splitlines() == [f"{count} {count}" for count in (2**21, 0, 2**21)]
