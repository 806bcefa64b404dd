"""Races ONNX Runtime on single operators, since one slow one can erase a whole model's lead."""

import tempfile
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import click
import onnx

from benchmarks import options, report
from benchmarks.engines import ONNX_RUNTIME, TENSEL
from benchmarks.operator_cases import FAMILIES, Node
from benchmarks.race import race
from benchmarks.suite import Entry

_SLOW = 0.9


def _speed_over_peer(case: Node, threads: int, rounds: int, seconds: float) -> float:
    model, inputs = case.model_and_inputs()
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, path := Path(folder, "model.onnx"))
        entry = Entry(path.as_posix, {case.operator: partial(dict, inputs)})
        engines = [ONNX_RUNTIME, TENSEL]
        results = race(
            entry, engines, threads=threads, rounds=rounds, seconds=seconds, together=True
        )
    peer, ours = (results[each.name].seconds[case.operator] for each in engines)
    return peer / ours


@click.command()
@options.models(among=FAMILIES)
@click.option("--each", "lists_each", is_flag=True, help="List every case.")
@options.threads
@options.rounds
@options.seconds
def operators(
    models: list[str], lists_each: bool, threads: int, rounds: int, seconds: float
) -> None:
    """Race ONNX Runtime on the operators of each family."""
    options.heading([ONNX_RUNTIME], threads, (rounds, seconds))
    measure = partial(_speed_over_peer, threads=threads, rounds=rounds, seconds=seconds)
    ratios = {x: {name: measure(case) for name, case in FAMILIES[x].items()} for x in models}
    every = {name: ratio for family in ratios.values() for name, ratio in family.items()}
    if lists_each:
        rows = {name: [ratio] for name, ratio in every.items()}
        click.echo(report.figures(["Case", "Speed over ONNX Runtime"], rows, ".2f") + "\n")

    def summary(family: str, cases: dict[str, float]) -> list[str]:
        worst, slow = min(cases, key=cases.__getitem__), sum(x < _SLOW for x in cases.values())
        mean = geometric_mean(cases.values())
        return [family, str(len(cases)), f"{mean:.2f}", str(slow), f"{worst} {cases[worst]:.2f}"]

    heading = ["Speed over ONNX Runtime", "Cases", "Geometric mean", f"Under {_SLOW}", "Slowest"]
    click.echo(
        report.table(heading, (summary(*each) for each in (ratios | {"all": every}).items()))
    )
