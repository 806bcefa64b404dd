"""The `Report` of `VirtualMachine.profile`."""

from __future__ import annotations

import copy
import csv
import io
import json
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from tensel.runtime.model import Model
from tensel.runtime.timing import time_evaluator

__all__ = ["Report"]

_NAME, _DURATION, _PERCENT, _COUNT, _SHAPES = _COLUMNS = (
    "Name",
    "Duration (us)",
    "Percent",
    "Count",
    "Argument Shapes",
)


class Report:
    """`calls` has a dict for each call of a kernel, with the columns of the table as its keys."""

    def __init__(self, calls: Sequence[Mapping[str, Any]]) -> None:
        self.calls = list(calls)

    def table(self, sort: bool = True, aggregate: bool = True, col_sums: bool = True) -> str:
        """With `aggregate`, the calls of one kernel on the same shapes share a row."""
        groups: dict[object, list[Mapping[str, Any]]] = {}
        for position, call in enumerate(self.calls):
            key = (call[_NAME], call[_SHAPES]) if aggregate else position
            groups.setdefault(key, []).append(call)
        rows = [_summed(group[0][_NAME], group, group[0][_SHAPES]) for group in groups.values()]
        if sort:
            rows.sort(key=lambda row: -row[1])
        if col_sums:
            rows.append(_summed("Sum", self.calls, ""))
        cells = [_COLUMNS, *((a, f"{b:,.2f}", f"{c:.2f}", str(d), e) for a, b, c, d, e in rows)]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        line = "{{:<{}}}  {{:>{}}}  {{:>{}}}  {{:>{}}}  {{}}".format(*widths)
        return "\n".join(line.format(*row).rstrip() for row in cells)

    def csv(self) -> str:
        writer = csv.DictWriter(text := io.StringIO(), _COLUMNS, lineterminator="\n")
        writer.writeheader()
        writer.writerows(self.calls)
        return text.getvalue()

    def json(self) -> str:
        return json.dumps({"calls": self.calls})

    def __str__(self) -> str:
        return self.table()


def _summed(
    name: str, calls: Sequence[Mapping[str, Any]], shapes: str
) -> tuple[str, float, float, int, str]:
    duration, percent = (sum(call[key] for call in calls) for key in (_DURATION, _PERCENT))
    return name, duration, percent, len(calls), shapes


def take_profile(model: Model, name: str, args: Sequence[Any], named: Mapping[str, Any]) -> Report:
    """A row for each kernel, or just one for the function if the model's IR is gone."""
    # The function runs several times, and may change its arguments in place.
    function, args, named = model[name], copy.deepcopy(args), copy.deepcopy(named)
    timed = model._source and model._source.time_kernels(name, args, named, model.threads)
    if timed is None:
        timed = [(name, time_evaluator(partial(function, *args, **named), number=1)().mean, "")]
    total = sum(seconds for _, seconds, _ in timed) or 1
    rows = ((kernel, 1e6 * time, 100 * time / total, 1, shapes) for kernel, time, shapes in timed)
    return Report([dict(zip(_COLUMNS, row, strict=True)) for row in rows])
