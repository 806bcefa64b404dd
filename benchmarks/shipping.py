"""The commands that measure a model that has left its process: cached, saved or exported."""

import ctypes
import io
import math
import subprocess
from pathlib import Path

import click
import numpy as np

from benchmarks import options, report
from benchmarks.costs import measure, medians
from benchmarks.engines import (
    TENSEL,
    TENSEL_AGAIN,
    TENSEL_CACHED,
    TENSEL_LOADED,
    Engine,
    on_file,
    saved,
)
from benchmarks.race import race
from benchmarks.suite import SUITE, Arrays, label


class _CalledFromC:
    """A saved model, exported and linked with caller.c. Each request is a run of that program."""

    def __init__(self, file: str, threads: int) -> None:
        import tensel

        model, folder = tensel.load(file), Path(file).parent
        model.export(folder)
        source, program = Path(__file__).with_name("caller.c"), folder / "caller"
        linked = [f"-I{folder}", f"-L{folder}", "-lmodel", f"-Wl,-rpath,{folder}"]
        subprocess.run(["cc", "-O2", source, *linked, "-o", program], check=True)
        self._command = [program, folder / "model.weights", str(threads)]
        self._names, self._output_count = [spec.name for spec in model.inputs], len(model.outputs)

    def __call__(self, inputs: Arrays) -> list[np.ndarray]:
        return self._run(inputs, 0, 0)[0]

    def times(self, inputs: Arrays, seconds: float, at_least: int) -> list[float]:
        return self._run(inputs, seconds, at_least)[1]

    def _run(self, inputs: Arrays, *timing: float) -> tuple[list[np.ndarray], list[float]]:
        from tensel.export.interface import DTYPES, CTensor

        request = b"".join(
            bytes(part)
            for x in map(inputs.__getitem__, self._names)
            for part in (
                CTensor(None, DTYPES[x.dtype.name], x.ndim, x.shape),
                ctypes.c_int64(x.nbytes),
                x.tobytes(),
            )
        )
        command = [*self._command, *map(str, timing)]
        answer, outputs = io.BytesIO(subprocess.check_output(command, input=request)), []
        for _ in range(self._output_count):
            answer.readinto(tensor := CTensor())
            shape = tensor.shape[: tensor.rank]
            data = answer.read(4 * math.prod(shape))
            outputs.append(np.frombuffer(data, np.float32).reshape(shape))
        return outputs, np.frombuffer(answer.read()).tolist()


@click.command()
@options.models("BERT")
@options.threads
@options.rounds
def warm(models: list[str], threads: int, rounds: int) -> None:
    """Time the way to a first result from the disk cache, and from a saved file."""
    peers, rows = options.peers(), {}
    options.heading(peers, threads)
    for model in models:
        path, (case, make) = SUITE[model].path(), next(iter(SUITE[model].cases.items()))
        with saved(path) as file:
            engines = [*peers, TENSEL_CACHED, on_file(TENSEL_LOADED, file)]
            arguments = engines, "first_result", model, path, threads, make()
            starts = [measure(*arguments) for _ in range(rounds)]
        rows[f"{label(model)} {case}"] = list(medians(starts).values())
    click.echo(report.figures(["To the first result, s", *starts[0]], rows, ".2f"))


@click.command()
@options.models("MiniLM")
@options.threads
@options.rounds
@options.seconds
def shipped(models: list[str], threads: int, rounds: int, seconds: float) -> None:
    """Race a compiled model against its saved file, and its library called from C."""
    options.heading([], threads, (rounds, seconds))
    results, in_c = {}, Engine("Tensel from C", "tensel", _CalledFromC, tolerance=0)
    for model in models:
        with saved(SUITE[model].path()) as file:
            engines = [TENSEL, *(on_file(e, file) for e in (TENSEL_LOADED, in_c)), TENSEL_AGAIN]
            results[label(model)] = race(
                SUITE[model], engines, threads=threads, rounds=rounds, seconds=seconds
            )
    times = report.by_case(results, TENSEL.name)
    click.echo(f"{report.medians(times)}\n\n{report.ratios(times)}")
