"""The method of the race of language models on a GPU. Nothing here measures speed."""

import sys
from functools import partial

import numpy as np
import pytest

from benchmarks.llm.gpu import PEER, Pass, race, rows


def test_each_depth_is_set_against_its_own_peer_if_there_is_one():
    def passes(logit, *seconds):
        return [Pass(each, np.full(4, logit)) for each in seconds]

    found = {
        (32, PEER): passes(2.0, 0.004, 0.9, 0.003),
        (32, "Tensel"): passes(2.5, 0.001),
        (99, "Tensel"): passes(1.0, 0.002),
    }
    assert list(rows(dict.fromkeys(found, 7.0), found)) == [
        ["32", PEER, "250", "", "", "7.0"],
        ["32", "Tensel", "1000", "4.00", "2.5e-01", "7.0"],
        ["99", "Tensel", "500", "", "", "7.0"],
    ]


@pytest.mark.slow
def test_an_engine_that_fails_ends_only_its_own_entry():
    loaders = {"failing": sys.exit, "working": partial(partial, "{} {} {}".format)}
    _, passes = race("folder", loaders, {32: (1, 2)}, rounds=2, patience=60)
    assert passes == {(32, "working"): ["folder 1 2"] * 2}
