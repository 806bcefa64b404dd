"""Measures the machine's peak arithmetic rate and memory bandwidth, with loops Tensel compiles.

Of a GPU it measures only the least time that a profile can show for a kernel.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import numpy as np

import tensel
from tensel import relax, tir
from tensel.backend.cpu.backend import CpuBackend
from tensel.backend.cpu.templates.inner_product import choose_inner_product
from tensel.backend.cpu.templates.microkernel import each_register, tallest_tile, vector_index
from tensel.cli.profiling.calls import compile_traced, take_profile
from tensel.cli.report import call_times
from tensel.relax.expr import static_shape
from tensel.target import Target
from tensel.tir.builder import NestBuilder
from tensel.tir.expr import PrimExpr
from tensel.tir.stmt import ForKind

# Far more than the caches hold, read as several streams at once, which prefetchers follow best.
_MEMORY_BYTES, _STREAMS = 512 * 2**20, 4
# A task takes about a tenth of a millisecond, and each thread gets many, so that all end together.
_STEPS, _TASKS_PER_THREAD = 2**14, 64
# Operands change from step to step, or LLVM would multiply them once, ahead of the loop.
_DEPTH = 16


class Limits(NamedTuple):
    """Rates per second: float32 operations on registers, and bytes read from main memory."""

    operations: float
    bytes: float
    # Multiplications and additions of bytes, by the fastest exact instruction. 0 if not measured.
    integer_operations: float = 0


class Probe(NamedTuple):
    """A micro-benchmark whose `run` does `amount` operations, or reads `amount` bytes."""

    run: Callable[[], object]
    amount: int

    def best_rate(self, seconds: float) -> float:
        """The rate of the fastest run within `seconds`, of at least three runs."""
        return self.amount / min(call_times(self.run, seconds, at_least=3))


def measure(threads: int, seconds: float = 0.25, has_integers: bool = False) -> Limits:
    probes = [arithmetic, memory, *[integer_arithmetic] * has_integers]
    return Limits(*(probe(threads).best_rate(seconds) for probe in probes))


def shortest_call(target: str, seconds: float = 0.1) -> float:
    """The seconds that a profile shows for a kernel of one element."""
    builder, x = relax.BlockBuilder(), relax.Var("x", relax.TensorStructInfo([1], "float32"))
    with builder.function("main", [x]):
        builder.emit_func_output(relax.op.negative(x))
    model, tracer = compile_traced(builder.get(), target)
    return take_profile(tracer, partial(model, np.ones(1, np.float32)), seconds).calls[0].seconds


def arithmetic(threads: int) -> Probe:
    """Independent chains of multiply-adds, in three quarters of the registers."""
    target = Target()
    shape = threads * _TASKS_PER_THREAD, target.vector_registers * 3 // 4, target.lanes()
    factor = tir.Buffer([2], "float32", "factor")
    function = _accumulating(shape, factor, lambda held, *_: held * factor[0] + factor[1])
    sums = np.zeros(shape, np.float32)
    run = partial(tensel.compile(function, threads=threads), np.array([0.5, 1], np.float32), sums)
    return Probe(run, 2 * _STEPS * sums.size)


def integer_arithmetic(threads: int) -> Probe:
    """The K steps of a quantised matmul's register tile, on operands in the L1 cache."""
    backend = CpuBackend(Target())
    inner = choose_inner_product(backend.target, backend.int8_activation_dtype, "int8", "int32")
    tile, tasks = tallest_tile(backend.target, inner, 2), threads * _TASKS_PER_THREAD
    left = tir.Buffer([_DEPTH, tile.rows * inner.group], inner.left, "left")
    right = tir.Buffer([_DEPTH, tile.panel_width], inner.right, "right")
    sums = tir.Buffer([tasks, tile.rows, tile.width], "int32", "sums")
    nest, step = NestBuilder(), tile.lanes * inner.group
    with nest.loop(tasks, "task", ForKind.PARALLEL) as task:
        held = nest.allocate(sums.shape[1:], "int32", "held")
        with each_register(nest, tile, tile.rows) as at:
            nest.store(held, at, 0)
        with nest.loop(_STEPS, "k") as k, each_register(nest, tile, tile.rows) as at:
            a = left[k % _DEPTH, vector_index(at[0] * inner.group, inner.group)]
            b = right[k % _DEPTH, vector_index(at[1].base * inner.group, step)]
            nest.store(held, at, inner.step(held[at], a, b))
        with each_register(nest, tile, tile.rows) as at:
            nest.store(sums, [task, *at], held[at])
    buffers = [left, right, sums]
    arrays = [np.ones(static_shape(each.shape) or (), each.dtype) for each in buffers]
    run = partial(tensel.compile(tir.PrimFunc(buffers, nest.finish()), threads=threads), *arrays)
    return Probe(run, 2 * _STEPS * inner.group * arrays[-1].size)


def memory(threads: int) -> Probe:
    """The sum of a large array."""
    lanes = Target().lanes()
    tasks = _MEMORY_BYTES // (4 * _STREAMS * _STEPS * lanes)
    data = np.ones((tasks, _STREAMS, _STEPS, lanes), np.float32)
    source = tir.Buffer(data.shape, "float32", "source")
    function = _accumulating((tasks, _STREAMS, lanes), source, lambda held, *i: held + source[i])
    sums = np.zeros((tasks, _STREAMS, lanes), np.float32)
    return Probe(partial(tensel.compile(function, threads=threads), data, sums), data.nbytes)


def _accumulating(
    shape: tuple[int, int, int], operand: tir.Buffer, update: Callable[..., PrimExpr]
) -> tir.PrimFunc:
    """A parallel loop function whose tasks each keep accumulators in vector registers.

    `shape` is (tasks, vectors, lanes). On each of `_STEPS` iterations, every accumulator becomes
    `update(held, task, vector, step, lane)`, where `held` is its current value.
    """
    (tasks, vectors, lanes), nest = shape, NestBuilder()
    sums = tir.Buffer(shape, "float32", "sums")

    @contextmanager
    def elements() -> Iterator[tuple[PrimExpr, PrimExpr]]:
        with (
            nest.loop(vectors, "vector", ForKind.UNROLLED) as vector,
            nest.loop(lanes, "lane", ForKind.VECTORIZED) as lane,
        ):
            yield vector, lane

    with nest.loop(tasks, "task", ForKind.PARALLEL) as task:
        held = nest.allocate([vectors, lanes], "float32", "held")
        with elements() as at:
            nest.store(held, at, sums[task, *at])
        with nest.loop(_STEPS, "step") as step, elements() as at:
            nest.store(held, at, update(held[at], task, at[0], step, at[1]))
        with elements() as at:
            nest.store(sums, [task, *at], held[at])
    return tir.PrimFunc([operand, sums], nest.finish())
