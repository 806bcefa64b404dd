"""The benchmark's command line."""

import os
import signal
import sys
import tempfile

import click

from benchmarks.costs import attention, cold, memory
from benchmarks.gpu import gpu
from benchmarks.growth import growth
from benchmarks.latency import against, call, pinned, second_thread, speed, variety
from benchmarks.llm.command import llm
from benchmarks.llm.gpu import llm_gpu
from benchmarks.n_bits import n_bits
from benchmarks.operators import operators
from benchmarks.page import page
from benchmarks.precision import embeddings, emulated, precision, quantized
from benchmarks.pytorch import generate, pytorch
from benchmarks.real import real
from benchmarks.retrace import retrace
from benchmarks.scaling import scaling
from benchmarks.sessions import decoder, trees
from benchmarks.shipping import shipped, warm
from benchmarks.starts import starts
from benchmarks.training import training


@click.group(
    commands=[
        speed,
        pinned,
        against,
        second_thread,
        call,
        cold,
        starts,
        retrace,
        growth,
        warm,
        shipped,
        memory,
        attention,
        variety,
        real,
        operators,
        trees,
        decoder,
        scaling,
        pytorch,
        training,
        generate,
        llm,
        llm_gpu,
        precision,
        emulated,
        quantized,
        n_bits,
        embeddings,
        gpu,
        page,
    ],
    context_settings={"show_default": True},
)
@click.pass_context
def main(context: click.Context) -> None:
    """Measure Tensel against its peers, and print Markdown. Run nothing else meanwhile."""
    # Leave through the `finally` clauses, or stopped workers would outlive this process.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    os.environ["TENSEL_CACHE_DIR"] = context.with_resource(tempfile.TemporaryDirectory())
    os.environ.pop("TENSEL_CACHE_MB", None)


if __name__ == "__main__":
    main()
