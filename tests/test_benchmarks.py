"""The benchmark's method, on engines made for the test. Nothing here measures speed."""

import multiprocessing
import os
import pickle
import pkgutil
import sys
from pathlib import Path
from xml.etree import ElementTree

import click
import numpy as np
import onnx
import pytest
from click.testing import CliRunner

from benchmarks import chart, facts, gpu, report, scaling, synthetic
from benchmarks.__main__ import main
from benchmarks.engines import Engine
from benchmarks.operator_cases import FAMILIES
from benchmarks.page import refreshed
from benchmarks.race import Result, race, relative_error
from benchmarks.suite import SUITE, Entry
from benchmarks.worker import spawn
from tensel import relax
from tensel.frontend.onnx import from_onnx
from tensel.ir.traversal import find_all
from tensel.relax.op.definition import operator_of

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


def test_the_mean_error_is_over_all_seeds_and_the_error_of_the_first():
    entry = Entry(lambda: "unused", {"case": lambda seed=0: {"x": np.array([1e-5 * (1 + seed)])}})
    engines = [engine("one", "[inputs['x'] * 0 + 1]"), engine("near", "[inputs['x'] + 1]")]
    near = race(entry, engines, threads=1, rounds=5, seconds=0, seeds=3)["near"]
    assert (near.error, near.mean_error) == pytest.approx((1e-5, 2e-5))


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
        "peer": Result(1, [0], {"a": 0.008, "b": 0.001}),
        "ours": Result(2, [0], {"a": 0.001, "b": 0.002}),
    }
    rows = report.tables({"m": results}, "ours").replace(" ", "").splitlines()
    assert {"|ma|1.00|8.00|", "|ma|8.000|", "|mb|0.500|", "|geometricmean|2.000|"} <= set(rows)


TIMES = {"a<b": {"ours": 1, "p": 4, "q": 8}, "c": {"ours": 2, "p": 8, "q": 2}}


def test_the_faster_peer_is_chosen_for_each_case():
    rows = report.ratios(TIMES, ["p", "q"]).replace(" ", "").splitlines()
    assert rows[-1] == "|geometricmean|2.000|4.000|2.828|"


def test_a_bar_is_as_long_as_its_speed_over_the_faster_peer():
    drawn = ElementTree.fromstring(chart.draw(TIMES, "R&D"))
    widths = [float(each.get("width")) for each in drawn.findall("{*}rect")[-6:]]
    assert [width / widths[1] for width in widths] == [4, 1, 0.5, 1, 0.25, 1]
    assert {"a<b", "R&D"} <= {each.text for each in drawn.findall("{*}text")}


def test_the_page_gets_new_output_only_in_the_sections_that_are_asked_for():
    page = "a\n<!-- benchmarks cold X -->\nold\n<!-- end -->\n"
    page += "<!-- benchmarks warm -->\nkept\n<!-- end -->"
    new = refreshed(page, lambda arguments: f"ran {arguments}\n", only=["cold"])
    assert "ran ['cold', 'X']\n<!-- end -->" in new
    assert "old" not in new.replace("cold", "") and "kept" in new and new.startswith("a\n")


def test_a_file_tells_its_operations_weights_and_symbols(tmp_path):
    text = """<ir_version: 8, opset_import: ["": 17]>
        g (float[n, 4, 6] x) => (y) <float[2, 2, 2] w = {1, 2, 3, 4, 5, 6, 7, 8}, float[5] v = {1, 2, 3, 4, 5}> {
            a = Conv<group = 2>(x, w)
            y = MatMul(a, v)
        }"""  # noqa: E501
    onnx.save(onnx.parser.parse_model(text), path := str(tmp_path / "model.onnx"))
    inputs = {"x": np.ones((3, 4, 6))}
    assert facts.operations(path, {"case": inputs}) == {"case": 2 * (3 * 2 * 5 * 4 + 3 * 2 * 5)}
    assert (facts.weight_bytes(path), facts.symbols(path, inputs)) == (4 * 13, {"n": 3})


