"""The benchmark's method, on engines made for the test. Nothing here measures speed."""

import multiprocessing
import os
import sys
from pathlib import Path

import click
import numpy as np
import pytest

from benchmarks import report
from benchmarks.engines import Engine
from benchmarks.race import Result, race, relative_error
from benchmarks.suite import Entry
from benchmarks.worker import spawn

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmark needs Linux")

ENTRY = Entry(lambda: "unused", {"case": lambda: {"x": np.ones(3)}})


class Loader:
    """Evaluates to `source` in a worker, which cannot import this module."""

    def __init__(self, source):
        self.source = source

    def __reduce__(self):
        return eval, (f"lambda path, threads: lambda inputs: {self.source}",)


def engine(name, outputs):
    return Engine(name, "numpy", Loader(outputs))


def test_a_worker_is_stopped_between_requests():
    with spawn("double") as worker:
        worker.ask("load", engine("double", "[inputs['x'] * 2]"), "unused", 1)
        for _ in range(2):
            assert "stopped" in Path(f"/proc/{worker.pid}/status").read_text()
            assert worker.ask("outputs", {"x": np.array([4])})[0] == 8
    with pytest.raises(ProcessLookupError):
        os.kill(worker.pid, 0)


def test_engines_that_agree_are_timed():
    engines = [engine("one", "[inputs['x']]"), engine("near", "[inputs['x'] * 1.00005]")]
    results = race(ENTRY, engines, threads=1, rounds=5, seconds=0)
    assert [list(result.seconds) for result in results.values()] == [["case"], ["case"]]
    assert results["near"].error == pytest.approx(5e-5)


@pytest.mark.parametrize(
    ("outputs", "message"),
    [
        ("[inputs['x'] * 1.001]", "differs"),
        ("[inputs['x'] * float('nan')]", "nan"),
        ("1 / 0", "died"),
    ],
)
def test_an_engine_that_is_wrong_ends_the_race(outputs, message):
    engines = [engine("one", "[inputs['x']]"), engine("other", outputs)]
    with pytest.raises(click.ClickException, match=f"other.*{message}"):
        race(ENTRY, engines, threads=1, rounds=5, seconds=0)
    assert multiprocessing.active_children() == []


def test_outputs_that_only_broadcast_do_not_agree():
    assert relative_error([np.ones(1)], [np.ones(3)]) == np.inf


def test_a_ratio_above_1_means_that_the_subject_is_faster():
    results = {
        "peer": Result(1, 0, {"a": 0.008, "b": 0.001}),
        "ours": Result(2, 0, {"a": 0.001, "b": 0.002}),
    }
    rows = report.tables({"m": results}, "ours").replace(" ", "").splitlines()
    assert {"|ma|1.00|8.00|", "|ma|8.000|", "|mb|0.500|", "|geometricmean|2.000|"} <= set(rows)
