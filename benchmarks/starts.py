"""Times the way from starting Python to a first result, on many kinds of model."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import geometric_mean

import click
import numpy as np

from benchmarks import options, real, report
from benchmarks.engines import ONNX_RUNTIME
from benchmarks.suite import SUITE, Entry
from benchmarks.variety import VARIETY

_TENSEL = """
import sys, numpy, tensel
tensel.compile(sys.argv[1]).run(dict(numpy.load(sys.argv[2])))
"""
_ONNX_RUNTIME = """
import sys, numpy, onnxruntime
onnxruntime.InferenceSession(sys.argv[1]).run(None, dict(numpy.load(sys.argv[2])))
"""


MODELS = {
    **{name: SUITE[name] for name in ("MiniLM", "BERT", "ResNet-50")},
    **{name: VARIETY[name] for name in ("DETR", "Piper")},
    **{name: real.MODELS[name] for name in ("Kokoro", "EfficientNet-B0")},
    **{name: entry for name, entry in real.MODELS.items() if name.startswith("OCR")},
}


def seconds_to_result(program: str, entry: Entry, cache: Path, **environment: str) -> float:
    """Runs a program on the model's first case."""
    with tempfile.TemporaryDirectory() as folder:
        np.savez(inputs := f"{folder}/inputs.npz", **next(iter(entry.cases.values()))())
        settings = {"TENSEL_CACHE_DIR": str(cache), "ORT_DISABLE_TELEMETRY": "1"}
        command, start = [sys.executable, "-c", program, entry.path(), inputs], time.perf_counter()
        subprocess.run(command, check=True, env=os.environ | settings | environment)
        return time.perf_counter() - start


def merged(caches: list[Path], into: Path) -> Path:
    """A cache with the entries of several."""
    into.mkdir(mode=0o700)
    for name, entry in {each.name: each for cache in caches for each in cache.iterdir()}.items():
        (into / name).hardlink_to(entry)
    return into


@click.command()
@click.option(
    "--against",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Another checkout of Tensel, such as that of a release.",
)
@options.models(among=MODELS)
def starts(against: Path | None, models: list[str]) -> None:
    """Time a first start: with an empty cache, and with only the other models in the cache."""
    if against and not (against / "src" / "tensel").is_dir():
        raise click.ClickException(f"{against} has no src/tensel")
    options.heading([ONNX_RUNTIME], report.cores())
    heading = ["To the first result, s", "Tensel", "Tensel after the others", "ONNX Runtime"]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        rows = {x: [seconds_to_result(_TENSEL, MODELS[x], folder / x)] for x in models}
        for model, row in rows.items():
            others = merged([folder / x for x in models if x != model], folder / "others")
            row += (seconds_to_result(x, MODELS[model], others) for x in (_TENSEL, _ONNX_RUNTIME))
            shutil.rmtree(others)
            if against:
                path = str(against / "src")
                other = seconds_to_result(_TENSEL, MODELS[model], others, PYTHONPATH=path)
                row += other, other / row[0], other / row[1]
                shutil.rmtree(others, ignore_errors=True)
    if against:
        heading += "The other Tensel", "Speed-up", "Speed-up after the others"
    rows["geometric mean"] = list(map(geometric_mean, zip(*rows.values(), strict=True)))
    click.echo(report.figures(heading, rows, ".2f"))
