import numpy as np
import pytest
from programs import graph, m, n, normal, tensor

import tensel
from tensel import relax
from tensel.driver.inspection import show
from tensel.error import ArgumentError
from tensel.ir import assert_structural_equal
from tensel.optimize.simplify.dead_code_elimination import DeadCodeElimination
from tensel.optimize.simplify.fold_constant import FoldConstant
from tensel.optimize.simplify.simplify_algebra import SimplifyAlgebra
from tensel.relax import const, op
from tensel.relax.rewriting.eliminate_common_subexpr import EliminateCommonSubexpr


def assert_rewrites(step, before, after):
    rewritten = DeadCodeElimination()(step(graph(before, x=tensor(n, 4))))
    assert_structural_equal(rewritten, graph(after, x=tensor(n, 4)))


def test_constants_fold():
    assert_rewrites(
        FoldConstant(), lambda x: x * (const(1.0) + const(2.0)), lambda x: x * const(3.0)
    )


@pytest.mark.parametrize(
    "body", [lambda x: op.ones([1000, 1000], "float32"), lambda x: const(1) // const(0)]
)
def test_what_would_grow_or_fail_is_not_folded(body):
    assert_rewrites(FoldConstant(), body, body)


def test_a_common_subexpression_is_computed_once():
    def shared(x):
        y = op.exp(x * const(2.0))
        return y + y

    assert_rewrites(
        EliminateCommonSubexpr(), lambda x: op.exp(x * const(2.0)) + op.exp(x * const(2.0)), shared
    )


def test_constants_that_differ_in_a_sign_bit_are_not_common():
    def body(x):
        return x / const(0.0) + x / const(-0.0)

    assert_rewrites(EliminateCommonSubexpr(), body, body)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (lambda x: op.power(x, const(2.0)), lambda x: x * x),
        (lambda x: op.exp(op.astype(op.reshape(x, [n, 4]), "float32") * const(1.0)), op.exp),
        (lambda x: op.exp(op.permute_dims(op.permute_dims(x))), op.exp),
        (lambda x: x * const([[[1.0]]]), lambda x: x * const([[[1.0]]])),
        (lambda x: x * const(0.0), lambda x: x * const(0.0)),
        (lambda x: op.erf(x / const(4.0)), lambda x: op.erf(x * const(0.25))),
        (lambda x: op.tanh(x / const(1e-40)), lambda x: op.tanh(x / const(1e-40))),
        (lambda x: op.sin(x / const(3.0)), lambda x: op.sin(x / const(3.0))),
    ],
)
def test_algebra_keeps_values_and_shapes(before, after):
    assert_rewrites(SimplifyAlgebra(), before, after)


def test_a_broadcast_moves_behind_the_operators_that_read_it():
    def rows(x):
        return op.broadcast_to(x, relax.ShapeExpr([n, 4]))

    row = const(normal(4))
    assert_rewrites(SimplifyAlgebra(), lambda x: op.exp(rows(row)), lambda x: rows(op.exp(row)))
    assert_rewrites(SimplifyAlgebra(), lambda x: x + op.exp(rows(row)), lambda x: x + op.exp(row))


@pytest.mark.parametrize(("rows", "to"), [(3, n), (1, 3)])
def test_a_broadcast_stays_if_it_or_its_reader_may_fail(rows, to):
    def body(x):
        return op.broadcast_to(const(normal(rows, 4)), relax.ShapeExpr([to, 4])) + x

    assert_rewrites(SimplifyAlgebra(), body, body)


def test_dead_bindings_and_functions_go():
    def body(x):
        relax.BlockBuilder.current().emit_te(lambda x: x, op.log(x))
        return op.exp(x)

    assert_rewrites(DeadCodeElimination(), body, op.exp)


def product(x):
    return op.matmul(x, const(normal(8, 8)))


@pytest.mark.parametrize(
    ("body", "kernels"),
    [
        (lambda x: op.tanh(op.exp(x) + x) * x, 1),
        (lambda x: op.nn.softmax(x * x) + x, 1),
        (lambda x: (y := product(x)) * op.erf(y) + x, 1),
        (lambda x: product(op.exp(x)), 2),
        (lambda x: op.nn.softmax(product(x) + x), 2),
        (lambda x: (y := product(x), op.exp(y)), 2),
        (lambda x: product(x) + product(op.reshape(x, [1, n, 8])), 2),
    ],
)
def test_fusion(body, kernels):
    assert show(graph(body, x=tensor(n, 8)), "fused").count("call_tir") == kernels


def test_layers_that_look_alike_share_a_kernel():
    def body(x):
        for seed in range(5):
            x = op.nn.relu(op.matmul(x, const(normal(8, 8, seed=seed))))
        return x

    fused = show(graph(body, x=tensor(n, 8)), "fused")
    assert (fused.count("call_tir"), fused.count("@T.prim_func")) == (5, 1)


def test_shapes_pin_symbols():
    module = graph(op.add, a=tensor(n, m), b=tensor(m))
    model = tensel.compile(module, shapes={"m": 2})
    assert [spec.shape for spec in model.inputs] == [("n", 2), (2,)]
    assert model(np.ones((1, 2), np.float32), [1.0, 2.0]).tolist() == [[2, 3]]
    with pytest.raises(ArgumentError, match="no symbolic dimension 'batch'; it has 'n', 'm'"):
        tensel.compile(module, shapes={"batch": 2})
    with pytest.raises(ArgumentError, match="size of 0 or more"):
        tensel.compile(module, shapes={"n": -1})


def test_a_scalar_spread_over_a_shape_is_no_view():
    model = tensel.compile(graph(lambda x, v: op.full([n, m], v), x=tensor(n, m), v=tensor()))
    assert model(normal(2, 3), 7).tolist() == [[7] * 3] * 2
