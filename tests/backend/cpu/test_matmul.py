import numpy as np
import pytest
from programs import assert_close, graph, k, m, n, normal, runnable_targets, simulated, tensor

import tensel
from tensel import relax
from tensel.driver.inspection import show
from tensel.ir.dtype import to_numpy
from tensel.relax import op


@pytest.mark.parametrize("target", runnable_targets())
def test_every_count_of_rows_and_columns(target):
    model = tensel.compile(graph(op.matmul, a=tensor(n, k), b=tensor(k, m)), target)
    sizes = [(rows, 7, 33) for rows in range(20)] + [(7, 5, columns) for columns in range(131)]
    for rows, depth, columns in [*sizes, (3, 0, 4), (701, 515, 130)]:
        a, b = normal(rows, depth), normal(depth, columns, seed=1)
        assert_close(model(a, b), a @ b)


@pytest.mark.parametrize("target", runnable_targets())
@pytest.mark.parametrize("columns", [1, 2, 16, 23, 40, 64, 100, 384])
@pytest.mark.sampled
def test_packed_weights_with_an_epilogue(columns, target):
    w, bias = normal(50, columns), normal(columns, seed=1)

    def body(x, residual):
        return op.nn.relu(op.matmul(x, relax.const(w)) + relax.const(bias)) + residual

    model = tensel.compile(graph(body, x=tensor(n, m, 50), r=tensor(n, m, columns)), target)
    for shape in (1, 1), (3, 5), (0, 4), (2, 0), (9, 150):
        x, residual = normal(*shape, 50), normal(*shape, columns)
        assert_close(model(x, residual), np.maximum(x @ w + bias, 0) + residual)


def test_transposes_around_a_product_cost_no_kernel():
    def body(a, b):
        product = op.matmul(op.permute_dims(a, [1, 2, 0]), op.permute_dims(b, [1, 0, 2]))
        return op.permute_dims(product, [1, 0, 2])

    module = graph(body, a=tensor(k, 3, n), b=tensor(k, 3, 32))
    assert show(module, "fused").count("call_tir") == 1
    a, b = normal(11, 3, 20), normal(11, 3, 32, seed=1)
    assert_close(tensel.compile(module)(a, b), np.einsum("khn,khd->nhd", a, b))


def test_an_operand_without_strides_is_copied():
    module = graph(lambda a, b: op.matmul(op.tile(a, [2, 3]), b), a=tensor(n, 2), b=tensor(6, m))
    a, b = normal(5, 2), normal(6, 9)
    assert_close(tensel.compile(module)(a, b), np.tile(a, (2, 3)) @ b)


def test_batches_that_may_broadcast():
    model = tensel.compile(graph(op.matmul, a=tensor(n, 4, 5), b=tensor(m, 5, 64)))
    for left, right in (3, 3), (1, 3), (3, 1), (0, 1):
        a, b = normal(left, 4, 5), normal(right, 5, 64, seed=1)
        assert_close(model(a, b), a @ b)


def test_padding_does_not_spread_infinities():
    w = np.ones((2, 3), np.float32)
    model = tensel.compile(graph(lambda x: op.matmul(x, relax.const(w)), x=tensor(n, 2)))
    assert model([[np.inf, 1.0], [1.0, 1.0]]).tolist() == [[np.inf] * 3, [2] * 3]


@pytest.mark.parametrize("target", runnable_targets())
def test_a_deep_product_with_a_transposed_operand(target):
    module = graph(lambda a, b: op.matmul(a, op.permute_dims(b)), a=tensor(n, k), b=tensor(m, k))
    model = tensel.compile(module, target)
    for rows, depth, columns in (1, 1, 1), (7, 17, 65), (3, 0, 2), (40, 9001, 70):
        a, b = normal(rows, depth), normal(columns, depth, seed=1)
        assert_close(model(a, b), a.astype(np.float64) @ b.T)


def test_reshapes_around_a_product_do_not_part_it_from_its_epilogue():
    w, bias = normal(9000, 20), normal(20, seed=1)

    def body(x):
        rows = op.matmul(op.reshape(x, [-1, 9000]), relax.const(w)) + relax.const(bias)
        return op.nn.relu(op.reshape(rows, [n, m, 20]))

    module, x = graph(body, x=tensor(n, m, 9000)), normal(2, 11, 9000)
    assert show(module, "fused").count("call_tir") == 1
    assert_close(tensel.compile(module)(x), np.maximum(x.astype(np.float64) @ w + bias, 0))


