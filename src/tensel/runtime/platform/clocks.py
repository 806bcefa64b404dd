"""Monotonic clocks for native code, as LLVM IR."""

from __future__ import annotations

from tensel.runtime.platform import system

# CLOCK_MONOTONIC and CLOCK_MONOTONIC_COARSE on Linux; on macOS, CLOCK_UPTIME_RAW and its _APPROX.
_PRECISE, _COARSE = {"linux": 1, "macos": 8}, {"linux": 6, "macos": 9}

_POSIX = """declare i32 @clock_gettime(i32, ptr) nounwind

define internal i64 @{symbol}() nounwind {{
  %time.at = alloca {{ i64, i64 }}
  call i32 @clock_gettime(i32 {clock}, ptr %time.at)
  %time = load {{ i64, i64 }}, ptr %time.at
  %seconds = extractvalue {{ i64, i64 }} %time, 0
  %fraction = extractvalue {{ i64, i64 }} %time, 1
  %whole = mul i64 %seconds, 1000000000
  %now = add i64 %whole, %fraction
  ret i64 %now
}}"""

_WINDOWS_COARSE = """declare i64 @GetTickCount64() nounwind

define internal i64 @{symbol}() nounwind {{
  %milliseconds = call i64 @GetTickCount64()
  %now = mul i64 %milliseconds, 1000000
  ret i64 %now
}}"""

_WINDOWS_PRECISE = """declare i32 @QueryPerformanceCounter(ptr) nounwind
declare i32 @QueryPerformanceFrequency(ptr) nounwind

define internal i64 @{symbol}() nounwind {{
  %ticks.at = alloca i64
  %rate.at = alloca i64
  call i32 @QueryPerformanceCounter(ptr %ticks.at)
  call i32 @QueryPerformanceFrequency(ptr %rate.at)
  %ticks = load i64, ptr %ticks.at
  %rate = load i64, ptr %rate.at
  %seconds = udiv i64 %ticks, %rate
  %rest = urem i64 %ticks, %rate
  %scaled = mul i64 %rest, 1000000000
  %fraction = udiv i64 %scaled, %rate
  %whole = mul i64 %seconds, 1000000000
  %now = add i64 %whole, %fraction
  ret i64 %now
}}"""


def reader_source(symbol: str, triple: str, is_coarse: bool = False) -> str:
    """Defines `i64 @symbol()`, which gives nanoseconds. A module can hold only one.

    A coarse clock advances only now and then, so reading it costs no more than a load from memory.
    """
    if (name := system.name_of(triple)) == "windows":
        return (_WINDOWS_COARSE if is_coarse else _WINDOWS_PRECISE).format(symbol=symbol)
    return _POSIX.format(symbol=symbol, clock=(_COARSE if is_coarse else _PRECISE)[name])