def test_memory_that_a_call_frees_again_is_counted():
    hungry = engine("hungry", "[(b'x' * int(inputs['size']))[:1]]")
    with spawn("hungry") as worker:
        growth, _ = worker.ask("growth", hungry, "unused", 1, {"size": 2**28}, {"size": 2**26})
    assert growth == pytest.approx(2**26, rel=0.1)


@pytest.mark.parametrize(
    ("command", "row"),
    [
        ("speed MiniLM --rounds 5 --seconds 0", "| MiniLM 1x4 "),
        ("pinned MiniLM --rounds 5 --seconds 0", "| Tensel pinned |"),
        ("against . MiniLM --rounds 5 --seconds 0", "| The other Tensel |"),
        ("warm MiniLM --rounds 5", "| Tensel cached | Tensel loaded |"),
        ("shipped MiniLM --rounds 5 --seconds 0", "| Tensel from C |"),
        ("memory MiniLM", "| Peak while running, MB "),
        ("emulated MiniLM", "| Mean of 20 inputs |"),
        ("operators selection --rounds 5 --seconds 0", "| Under 0.9 |"),
        ("attention --lengths 16 32", "| factor, for 2 times the length "),
    ],
)
@pytest.mark.slow
def test_a_command_prints_its_table(command, row, monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    for name in "TENSEL_CACHE_DIR", "TENSEL_CACHE_MB":  # The command changes both.
        monkeypatch.setenv(name, "0")
    with synthetic.trivial() as entry:
        monkeypatch.setitem(SUITE, "MiniLM", entry)
        result = CliRunner().invoke(main, command.split(), catch_exceptions=False)
    assert row in result.output


@pytest.mark.parametrize("family", FAMILIES)
def test_the_cases_of_a_family_of_operators_use_that_family(family):
    modules = [from_onnx(case.model_and_inputs()[0]) for case in FAMILIES[family].values()]
    operators = {type(operator_of(call)) for call in find_all(modules, relax.Call)}
    assert sum(f".op.{family}." in each.__module__ for each in operators) >= 3


@pytest.mark.parametrize(
    ("claims", "threads", "seconds"), [([1] * 8, 4, 2), ([1, 1, 9], 3, 9), ([5, 1, 1, 1], 2, 5)]
)
def test_simulated_threads_steal_what_is_left(claims, threads, seconds):
    assert scaling.replay(np.array(claims, float), threads) == seconds


def test_every_family_of_operators_has_cases():
    folders = {each.name for each in pkgutil.iter_modules(relax.op.__path__) if each.ispkg}
    # ONNX Runtime, the peer, has none of the special functions.
    assert folders - {"grad", "internal", "program", "special"} == set(FAMILIES)


def test_the_engines_of_every_gpu_case_can_be_sent_to_a_worker():
    for case in gpu.CASES.values():
        engines = pickle.loads(pickle.dumps(gpu.engines_for(case, list(gpu.ROUTES))))
        assert engines[1].name == ("torch.compile" if case.network else "cuBLAS")


def test_a_gpu_case_that_fails_does_not_stop_the_others(monkeypatch):
    def raced(entry, engines, **settings):
        if "BERT-1" in entry.cases:
            raise click.ClickException("a worker died")
        times = enumerate(engines, 1)
        return {e.name: Result(7, [0.5], {"matmul-4096": n / 1e3}) for n, e in times}

    monkeypatch.setattr(gpu, "_gpu_and_pytorch", lambda: "a GPU")
    monkeypatch.setattr(gpu, "race", raced)
    result = CliRunner().invoke(gpu.gpu, ["BERT-1", "matmul-4096"])
    assert result.exit_code == 1 and "no result for BERT-1" in result.stderr
    last = [cell.strip() for cell in result.stdout.splitlines()[-1].split("|")[1:-1]]
    assert last == ["Tensel backend", "4.000", "0.500", "7.00", "5.0e-01"]