def test_an_embedding_table_that_is_also_the_last_weights_is_kept_once():
    table = normal(1001, 48)

    def body(ids):
        weights = relax.const(table)
        return op.matmul(op.take(weights, ids, 0), op.permute_dims(weights))

    module, ids = graph(body, ids=tensor(n, dtype="int64")), np.array([0, 1000, 64, 63, -2])
    assert_close(tensel.compile(module)(ids), table[ids] @ table.T)
    assert show(module, "fused").count("call_tir") <= 3  # The check, the rows and the product.
    assert "(1001, 48)" not in show(module, "loops")


def test_a_factor_may_be_a_scalar():
    module = graph(lambda s, x: op.sum(s * x, axis=[1]), s=tensor(), x=tensor(n, k, m))
    s, x = np.array(1.5, np.float32), normal(3, 7, 33)
    assert_close(tensel.compile(module)(s, x), (s * x).sum(1))


@pytest.mark.parametrize("target", runnable_targets())
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "float64"])
@pytest.mark.sampled
def test_weights_in_pytorchs_layout_are_read_in_place(dtype, target):
    wide = "float64" if dtype == "float64" else "float32"

    def body(x, w, bias):
        return op.matmul(x, op.astype(op.permute_dims(w), wide)) + bias

    params = {"x": tensor(n, k, dtype=wide), "w": tensor(m, k, dtype=dtype)}
    module = graph(body, **params, bias=tensor(m, dtype=wide))
    assert show(module, "fused", target).count("call_tir") == 1
    assert "dots_" in show(module, "loops", target)
    model = tensel.compile(module, target)
    sizes = [(rows, 80, 9) for rows in range(14)] + [(2, depth, 66) for depth in range(14, 50)]
    for rows, depth, columns in [*sizes, (300, 70, 5), (13, 5000, 131), (1, 20_001, 3)]:
        x, bias = normal(rows, depth).astype(wide), normal(columns).astype(wide)
        w = normal(columns, depth, seed=1).astype(to_numpy(dtype))
        assert_close(model(x, w, bias), x.astype(np.float64) @ w.T.astype(np.float64) + bias)


def test_a_wide_matrix_is_read_in_place_by_few_rows_and_packed_for_more():
    model = tensel.compile(graph(op.matmul, a=tensor(n, k), b=tensor(k, 1024)))
    for rows, depth in (1, 3), (6, 2500), (7, 2500), (40, 9):
        a, b = normal(rows, depth), normal(depth, 1024, seed=1)
        assert_close(model(a, b), a.astype(np.float64) @ b)


@pytest.mark.parametrize("target", ["x86-64-v4", "x86-64-v3"])
@pytest.mark.sampled
def test_a_few_rows_or_a_few_columns(target):
    module = graph(lambda a, b: op.nn.relu(op.matmul(a, b)), a=tensor(n, k), b=tensor(k, m))
    model = simulated(module, target)
    few_rows = [(rows, 300, columns) for rows in (1, 2, 5) for columns in (63, 1025, 2100)]
    few_columns = [(50, depth, columns) for depth in (5, 131, 4500) for columns in (1, 3, 8, 9)]
    for rows, depth, columns in [*few_rows, *few_columns, (1, 0, 2000), (1, 20_000, 70)]:
        a, b = normal(rows, depth), normal(depth, columns, seed=1)
        assert_close(model(a, b), np.maximum(a.astype(np.float64) @ b, 0))


def test_batches_of_tiny_matrices():
    module = graph(op.matmul, a=tensor(n, 3, 4), b=tensor(n, 4, 2))
    a, b = normal(101, 3, 4), normal(101, 4, 2, seed=1)
    assert "tile_" not in show(module, "loops")
    assert_close(simulated(module, "host")(a, b), a.astype(np.float64) @ b)


@pytest.mark.parametrize("target", runnable_targets())
@pytest.mark.sampled
def test_a_large_transposed_left_operand_is_copied(target):
    def body(a, b):
        return op.matmul(op.permute_dims(a, [0, 2, 1]), b)

    module = graph(body, a=tensor(2, k, 530), b=tensor(2, k, 260))
    assert "transpose_" in show(module, "loops", target)
    model = tensel.compile(module, target)
    for depth in 0, 1, 67:
        a, b = normal(2, depth, 530), normal(2, depth, 260, seed=1)
        assert_close(model(a, b), a.swapaxes(1, 2) @ b)
