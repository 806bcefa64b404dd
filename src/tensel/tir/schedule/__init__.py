"""Schedules: checked steps that change the order of a computation, and never its result."""

from tensel.tir.schedule.schedule import BlockRV, LoopRV, Schedule

__all__ = ["BlockRV", "LoopRV", "Schedule"]
