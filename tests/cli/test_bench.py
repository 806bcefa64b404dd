import re
from importlib import import_module

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from tensel.cli import report, samples
from tensel.runtime import TensorSpec


@pytest.fixture(autouse=True)
def _few_calls(monkeypatch):
    for budget in ("_WARM_UP_SECONDS", "_TIMED_SECONDS"):
        monkeypatch.setattr(import_module("tensel.cli.bench"), budget, 0)


def test_inputs_are_made_at_the_given_sizes(succeeds, difference):
    printed = succeeds("bench", difference(), "--shape", "n=7", "--threads", "1")
    assert printed.startswith("input    a: float32[7, 3]\ninput    b: float32[7, 3]\nthreads  1\n")
    assert re.search(r"^median   [\d.]+ \w+ over 5 calls$", printed, re.MULTILINE)


def test_a_symbol_with_no_size_is_1_and_says_so(cli, difference):
    result = cli("bench", difference(shape=[None, "n"]), "--shape", "n=4")
    assert "a: float32[1, 4]" in result.stdout
    assert "Taking 1 for" in result.stderr


def test_a_file_sizes_the_inputs_that_are_made(succeeds, fails, difference):
    np.save("b", np.ones((5, 3), np.float32))
    assert "a: float32[5, 3]" in succeeds("bench", difference(), "b.npy")
    assert "'n' is 2, but 5 in 'b'" in fails("bench", difference(), "b.npy", "--shape", "n=2")


def test_made_up_indices_fit_a_table_of_one_row(succeeds, save_model):
    model = save_model(
        [helper.make_node("Gather", ["table", "ids"], ["y"])],
        {"ids": (TensorProto.INT64, [4])},
        {"y": (TensorProto.FLOAT, [4, 2])},
        [numpy_helper.from_array(np.ones((1, 2), np.float32), "table")],
    )
    assert "ids: int64[4]" in succeeds("bench", model)


def test_made_up_integers_are_divisors(succeeds, save_model):
    vector = (TensorProto.INT32, [4])
    nodes = [helper.make_node("Div", ["a", "b"], ["y"])]
    assert "b: int32[4]" in succeeds(
        "bench", save_model(nodes, {"a": vector, "b": vector}, {"y": vector})
    )


def test_a_size_beyond_any_memory_is_one_message(fails, difference):
    assert "cannot make 'a'" in fails("bench", difference(), "--shape", f"n={10**30}")


def test_dimensions_follow_from_their_symbols():
    shape = ("n * 2 + 1", "n", "min(n, 3)", "n // 2 - m", "m", "batch size", "past + 1")
    sizes, unsized = samples.solve([TensorSpec("x", "float32", shape)], {}, {"n": 8, "past + 1": 6})
    assert [sizes[dim] for dim in shape] == [17, 8, 3, 3, 1, 1, 6]
    assert unsized == ["m", "batch size"]


def test_the_time_is_the_median(monkeypatch):
    now, lengths = [0], iter([1, 100, 3, 2, 50])
    monkeypatch.setattr(report.time, "perf_counter", lambda: now[-1])
    assert report.median_time(lambda: now.append(now[-1] + next(lengths)), 0) == (3, 5)


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(4.321e-6, "4.32 us"), (0.0009999, "1 ms"), (0.0721, "72.1 ms"), (12.34, "12.3 s")],
)
def test_durations_take_the_unit_that_suits(seconds, text):
    assert report.duration(seconds) == text
