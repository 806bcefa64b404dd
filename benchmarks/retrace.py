"""Splits a second process's first call under `torch.compile` between Tensel and Dynamo."""

import multiprocessing
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import click

from benchmarks import options, report
from benchmarks.engines import EAGER
from benchmarks.exports import Export, require_pytorch
from benchmarks.suite import SUITE

_MODELS = {name: each for name, each in SUITE.items() if isinstance(each.path, Export)}


def _first_call(model: str) -> list[float]:
    """The seconds in Tensel, with its import and the call itself, and the rest, in Dynamo."""
    import torch

    entry, in_tensel = _MODELS[model], []
    module = entry.path.module(entry.path.is_seeded)
    inputs = next(iter(entry.cases.values()))().values()

    def timed(function: Callable[..., Any]) -> Callable[..., Any]:
        def run(*arguments: Any) -> Any:
            start = time.perf_counter()
            result = function(*arguments)
            in_tensel.append(time.perf_counter() - start)
            return result

        return run

    def backend(graph: Any, examples: Any) -> Any:
        return timed(torch._dynamo.lookup_backend("tensel")(graph, examples))

    compiled = torch.compile(module, backend=timed(backend))
    start = time.perf_counter()
    with torch.no_grad():
        compiled(*map(torch.from_numpy, inputs))
    return [sum(in_tensel), time.perf_counter() - start - sum(in_tensel)]


@click.command()
@options.models("BERT", "ResNet-50", among=_MODELS)
def retrace(models: list[str]) -> None:
    """Time the first call under torch.compile, in a process that finds Tensel's cache filled."""
    require_pytorch("This")
    options.heading([EAGER], report.cores())
    rows, spawn = {}, multiprocessing.get_context("spawn")
    for model in models:
        with ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as processes:
            _, rows[model] = processes.map(_first_call, [model, model])
    click.echo(report.figures(["The second process, s", "In Tensel", "In Dynamo"], rows, ".2f"))
