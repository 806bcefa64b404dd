"""`Gradient` on whole functions, against PyTorch's autograd."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import tensel
from tensel import relax, te
from tensel.driver.inspection import show
from tensel.error import ModelError, UnsupportedError
from tensel.relax.frontend import nn
from tensel.relax.op.grad.rules import register_gradient
from tensel.relax.training import register_te_gradient
from tensel.relax.transform import Gradient
from tensel.script import ir as I
from tensel.script import relax as R
from tensel.script import tir as T

Vector = R.Tensor(("n",), "float32")


def normal(*shapes):
    random = np.random.default_rng(0)
    return [random.normal(size=shape).astype(np.float32) for shape in shapes]


def adjoint_module(source, **options):
    if isinstance(source, relax.Function):
        source = tensel.IRModule({"main": source.with_attr("global_symbol", "main")})
    module = Gradient("main", **options)(source)
    assert relax.analysis.well_formed(module)
    return module


def check(source, reference, *arrays, target="host", tolerance=1e-5):
    """The gradients of the float arrays are those of `reference`, which runs in float64."""
    loss, found = tensel.compile(adjoint_module(source), target)["main_adjoint"](*arrays)
    tensors = [torch.tensor(x) for x in arrays]
    tensors = [x.double().requires_grad_() if x.is_floating_point() else x for x in tensors]
    (wanted := reference(*tensors)).backward()
    assert loss == pytest.approx(wanted.item(), tolerance, tolerance)
    for gradient, tensor in zip(found, tensors, strict=True):
        exact = np.zeros(tensor.shape) if tensor.grad is None else tensor.grad.numpy()
        np.testing.assert_allclose(gradient, exact, 0, tolerance * np.abs(exact).max(initial=1))


def test_values_with_several_uses_or_none_and_tuples():
    @R.function
    def main(x: Vector, unused: Vector, indices: R.Tensor((3,), "int64")):
        pair = (R.exp(x), (x, indices))
        inner = pair[1]
        halves = R.split(R.concat((pair[0], inner[0] * x)), 2)
        return R.sum(halves[1] + R.sum(R.take(halves[0], inner[1])) * R.grad.no_grad(x))

    def reference(x, unused, indices):
        return (x * x + x.exp()[indices].sum() * x.detach()).sum()

    check(main, reference, *normal(5, 5), np.array([1, 1, -1]))


def test_a_tuple_parameter_an_inner_variable_and_a_later_result():
    @R.function
    def main(pair: R.Tuple(Vector, Vector)):
        y = pair[0] * pair[0]
        return y, R.sum(R.sin(y))

    inner = next(each.var for each in main.body.bindings if each.var.name_hint == "y")
    module = adjoint_module(main, require_grads=[main.params[0], inner], target_index=1)
    a, b = normal(4, 4)
    _, ((of_a, of_b), of_y) = tensel.compile(module)["main_adjoint"]((a, b))
    np.testing.assert_allclose(
        [of_a, of_b, of_y], [2 * a * np.cos(a * a), 0 * b, np.cos(a * a)], 1e-5
    )


@pytest.mark.parametrize("steps", [0, 3])
def test_branches_and_recursion(steps):
    @I.ir_module
    class Module:
        @R.function(private=True)
        def iterate(x: Vector, w: Vector, left: R.Tensor((), "int64")) -> Vector:
            if R.greater(left, R.const(0, "int64")):
                y = Module.iterate(R.tanh(x * w), w, left - R.const(1, "int64"))
            else:
                y = x * x
            return y

        @R.function
        def main(x: Vector, w: Vector, count: R.Tensor((), "int64")):
            return R.sum(Module.iterate(x, w, count) * x)

    def reference(x, w, count):
        y = x
        for _ in range(count):
            y = (y * w).tanh()
        return (y * y * x).sum()

    check(Module, reference, *normal(6, 6), np.array(steps))


def test_a_second_derivative():
    @R.function
    def main(x: R.Tensor((), "float32")):
        return R.sin(x) * x

    first = adjoint_module(main)["main_adjoint"]
    slope = relax.SeqExpr(first.body.blocks, first.body.body[1][0])
    function = relax.BlockBuilder().normalize(relax.Function(first.params, slope))
    check(function, lambda x: x.cos() * x + x.sin(), *normal(()))


def test_checkpointed_values_are_computed_again_and_not_kept():
    def network(start, end):
        x, builder = relax.Var("x", R.Tensor((T.int64(), 8), "float32")), relax.BlockBuilder()
        with builder.function("main", [x]):
            inner = R.nn.softmax(R.nn.softmax(start(x)) * x)
            builder.emit_func_output(R.sum(R.exp(end(inner * x))))
        return builder.get()

    marked = network(R.grad.start_checkpoint, R.grad.end_checkpoint)
    check(marked, lambda x: ((x.softmax(-1) * x).softmax(-1) * x).exp().sum(), *normal((3, 8)))
    for module, count in (marked, 4), (network(*[lambda x: x] * 2), 2):
        module = adjoint_module(module)
        del module["main"]
        assert show(module, "graph").count("R.nn.softmax(") == count


def test_a_kernel_with_a_gradient_of_its_own():
    @register_te_gradient("cube")
    def _(g, x, factor):
        return [te.compute(x.shape, lambda i: g[i] * 3 * factor * x[i] * x[i])]

    x, builder = relax.Var("x", R.Tensor([T.int64()], "float32")), relax.BlockBuilder()
    with builder.function("main", [x]):
        plain = builder.call_te(lambda x: te.compute(x.shape, lambda i: 2 * x[i] * x[i] * x[i]), x)
        cube = R.call_tir_with_grad(*plain.args, plain.sinfo_args[0], "cube", {"factor": 2})
        builder.emit_func_output(R.sum(cube))
    check(builder.get(), lambda x: (2 * x**3).sum(), *normal(7))


def test_a_registered_rule_replaces_the_tables(monkeypatch):
    monkeypatch.setattr(tensel.ir.Op, "_attributes", dict(tensel.ir.Op._attributes))
    register_gradient("relax.round", lambda var, call, adjoint, builder: [adjoint])

    @R.function
    def main(x: Vector):
        return R.sum(R.round(x) * x)

    check(main, lambda x: ((x + (x.round() - x).detach()) * x).sum(), *normal(5))


@pytest.mark.parametrize(
    ("body", "options", "error", "message"),
    [
        (lambda x: x, {}, ModelError, "only a float scalar .* shape \\(3\\)"),
        (R.sum, {"target_index": 1}, ModelError, "the target index is 1"),
        (R.sum, {"require_grads": relax.Var("z", Vector)}, ModelError, "'z' is no variable"),
        (lambda x: R.sum(R.unique(x)), {}, ModelError, "cannot differentiate .* match_cast"),
        (
            lambda x: R.nn.nll_loss(x, R.const(1), x),
            {},
            UnsupportedError,
            "nll_loss has no gradient with respect to its operand 2",
        ),
        (
            lambda x: R.sum(R.call_pure_packed("f", x, sinfo_args=x.struct_info)),
            {},
            UnsupportedError,
            "only operators",
        ),
    ],
)
def test_what_cannot_be_differentiated_is_refused(body, options, error, message):
    x, builder = relax.Var("x", R.Tensor((3,), "float32")), relax.BlockBuilder()
    with builder.function("main", [x]):
        builder.emit_func_output(body(x))
    with pytest.raises(error, match=message):
        adjoint_module(builder.get(), **options)


@R.function
def convolutional(
    x: R.Tensor(("n", 3, "h", "w"), "float32"),
    a: R.Tensor((16, 3, 3, 3), "float32"),
    gamma: R.Tensor((16,), "float32"),
    b: R.Tensor((24, 16, 3, 3), "float32"),
    bias: R.Tensor((1, 24, 1, 1), "float32"),
):
    norm = R.nn.batch_norm(R.nn.conv2d(x, a, padding=1), gamma, gamma, gamma, gamma, 1)
    y = R.nn.conv2d(R.nn.max_pool2d(R.nn.relu(norm[0]), 3, 2, 1), b, 2, 1) + bias
    return R.sum(R.tanh(R.nn.adaptive_avg_pool2d(R.nn.avg_pool2d(y, 2), 1) * R.const(0.01)))


def check_convolutional(**options):
    def reference(x, a, gamma, b, bias):
        y = functional.batch_norm(
            functional.conv2d(x, a, padding=1), None, None, gamma, gamma, True
        )
        y = functional.conv2d(functional.max_pool2d(y.relu(), 3, 2, 1), b, None, 2, 1) + bias
        return (functional.avg_pool2d(y, 2, 1).mean((2, 3)) * 0.01).tanh().sum()

    shapes = (2, 3, 11, 18), (16, 3, 3, 3), 16, (24, 16, 3, 3), (1, 24, 1, 1)
    check(convolutional, reference, *normal(*shapes), **options)


def test_a_convolutional_network_stays_channels_last_and_runs_on_the_matmul_template():
    check_convolutional()
    module = adjoint_module(convolutional)
    del module["main"]
    graph = show(module, "graph")
    transposes = [line for line in graph.splitlines() if "R.permute_dims" in line]
    images = [line for line in transposes if "(n," in line and "1, 1" not in line]
    assert len(images) == 2  # The input, and its gradient.
    kernels = show(module, "loops").split("@T.prim_func")
    filters = [each for each in kernels if "filter_gradient" in each.partition("(")[2][:200]]
    assert len(filters) == 2 and all("cls.tile_" in each for each in filters)


@R.function
def attending(
    q: R.Tensor((2, "n", 4, 16), "float32"),
    k: R.Tensor((2, "m", 2, 16), "float32"),
    v: R.Tensor((2, "m", 2, 8), "float32"),
    bias: R.Tensor((4, "n", "m"), "float32"),
):
    return R.sum(R.sin(R.nn.attention(q, k, v, bias, causal_mask="BottomRight")))


def check_attending(queries, keys, **options):
    def reference(q, k, v, bias):
        mask = bias + torch.full((queries, keys), -torch.inf).triu(keys - queries + 1)
        heads = (x.transpose(1, 2) for x in (q, k, v))
        return functional.scaled_dot_product_attention(*heads, mask, enable_gqa=True).sin().sum()

    shapes = (2, queries, 4, 16), (2, keys, 2, 16), (2, keys, 2, 8), (4, queries, keys)
    check(attending, reference, *normal(*shapes), **options)


def test_attention_over_several_blocks_of_queries():
    check_attending(300, 333)


@pytest.mark.parametrize("trains_the_bias", [False, True])
def test_only_the_gradient_of_a_bias_needs_a_tensor_of_all_scores(trains_the_bias):
    module = adjoint_module(attending, require_grads=attending.params[: 3 + trains_the_bias])
    calls = [line for line in show(module, "fused").splitlines() if "R.call_tir" in line]
    assert any("n, m)" in line.partition(" = ")[0] for line in calls) == trains_the_bias


def test_a_function_that_writes_in_place_is_refused():
    @I.ir_module
    class Module:
        @T.prim_func(private=True)
        def clear(x: T.Buffer((2,), "float32")):
            x[0] = 0.0

        @R.function
        def main(x: R.Tensor((2,), "float32")):
            loss = R.sum(x * x)
            return loss, R.call_tir_inplace(Module.clear, (x,), [0], R.Tensor((2,), "float32"))

    with pytest.raises(UnsupportedError, match="changes tensors in place"):
        adjoint_module(Module)


def test_an_imported_model_loses_the_names_of_its_outputs():
    @R.function
    def main(x: Vector):
        R.func_attr({"output_names": ["loss"]})
        return R.sum(x * x)

    check(main, lambda x: (x * x).sum(), *normal(3))


@pytest.mark.parametrize("is_causal", [False, True])
def test_a_query_that_sees_no_key_spoils_no_gradient(is_causal):
    mask = np.arange(4) > 0 if is_causal else np.tri(4, dtype=bool) & (np.arange(4) > 0)

    class Padded(nn.Module):
        def main(self, x):
            visible = nn.Tensor.from_const(mask)
            return nn.sum(nn.scaled_dot_product_attention(x, x, x, visible, is_causal) * x)

    def reference(x):
        heads = [x.transpose(1, 2)] * 3
        visible = torch.tensor(mask & np.tri(4, dtype=bool))
        return (functional.scaled_dot_product_attention(*heads, visible) * heads[0]).sum()

    module, _ = Padded().export_tvm({"main": {"x": nn.spec.Tensor([2, 4, 3, 2], "float32")}})
    check(module, reference, *normal((2, 4, 3, 2)))
