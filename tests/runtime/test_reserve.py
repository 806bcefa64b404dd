"""What a process keeps of large calls, and when it gives that back."""

import textwrap

import pytest
from programs import graph, m, n, python, tensor

import tensel
from tensel.relax import op
from tensel.script import from_source

pytestmark = pytest.mark.linux

# Each thread needs scratch as long as a row.
SCRATCH = """
@T.prim_func
def main(x_data: T.handle, out: T.Buffer((16,), "float32")):
    n = T.int64()
    x = T.match_buffer(x_data, (n,), "float32")
    for row in T.parallel(16):
        with T.block("row"):
            scratch = T.alloc_buffer((n,), "float32")
            for i in range(n):
                scratch[i] = x[i] + T.Cast("float32", row)
            out[row] = scratch[T.Cast("int64", x[0])]
"""

START = """
import ctypes, resource, sys, threading, time, numpy as np, tensel
ctypes.CDLL(None).prctl(41, *map(ctypes.c_long, (1, 0, 0, 0)))  # No huge pages: they hide faults.

def load(name, threads=1):
    return tensel.load(f"{sys.argv[1]}/{name}.tsl", threads=threads)

def megabytes():
    return int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize() >> 20

def faults():
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt

def ones(*shape):
    return np.ones(shape, np.float32)

def small_calls(model, *args):
    for _ in range(600):
        model(*args)
"""


@pytest.fixture(scope="module")
def printed_by(tmp_path_factory):
    """`arena` keeps 4 KiB for each row inside a call, and `grow` joins two sets of rows."""

    def arena(x, first, second):
        return op.matmul(op.matmul(x, first), second)

    def grow(past, new):
        return op.concat([past, new], axis=0)

    modules = {
        "arena": graph(arena, x=tensor(n, 2), first=tensor(2, 1024), second=tensor(1024, 2)),
        "grow": graph(grow, past=tensor(n, 1024), new=tensor(m, 1024)),
        "scratch": from_source(SCRATCH),
    }
    folder = tmp_path_factory.mktemp("reserve")
    for name, module in modules.items():
        tensel.compile(module).save(folder / f"{name}.tsl")
    return lambda code: [*map(int, python(START + textwrap.dedent(code), folder).split())]


def test_arenas_of_concurrent_calls_go_back_after_small_calls_of_any_model(printed_by):
    code = """
        arena, grow, weights = load("arena"), load("grow"), (ones(2, 1024), ones(1024, 2))
        before = megabytes()
        for model, args in (arena, (ones(1, 2), *weights)), (grow, [ones(1, 1024)] * 2):
            huge = [ones(16384, 2), *weights]
            callers = [threading.Thread(target=arena, args=huge) for _ in range(3)]
            for action in threading.Thread.start, threading.Thread.join:
                list(map(action, callers))
            print(megabytes() - before)
            small_calls(model, *args)
            print(megabytes() - before)
    """
    peak, kept, second_peak, second_kept = printed_by(code)
    assert min(peak, second_peak) >= 60
    assert max(kept, second_kept) < 10


def test_the_scratch_of_workers_goes_back_though_small_calls_never_wake_them(printed_by):
    code = """
        model, x, out = load("scratch", threads=4), ones(2**23), ones(16)
        before = megabytes()
        model(x, out)
        print(megabytes() - before)
        small_calls(model, x[:2], out)
        print(megabytes() - before)
    """
    peak, kept = printed_by(code)
    assert peak >= 30
    assert kept < 10


def test_repeated_calls_page_nothing_in_even_between_small_ones(printed_by):
    code = """
        arena, grow, past, row = load("arena"), load("grow"), ones(10_000, 1024), ones(1, 1024)
        huge = ones(10_000, 2), ones(2, 1024), ones(1024, 2)
        for _ in range(3):
            before = faults()
            arena(*huge), arena(huge[0][:1], *huge[1:])
            grow(past, row), grow(row, row), grow(past, row.tolist())
        print(faults() - before)
    """
    assert printed_by(code)[0] < 500  # Each large block has 10,000 pages.


def test_a_result_that_grows_on_each_call_pages_in_little_more_than_its_growth(printed_by):
    code = """
        grow, rows = load("grow"), ones(3, 1024)
        past = grow(grow(ones(1000, 1024), rows), rows)
        start, before = megabytes(), faults()
        for _ in range(100):
            past = grow(past, rows)
        print(faults() - before, megabytes() - start, int(past.min()))
    """
    faults, growth, least = printed_by(code)
    assert faults < 4 * 1300  # Two blocks are outgrown once. A fresh one each time takes 115,000.
    assert growth < 6
    assert least == 1


def test_few_dropped_results_are_kept_and_not_for_long(printed_by):
    code = """
        grow, past, row = load("grow"), ones(2048, 1024), ones(1, 1024)
        before = megabytes()
        for give_back in lambda: small_calls(grow, row, row), lambda: globals().pop("grow"):
            results = [grow(past, row) for _ in range(40)]
            print(len({each.ctypes.data for each in results}))
            last = results.pop()
            results.clear()
            print(megabytes() - before)
            give_back()
            print(int(last.min()))
            del last
            print(megabytes() - before)
    """
    distinct, kept, least, after_calls, *_, after_drop = printed_by(code)
    assert (distinct, least) == (40, 1)
    assert kept < 90  # of 320
    assert after_calls < 12
    assert after_drop < 4
