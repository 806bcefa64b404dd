"""Results as Markdown, as docs/speed.md holds them."""

import os
import platform
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from statistics import geometric_mean

from benchmarks.race import Result

# By model, then by engine.
Results = Mapping[str, Mapping[str, Result]]


def cores() -> int:
    """How many this process may run on."""
    return len(os.sched_getaffinity(0))


def machine() -> str:
    from llvmlite import binding

    named = re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return (
        f"{named[1] if named else platform.machine()} ({binding.get_host_cpu_name()}), "
        f"{cores()} cores, {platform.system()}, Python {platform.python_version()}"
    )


def _table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [heading, *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def tables(results: Results, subject: str) -> str:
    """Times, the speed of `subject` over each other engine's, cold starts and errors."""
    engines = [subject, *(name for name in next(iter(results.values())) if name != subject)]
    others = engines[1:]
    times = {
        f"{model} {case}": {name: result.seconds[case] for name, result in by_engine.items()}
        for model, by_engine in results.items()
        for case in by_engine[subject].seconds
    }
    ratios = {case: [row[name] / row[subject] for name in others] for case, row in times.items()}
    ratios["geometric mean"] = list(map(geometric_mean, zip(*ratios.values(), strict=True)))

    milliseconds = [
        [case, *(f"{row[name] * 1e3:.2f}" for name in engines)] for case, row in times.items()
    ]
    speeds = [[case, *(f"{ratio:.3f}" for ratio in row)] for case, row in ratios.items()]
    starts = [
        [model, *(f"{row[name].load_seconds:.2f}" for name in engines)]
        for model, row in results.items()
    ]
    errors = [
        [model, *(f"{row[name].error:.1e}" for name in engines)] for model, row in results.items()
    ]
    return "\n\n".join(
        [
            _table(["Median, ms", *engines], milliseconds),
            _table([f"{subject}'s speed over", *others], speeds),
            _table(["Cold import and compile, s", *engines], starts),
            _table(["Largest relative error", *engines], errors),
        ]
    )
