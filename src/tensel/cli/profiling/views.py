"""A profile as a table, and as a Chrome trace."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from tensel.cli.profiling.calls import KernelCall, Profile
from tensel.cli.profiling.limits import Limits
from tensel.cli.report import duration, printable

_RATES = "GFLOP/s", "GB/s"


def _rates(calls: Sequence[KernelCall], limits: Limits | None) -> Iterator[str]:
    """Operations and bytes per second, each followed by its share of the limit if there is one."""
    seconds = max(sum(call.seconds for call in calls), 1e-9)
    works = [call.work for call in calls]
    yield f"{sum(work.operations for work in works) / seconds / 1e9:.1f}"
    if limits:
        peaks = limits.operations, limits.integer_operations
        yield f"{sum(work.operations / peaks[work.is_integer] for work in works) / seconds:.0%}"
    bandwidth = sum(work.bytes for work in works) / seconds
    yield f"{bandwidth / 1e9:.1f}"
    if limits:
        yield f"{bandwidth / limits.bytes:.0%}"


def table(profile: Profile, limits: Limits | None, each_call: bool) -> Iterator[str]:
    """A line for each kernel and its shapes, slowest first, or for each call. Then the total.

    Without `limits`, as for a GPU, the rates have no share of a limit beside them.
    """
    groups: dict[object, list[KernelCall]] = {}
    for position, call in enumerate(profile.calls):
        groups.setdefault(position if each_call else (call.kernel, call.shapes), []).append(call)
    ordered = list(groups.values())
    if not each_call:
        ordered.sort(key=lambda calls: -sum(call.seconds for call in calls))
    total = max(sum(call.seconds for call in profile.calls), 1e-9)

    def figures(calls: Sequence[KernelCall]) -> list[str]:
        seconds = sum(call.seconds for call in calls)
        share = f"{seconds / total:.1%}"
        return [duration(seconds), share, str(len(calls)), *_rates(calls, limits)]

    def names(calls: Sequence[KernelCall]) -> list[str]:
        nodes = list(dict.fromkeys(printable(node) for call in calls for node in call.nodes))
        is_whole = each_call or len(nodes) < 2
        listed = ", ".join(nodes) if is_whole else f"{nodes[0]} and {len(nodes) - 1} more"
        if copied := [call.copied for call in calls if call.copied]:
            some = f"{len(copied)} of the calls " if len(copied) < len(calls) else ""
            listed = f"{listed} ({some}on the host, {sum(copied):,} bytes copied)".lstrip()
        return [printable(calls[0].kernel), calls[0].shapes, listed]

    rows = [figures(calls) + names(calls) for calls in ordered]
    speeds = [word for unit in _RATES for word in ([unit, "limit"] if limits else [unit])]
    heading = ["time", "share", "calls", *speeds, "kernel", "shapes", "nodes"]
    lines = [heading, *rows, [*figures(profile.calls), "all kernels", "", ""]]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for *numbers, kernel, shapes, nodes in lines:
        texts = map(str.ljust, (kernel, shapes, nodes), widths[len(numbers) :])
        cells = [*map(str.rjust, numbers, widths), *texts]
        yield "  ".join(cells).rstrip()


def chrome_trace(profile: Profile, limits: Limits | None) -> dict[str, Any]:
    """The median run in the Trace Event Format, whose unit is the microsecond."""

    def event(call: KernelCall) -> dict[str, Any]:
        seconds = max(call.end - call.start, 1e-9)
        details = {
            "kernel": call.kernel,
            "nodes": call.nodes,
            "sizes": call.sizes,
            "operations": call.work.operations,
            "bytes": call.work.bytes,
            "GFLOP/s": call.work.operations / seconds / 1e9,
            "GB/s": call.work.bytes / seconds / 1e9,
        }
        if call.copied:
            details["bytes copied to run on the host"] = call.copied
        name, place = ", ".join(call.nodes) or call.kernel, {"pid": 0, "tid": 0}
        times = {"ts": call.start * 1e6, "dur": seconds * 1e6}
        return {"name": name, "cat": "kernel", "ph": "X", **place, **times, "args": details}

    named = zip((*_RATES, "integer GOP/s"), limits or (), strict=False)
    machine = {f"{unit} limit": most / 1e9 for unit, most in named if most}
    return {"traceEvents": list(map(event, profile.calls)), "otherData": machine}
