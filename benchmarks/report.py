"""Results as Markdown, as docs/speed.md holds them."""

import platform
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from statistics import geometric_mean

from benchmarks.race import Result, cores

# By model, then by engine.
Results = Mapping[str, Mapping[str, Result]]
# Seconds by case, then by engine. The first engine is the one that the others are set against.
Times = Mapping[str, Mapping[str, float]]


def machine() -> str:
    from llvmlite import binding

    named = re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return (
        f"{named[1] if named else platform.machine()} ({binding.get_host_cpu_name()}), "
        f"{cores()} cores, {platform.system()}, Python {platform.python_version()}"
    )


def table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [heading, *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def figures(heading: Sequence[str], rows: Mapping[str, Iterable[float]], form: str) -> str:
    return table(heading, ([name, *(format(x, form) for x in row)] for name, row in rows.items()))


def _subject_first(results: Results, subject: str) -> list[str]:
    return [subject, *(name for name in next(iter(results.values())) if name != subject)]


def by_case(results: Results, subject: str) -> dict[str, dict[str, float]]:
    engines = _subject_first(results, subject)
    return {
        f"{model} {case}": {name: by_engine[name].seconds[case] for name in engines}
        for model, by_engine in results.items()
        for case in by_engine[subject].seconds
    }


def medians(times: Times, unit: str = "ms") -> str:
    scale = {"ms": 1e3, "us": 1e6}[unit]
    rows = {case: [each * scale for each in row.values()] for case, row in times.items()}
    return figures([f"Median, {unit}", *next(iter(times.values()))], rows, ".2f")


def ratios(times: Times, peers: Sequence[str] = ()) -> str:
    """The first engine's speed over each other's, and over that of the faster of `peers`."""
    subject, *others = next(iter(times.values()))
    columns = ({"the faster peer": peers} if peers else {}) | {name: [name] for name in others}
    rows = {
        case: [min(row[name] for name in names) / row[subject] for names in columns.values()]
        for case, row in times.items()
    }
    if len(rows) > 1:
        rows["geometric mean"] = list(map(geometric_mean, zip(*rows.values(), strict=True)))
    return figures([f"{subject}'s speed over", *columns], rows, ".3f")


def shares(
    times: Times, engines: Sequence[str], operations: Mapping[str, int], limit: float
) -> str:
    """How near each engine comes to `limit`, in operations for each second."""
    rows = (
        [case, f"{count / 1e9:.2f}", *(f"{count / times[case][n] / limit:.0%}" for n in engines)]
        for case, count in operations.items()
    )
    return table([f"Share of {limit / 1e9:.0f} GFLOP/s", "GFLOP", *engines], rows)


def _by_model(
    results: Results, subject: str, title: str, figure: Callable[[Result], float], form: str
) -> str:
    engines = _subject_first(results, subject)
    rows = {model: [figure(row[name]) for name in engines] for model, row in results.items()}
    return figures([title, *engines], rows, form)


def errors(results: Results, subject: str) -> str:
    return _by_model(results, subject, "Largest relative error", lambda r: r.error, ".1e")


def mean_errors(results: Results, subject: str, seeds: int) -> str:
    title = f"Its mean over {seeds} inputs"
    return _by_model(results, subject, title, lambda r: r.mean_error, ".1e")


def summary(results: Results, subject: str, peer: str) -> str:
    """A line for each model: its cases, the speed over the peer at each, error and load time."""

    def line(model: str, own: Result, other: Result) -> list[str]:
        speeds = (f"{other.seconds[case] / time:.2f}" for case, time in own.seconds.items())
        return [
            model,
            ", ".join(own.seconds),
            ", ".join(speeds),
            f"{own.error:.1e}",
            f"{own.load_seconds:.1f}",
        ]

    heading = ["Model", "Cases", f"Speed over {peer}", "Largest error", "Compile, s"]
    return table(heading, (line(model, row[subject], row[peer]) for model, row in results.items()))


def tables(results: Results, subject: str) -> str:
    """Times, the speed of `subject` over each other engine's, cold starts and errors."""
    times = by_case(results, subject)
    starts = _by_model(
        results, subject, "Cold import and compile, s", lambda r: r.load_seconds, ".2f"
    )
    return "\n\n".join([medians(times), ratios(times), starts, errors(results, subject)])
