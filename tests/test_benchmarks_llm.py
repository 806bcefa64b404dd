"""The method of the language models' benchmark. Nothing here measures speed."""

from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks.llm.command import TABLES
from benchmarks.llm.divergence import mean_divergence
from benchmarks.llm.server import Server


def test_the_divergence_is_weighted_by_the_expected_distribution():
    expected = np.log([[0.5, 0.5], [0.2, 0.8]])
    logits = np.log([[0.25, 0.75], [0.2, 0.8]]) + 1000
    first_row = 0.5 * np.log(0.5 / 0.25) + 0.5 * np.log(0.5 / 0.75)
    assert mean_divergence(expected, logits) == pytest.approx(first_row / 2)


def test_a_text_that_ends_early_counts_only_its_own_tokens(monkeypatch):
    clock = SimpleNamespace(perf_counter=iter([10.0, 12.0]).__next__)
    monkeypatch.setattr("benchmarks.llm.server.time", clock)
    server = Server()
    server.engine = SimpleNamespace(generate=lambda prompts, tokens: [[7] * tokens, [2]])
    assert server.generate(["long", "short"], 9) == (9 + 1) / 2


@pytest.mark.parametrize(("table", "worst"), [("prompt", "1.00"), ("divergence", "4.00")])
def test_a_table_ends_with_the_mean_and_the_worst_ratio(table, worst):
    lines = TABLES[table].markdown({"a": [1, 3, 3], "b": [4, 8, 2]}).splitlines()
    ends = [[cell.strip() for cell in line.split("|")[1:3]] for line in lines[-2:]]
    assert ends == [["geometric mean", "2.00"], ["worst", worst]]
