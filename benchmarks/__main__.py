"""The benchmark's command line."""

import signal
import sys

import click

from benchmarks.costs import attention, cold, memory
from benchmarks.latency import call, pinned, second_thread, speed, variety
from benchmarks.precision import embeddings, precision, quantized
from benchmarks.pytorch import generate, pytorch


@click.group(
    commands=[
        speed,
        pinned,
        second_thread,
        call,
        cold,
        memory,
        attention,
        variety,
        pytorch,
        generate,
        precision,
        quantized,
        embeddings,
    ],
    context_settings={"show_default": True},
)
def main() -> None:
    """Measure Tensel against its peers, and print Markdown. Run nothing else meanwhile."""
    # Leave through the `finally` clauses, or stopped workers would outlive this process.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))


if __name__ == "__main__":
    main()
