"""A profile as a table, and as a Chrome trace."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from tensel.cli.profiling.calls import KernelCall, Profile
from tensel.cli.profiling.limits import Limits
from tensel.cli.report import duration, printable

_RATES = "GFLOP/s", "GB/s"


def rates(calls: Sequence[KernelCall]) -> Limits:
    """Operations and bytes per second. A time of zero counts as one nanosecond."""
    seconds = max(sum(call.seconds for call in calls), 1e-9)
    operations, moved = (sum(call.work[index] for call in calls) for index in (0, 1))
    return Limits(operations / seconds, moved / seconds)


def table(profile: Profile, limits: Limits | None, each_call: bool) -> Iterator[str]:
    """A line for each kernel, slowest first, or for each call in order. Then the total.

    Without `limits`, as for a GPU, the rates have no share of a limit beside them.
    """
    groups: dict[object, list[KernelCall]] = {}
    for position, call in enumerate(profile.calls):
        groups.setdefault(position if each_call else call.kernel, []).append(call)
    ordered = list(groups.values())
    if not each_call:
        ordered.sort(key=lambda calls: -sum(call.seconds for call in calls))
    total = max(sum(call.seconds for call in profile.calls), 1e-9)

    def figures(calls: Sequence[KernelCall]) -> list[str]:
        seconds = sum(call.seconds for call in calls)
        cells = [duration(seconds), f"{seconds / total:.1%}", str(len(calls))]
        for index, rate in enumerate(rates(calls)):
            cells.append(f"{rate / 1e9:.1f}")
            if limits:
                cells.append(f"{rate / limits[index]:.0%}")
        return cells

    def names(calls: Sequence[KernelCall]) -> list[str]:
        nodes = list(dict.fromkeys(printable(node) for call in calls for node in call.nodes))
        is_whole = each_call or len(nodes) < 2
        listed = ", ".join(nodes) if is_whole else f"{nodes[0]} and {len(nodes) - 1} more"
        if copied := [call.copied for call in calls if call.copied]:
            some = f"{len(copied)} of the calls " if len(copied) < len(calls) else ""
            listed = f"{listed} ({some}on the host, {sum(copied):,} bytes copied)".lstrip()
        return [printable(calls[0].kernel), listed]

    rows = [figures(calls) + names(calls) for calls in ordered]
    speeds = [word for unit in _RATES for word in ([unit, "limit"] if limits else [unit])]
    heading = ["time", "share", "calls", *speeds, "kernel", "nodes"]
    lines = [heading, *rows, [*figures(profile.calls), "all kernels", ""]]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for *numbers, kernel, nodes in lines:
        cells = [*map(str.rjust, numbers, widths), kernel.ljust(widths[-2]), nodes]
        yield "  ".join(cells).rstrip()


def chrome_trace(profile: Profile, limits: Limits | None) -> dict[str, Any]:
    """The median run in the Trace Event Format, whose unit is the microsecond."""

    def event(call: KernelCall) -> dict[str, Any]:
        seconds = max(call.end - call.start, 1e-9)
        details = {
            "kernel": call.kernel,
            "nodes": call.nodes,
            "sizes": call.sizes,
            **call.work._asdict(),
            "GFLOP/s": call.work.operations / seconds / 1e9,
            "GB/s": call.work.bytes / seconds / 1e9,
        }
        if call.copied:
            details["bytes copied to run on the host"] = call.copied
        name, place = ", ".join(call.nodes) or call.kernel, {"pid": 0, "tid": 0}
        times = {"ts": call.start * 1e6, "dur": seconds * 1e6}
        return {"name": name, "cat": "kernel", "ph": "X", **place, **times, "args": details}

    machine = {
        f"{unit} limit": most / 1e9 for unit, most in zip(_RATES, limits or (), strict=False)
    }
    return {"traceEvents": list(map(event, profile.calls)), "otherData": machine}
