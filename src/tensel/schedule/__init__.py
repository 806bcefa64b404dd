"""Schedules: checked transformations that change how a loop function runs, not what it computes.

A `Schedule` applies steps such as `split`, `reorder` and `compute_at` to a loop function. Each step
first proves that it is legal, and otherwise raises `ScheduleError` and changes nothing. The IR is
immutable, so a step builds a new function. Handles find their loop again by its variable, and their
block by its name.

Read `schedule.py` first: it lists every step, with a loop before and after. Then:

- `tree.py`: `Site`, a statement with its ancestors, on which all steps work.
- `dependence.py` and `regions.py`: the analyses that decide whether a step is legal.
- `trace.py`: a record of the steps, to print or replay.

The other modules implement one family of steps each.
"""

from tensel.error import ScheduleError
from tensel.importing import lazy
from tensel.schedule.schedule import Schedule
from tensel.schedule.trace import BlockRV, LoopRV, Trace

__all__ = ["BlockRV", "LoopRV", "Schedule", "ScheduleError", "Trace"]

lazy.explain_missing_members(Schedule, "tensel.tir.Schedule")
