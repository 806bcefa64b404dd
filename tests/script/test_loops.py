# ruff: noqa: F821, SIM113  (A script is not read as Python is.)
"""What the statements of a loop function mean."""

import numpy as np
import pytest
from programs import normal

import tensel
from tensel import ir, te, tir
from tensel.script import from_source
from tensel.script import ir as I
from tensel.script import tir as T


def run(function, *inputs, shape, dtype="float32"):
    out = np.zeros(shape, dtype)
    tensel.compile(function)(*inputs, out)
    return out


def test_blocks_are_what_a_tensor_expression_makes():
    @T.prim_func(private=True)
    def sums(a: T.handle, b: T.handle) -> None:
        n = T.int64()
        A, B = T.match_buffer(a, (n, T.int64(4))), T.match_buffer(b, [n], dtype="float32")
        for i, k in T.grid(n, T.int64(4)):
            with T.block("B"):
                vi, vk = T.axis.remap("SR", [i, k])
                T.reads(A[vi, 0:4], B[vi : vi + 1])
                T.writes([B[vi]])
                with T.init():
                    B[vi] = T.float32(0)
                B[vi] += A[vi, vk]

    n, four = tir.Var("n", "int64"), tir.const(4, "int64")
    a, k = te.placeholder([n, four]), te.reduce_axis((0, four))
    expected = te.create_prim_func([a, te.compute([n], lambda i: te.sum(a[i, k], k))])
    ir.assert_structural_equal(sums, expected.replace(attrs=None))


def test_axes_predicates_attributes_and_buffers_of_blocks():
    @T.prim_func
    def f(A: T.Buffer(("n",), "float32"), B: T.Buffer(("n",), "float32")):
        T.func_attr({"tir.noalias": True})
        n = T.int64()
        doubled = T.alloc_buffer((n,))
        for outer in T.parallel(T.ceildiv(n, 4)):
            for inner in T.vectorized(4):
                with T.block("doubled"):
                    v = T.axis.S(n, outer * 4 + inner)
                    T.where(outer * 4 + inner < n)
                    T.block_attr({"note": 1})
                    doubled[v] = A[v] * 2
        for i in range(n):
            with T.block():
                v = T.axis.remap("S", [i])
                B[v] = T.max(doubled[v], 0.0)

    root = f.body.block
    assert (root.name_hint, [each.name for each in root.alloc_buffers]) == ("root", ["doubled"])
    assert dict(root.body[0].body.body.block.annotations) == {"note": 1}
    np.testing.assert_array_equal(run(f, normal(7), shape=7), np.maximum(normal(7) * 2, 0))


def test_kinds_and_bounds_of_loops():
    @T.prim_func
    def f(n: T.int64):
        for _a in T.serial(2, n, annotations={"k": 1}):
            for _b in T.unroll(3):
                for _c in T.thread_binding(0, 8, "threadIdx.x"):
                    T.evaluate(0)

    a, b, c = f.body, f.body.body, f.body.body.body
    ir.assert_structural_equal([a.min, a.extent], [tir.const(2, "int64"), f.params[0] - 2])
    assert (a.annotations.k, b.kind, b.loop_var.dtype) == (1, tir.ForKind.UNROLLED, "int32")
    assert (c.thread_binding, c.loop_var.name) == ("threadIdx.x", "_c")


@pytest.mark.parametrize("bounds", [(1, 9, 3), (8, -1, -2), (5, 5, 2), (5, 2, 2), (2, 7)])
def test_range_is_pythons(bounds):
    @T.prim_func
    def f(A: T.Buffer[(9,), "int32"]):
        count = 0
        for i in range(*bounds):
            count += 1
            A[i] = count

    expected = np.zeros(9, "int32")
    expected[list(range(*bounds))] = np.arange(len(range(*bounds))) + 1
    np.testing.assert_array_equal(run(f, shape=9, dtype="int32"), expected)


def test_a_grid_of_any_rank():
    shape = 2, 3, 2

    @T.prim_func
    def f(A: T.Buffer(shape, "int32")):
        for *outer, last in T.grid(*shape):
            with T.block():
                axes = T.axis.remap("S" * len(shape), [*outer, last])
                A[axes] = sum(axes)

    np.testing.assert_array_equal(run(f, shape=shape, dtype="int32"), np.indices(shape).sum(0))


def test_scalars_change_as_in_python():
    @T.prim_func
    def collatz(start: T.int64, out: T.Buffer(2, "int64")):
        assert start > 0, ("{0} is not positive", start)
        value, steps = start, 0
        peak: T.int64 = 0
        while value != 1:
            if value % 2:
                value = 3 * value + 1
            else:
                value //= 2
            steps += 1
            peak = max(peak, value)
        out[0], out[1] = steps, peak

    assert run(collatz, 27, shape=2, dtype="int64").tolist() == [111, 9232]
    with pytest.raises(tensel.TenselError, match="0 is not positive"):
        run(collatz, 0, shape=2, dtype="int64")


