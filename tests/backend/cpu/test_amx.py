"""AMX's micro-kernel, with each instruction emulated by its definition in Intel's manual."""

import re

import numpy as np
import pytest
from ml_dtypes import bfloat16
from programs import assert_close, graph, k, m, n, normal, tensor

import tensel
from tensel import tir
from tensel.driver.inspection import show
from tensel.driver.options import Options
from tensel.driver.pipeline import run_to
from tensel.ir import dtype as dtypes
from tensel.ir.module import IRModule
from tensel.ir.traversal import find_all, rewrite
from tensel.relax import const, op
from tensel.target import Target
from tensel.tir.builder import NestBuilder

AMX = "x86-64-v4+amx"
BYTES, BFLOATS = ("uint8", "int8", "int32"), ("bfloat16", "bfloat16", "float32")
each_product = pytest.mark.parametrize("types", [BYTES, BFLOATS])


class Tiles:
    """Each method writes the loops of one instruction. A tile has the shape that is configured."""

    def __init__(self, nest, types):
        self.types = types
        self.registers = {
            each: nest.allocate([8, 16, 64 // dtypes.itemsize(each)], each, "tiles")
            for each in dict.fromkeys(types)
        }
        self.shapes = nest.allocate([8, 2], "int64", "shapes")
        self.amx_release(nest)

    def elements(self, nest, tile, dtype):
        return nest.rows([self.shapes[tile, 0], self.shapes[tile, 1] // dtypes.itemsize(dtype)])

    def amx_release(self, nest):
        with nest.rows([8, 2]) as place:
            nest.store(self.shapes, place, 0)

    def amx_configure(self, nest, address):
        config = address.args[0].buffer
        with nest.when(config[0] == 1), nest.loop(8, "tile") as tile:
            low, high = (config[at + 2 * tile].astype("int64") for at in (16, 17))
            nest.store(self.shapes, [tile, 0], config[48 + tile].astype("int64"))
            nest.store(self.shapes, [tile, 1], low + 256 * high)

    def amx_zero(self, nest, tile):
        with self.elements(nest, tile, self.types[2]) as place:
            nest.store(self.registers[self.types[2]], [tile, *place], 0)

    def in_memory(self, first, stride, row, column):
        row_bytes = first.buffer.offset_of([1, 0]) * dtypes.itemsize(first.dtype)
        return [first.indices[0] + row * stride // row_bytes, first.indices[1] + column]

    def amx_load(self, nest, tile, address, stride):
        (first,) = address.args
        with self.elements(nest, tile, first.dtype) as place:
            value = first.buffer[self.in_memory(first, stride, *place)]
            nest.store(self.registers[first.dtype], [tile, *place], value)

    def amx_store(self, nest, tile, address, stride):
        (first,) = address.args
        with self.elements(nest, tile, first.dtype) as place:
            value = self.registers[first.dtype][tile, *place]
            nest.store(first.buffer, self.in_memory(first, stride, *place), value)

    def dot(self, nest, c, a, b):
        assert len({c.value, a.value, b.value}) == 3, "the instruction would be undefined"
        left, right, sums = (self.registers[each] for each in self.types)
        group = 4 // dtypes.itemsize(left.dtype)
        with (
            self.elements(nest, c, sums.dtype) as (i, j),
            nest.loop(self.shapes[a, 1] // 4, "step") as step,
        ):
            for g in range(group):
                x, y = left[a, i, step * group + g], right[b, step, j * group + g]
                term = x.astype(sums.dtype) * y.astype(sums.dtype)
                nest.store(sums, [c, i, j], sums[c, i, j] + term)

    def amx_dot_bytes(self, *operands):
        assert self.types == BYTES
        self.dot(*operands)

    def amx_dot_bfloats(self, *operands):
        assert self.types == BFLOATS
        self.dot(*operands)


def is_amx(node):
    return isinstance(node, tir.Call) and (node.intrinsic or "").startswith("amx_")


def without_tiles(function, types):
    outer = NestBuilder()
    tiles = Tiles(outer, types)

    def expanded(node):
        if not isinstance(node, tir.Evaluate) or not is_amx(node.value):
            return node
        getattr(tiles, node.value.intrinsic)(nest := NestBuilder(), *node.value.args)
        return nest.finish()

    outer.emit(rewrite(function.body, expanded))
    return function.with_body(outer.finish())


def emulated(source, types, *, is_permitted=True, precision="float32"):
    """The loops for AMX, compiled for this processor, with bounds checked."""

    def answered(node):
        is_question = is_amx(node) and node.intrinsic == "amx_is_permitted"
        return tir.const(is_permitted, "bool") if is_question else node

    module = run_to("loops", source, Options(Target(AMX), precision))
    functions = {name: rewrite(each, answered) for name, each in module.functions.items()}
    with_tiles = [
        name for name, each in functions.items() if any(map(is_amx, find_all(each, tir.Call)))
    ]
    assert with_tiles
    functions |= {name: without_tiles(functions[name], types) for name in with_tiles}
    return tensel.compile(IRModule(functions, module.attrs))


def values(dtype, *shape, seed=0):
    if dtype == "bfloat16":
        return normal(*shape, seed=seed).astype(bfloat16)
    return np.random.default_rng(seed).integers(256, size=shape).astype(dtype)


def assert_equal_sums(found, expected):
    if found.dtype == np.int32:
        np.testing.assert_array_equal(found, expected)
    else:
        assert_close(found, expected)


@each_product
@pytest.mark.parametrize("is_permitted", [True, False])
def test_matmuls_of_any_size(types, is_permitted):
    left, right, total = types
    operands = {"a": tensor(n, k, dtype=left), "b": tensor(k, m, dtype=right)}
    module = graph(lambda a, b: op.matmul(a, b, total), **operands)
    model = emulated(module, types, is_permitted=is_permitted)
    sizes = [(1, 64, 64), (7, 3, 70), (31, 63, 17), (32, 64, 64), (33, 65, 130), (70, 4100, 48)]
    for rows, depth, columns in [*sizes, (40, 0, 20)]:
        a, b = values(left, rows, depth), values(right, depth, columns, seed=1)
        assert_equal_sums(model(a, b), a.astype(np.float64) @ b.astype(np.float64))


@each_product
@pytest.mark.parametrize("filters", [16, 48, 100])
@pytest.mark.sampled
def test_convolutions_with_packed_weights(types, filters):
    left, right, total = types
    w, x = values(right, filters, 20, 3, 3, seed=1), values(left, 2, 20, 9, 11)
    module = graph(
        lambda x: op.nn.conv2d(x, const(w), out_dtype=total), x=tensor(2, 20, n, m, dtype=left)
    )
    windows = np.lib.stride_tricks.sliding_window_view(x.astype(np.float64), (3, 3), (2, 3))
    expected = np.einsum("ncyxij,fcij->nfyx", windows, w.astype(np.float64))
    assert_equal_sums(emulated(module, types)(x), expected)


def test_padding_does_not_spread_infinities():
    w, x = values("bfloat16", 70, 40, seed=1), values("bfloat16", 33, 70)
    w[69, 3], x[32, 0] = np.inf, np.nan
    module = graph(lambda x: op.matmul(x, const(w), "float32"), x=tensor(n, 70, dtype="bfloat16"))
    with np.errstate(invalid="ignore"):
        assert_close(emulated(module, BFLOATS)(x), x.astype(np.float64) @ w.astype(np.float64))


@pytest.mark.parametrize(("precision", "dot"), [("int8", "tdpbusd"), ("bfloat16", "tdpbf16ps")])
def test_a_precision_compiles_to_the_instructions(precision, dot):
    module = graph(lambda x: op.matmul(x, const(normal(256, 256))), x=tensor(n, 256))
    assembly = show(module, "asm", AMX, precision=precision)
    # AT&T's syntax has the right operand first, and the sums last.
    assert re.search(rf"{dot}\s+%tmm6, %tmm4, %tmm0", assembly)
    assert assembly.count("ldtilecfg") == assembly.count("tilerelease") > 0
    assert "%tmm" not in show(module, "asm", "x86-64-v4+avx512vnni+avx512bf16", precision=precision)


def test_a_target_without_amx_refuses_its_intrinsics():
    module = graph(lambda x: op.matmul(x, const(normal(256, 256))), x=tensor(n, 256))
    loops = run_to("loops", module, Options(Target(AMX), "int8"))
    with pytest.raises(tensel.error.UnsupportedError, match="needs amx-tile"):
        tensel.compile(loops, "x86-64")