def test_a_swap_reads_both_values_first():
    @T.prim_func
    def f(A: T.Buffer(4, "int32")):
        a, b = 0, 1
        for _ in range(10):
            a, b = b, a + b
        A[0], A[1] = a, b
        A[0], A[1] = A[1], A[0]
        before = a
        a = 7
        A[2] = A[3] = A[2] + before

    assert run(f, shape=4, dtype="int32").tolist() == [89, 55, 55, 55]


def test_a_scalar_that_is_set_once_is_a_let_and_a_meta_var_is_nothing():
    @T.prim_func
    def f(A: T.Buffer(4, "float32")):
        index = T.meta_var(1 + 1)
        x = A[index]
        x = x * x
        A[0] = x

    assert [type(f.body), type(f.body.body)] == [tir.LetStmt] * 2
    assert str(f.body.value) == "A[2]"


@pytest.mark.parametrize(
    ("text", "meaning"),
    {
        "x if 0 < x <= 1 or not x < 2 else -x": lambda x: np.where((x <= 1) | (x >= 2), x, -x),
        'T.cast(T.int32(x * 4) >> 1, "float32") ** 2': lambda x: (x * 4 // 2) ** 2,
        'T.exp2(x) + T.exp10(x) + T.exp(x, dtype="float32")': lambda x: 2**x + 10**x + np.exp(x),
        "T.log2(x) + T.log10(x)": lambda x: np.log2(x) + np.log10(x),
        "abs(min(x - 1, 0.25, x))": lambda x: abs(np.minimum(x - 1, 0.25)),
        "T.Select(T.isinf(1 / (x - 1)), 1.0, 0.0)": lambda x: x == 1,
        'T.min(T.infinity("float32"), T.fmod(x, 0.75))': lambda x: np.fmod(x, 0.75),
    }.items(),
)
def test_expressions(text, meaning):
    function = from_source(
        "@T.prim_func\ndef f(A: T.Buffer(4), B: T.Buffer(4)):\n"
        f"    for i in range(4):\n        x = A[i]\n        B[i] = {text}"
    )
    x = np.array([0.5, 1, 1.5, 2.25], "float32")
    np.testing.assert_allclose(run(function, x, shape=4), meaning(x), 1e-6)


def test_regions_and_other_shapes_of_a_buffer_reach_its_elements():
    @T.prim_func
    def f(A: T.Buffer((3, 4)), B: T.Buffer((3, 4))):
        flat = T.decl_buffer((10,), data=A.data, elem_offset=2)
        scratch = T.Buffer((2, 2), data=T.allocate([4], "float32"))
        for i in range(3):
            with T.block():
                row = T.match_buffer(B[i, 1:4], (3,))
                for j in range(3):
                    scratch[1, 0] = flat[i * 3 + j]
                    row[j] = scratch[1, 0]

    expected = np.pad(normal(3, 4).ravel()[2:11].reshape(3, 3), [(0, 0), (1, 0)])
    np.testing.assert_array_equal(run(f, normal(3, 4), shape=(3, 4)), expected)


def test_a_slice_is_a_vector():
    @T.prim_func
    def f(A: T.Buffer(8), B: T.Buffer(8)):
        B[4:] = A[:4] * A[2:6]

    x = normal(8)
    np.testing.assert_array_equal(run(f, x, shape=8), [0] * 4 + list(x[:4] * x[2:6]))


def test_macros_nest_and_keep_their_names_to_themselves():
    @T.macro
    def fill(buffer, *values, start=0):
        for position, value in enumerate(values):
            buffer[start + position] = value

    class Sums:
        count = 3

        @T.macro
        def write(self, out):
            total = 0
            for i in range(self.count):
                total += i + 1
            fill(out, total, start=2)

    @T.prim_func
    def f(A: T.Buffer(3, "int32")):
        total = 7
        Sums().write(A)
        fill(A, total, 8)

    assert run(f, shape=3, dtype="int32").tolist() == [7, 8, 6]


def test_a_loop_function_calls_another():
    @I.ir_module
    class Module:
        @T.prim_func
        def main(A: T.Buffer(2, "int32")):
            Module.fill(A.data, 5)

        @T.prim_func(private=True)
        def fill(A: T.Buffer(2, "int32"), value: T.int32):
            with T.LetStmt(value + 1) as more, T.Assert(more > 0, "negative"):
                A[1] = more

    assert run(Module, shape=2, dtype="int32").tolist() == [0, 6]


def test_logarithms_of_exact_powers_are_whole_numbers():
    @T.prim_func
    def logarithms(x: T.Buffer((2, 15), "float64"), y: T.Buffer((2, 15), "float64")):
        for i in range(15):
            y[0, i] = T.log2(x[0, i])
            y[1, i] = T.log10(x[1, i])

    exponents = np.float64([np.arange(25, 40), np.arange(15)])
    found = np.zeros_like(exponents)
    tensel.compile(logarithms)(np.float64([[2], [10]]) ** exponents, found)
    assert found.tolist() == exponents.tolist()
