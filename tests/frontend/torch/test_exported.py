"""Programs of `torch.export`: their sizes, their calling convention and their control flow."""

import math
import subprocess
import sys

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from frontend.torch.tensors import as_tensor
from torch._higher_order_ops import map as map_rows
from torch._higher_order_ops import scan, while_loop
from torch.export import Dim
from torch.utils import _pytree as pytree

import tensel
from tensel.cli import main
from tensel.error import ArgumentError, ModelError, TenselError, UnsupportedError
from tensel.relax.frontend.torch import from_exported_program

N = Dim("n")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def export(function, *args, dims=None, **kwargs):
    """The function becomes `forward` itself, so its parameters keep their names."""
    module = torch.nn.Module()
    module.forward = function
    return torch.export.export(module, args, kwargs, dynamic_shapes=dims)


def agree(model, function, *args, **kwargs):
    found, structure = pytree.tree_flatten(model(*args, **kwargs))
    wanted, original = pytree.tree_flatten(function(*args, **kwargs))
    assert structure == original or (original.type is tuple and len(found) == len(wanted))
    for actual, expected in zip(found, wanted, strict=True):
        if isinstance(expected, torch.Tensor):
            torch.testing.assert_close(as_tensor(actual), expected.detach())
        else:
            assert (type(actual), actual) == (type(expected), expected)


def test_dimensions_keep_their_names_and_may_be_zero_one_or_pinned():
    def function(x, y):
        return x.sum(0)[:, None] + y, x.reshape(-1)

    dims = {0: Dim("batch")}, {1: Dim("width")}
    program = export(function, torch.randn(4, 3), torch.randn(3, 5), dims=dims)
    model = tensel.compile(program)
    assert [(x.name, x.shape) for x in model.inputs] == [("x", ("batch", 3)), ("y", (3, "width"))]
    for batch, width in (0, 2), (1, 1), (7, 0), (9, 20):
        agree(model, function, torch.randn(batch, 3), torch.randn(3, width))
    assert tensel.compile(program, shapes={"batch": 2}).inputs[0].shape == (2, 3)


def test_ranges_and_derived_dimensions_are_checked():
    def function(odd, x):
        return odd[1::2] + x

    n = Dim("n", min=3, max=8)
    model = tensel.compile(
        export(function, torch.randn(9), torch.randn(4), dims=({0: 2 * n + 1}, {0: n}))
    )
    assert model.inputs[1].shape == ("n",)
    for size in 3, 8:
        agree(model, function, torch.randn(2 * size + 1), torch.randn(size))
    for odd, size, message in (5, 2, "at least"), (19, 9, "at most"), (10, 4, "= 9, not 10"):
        with pytest.raises(ArgumentError, match=message):
            model(torch.randn(odd), torch.randn(size))


def test_a_derived_dimension_tells_its_root():
    def function(x):
        return x.reshape(-1, 4).sum(1)

    model = tensel.compile(export(function, torch.randn(12), dims=({0: 4 * N},)))
    agree(model, function, torch.randn(20))
    with pytest.raises(ArgumentError, match=r"x_dim0 = 7 is not of the form 4\*k"):
        model(torch.randn(7))


def test_automatic_dimensions_and_dynamic_integers():
    def function(x, count):
        return x[:, None] + torch.arange(count), count * x.shape[0], x.shape[0] / 2, count > 3

    model = tensel.compile(export(function, torch.randn(3), 5, dims=({0: Dim.AUTO}, Dim.DYNAMIC)))
    for size, count in (2, 2), (1, 3), (6, 9):
        agree(model, function, torch.randn(size), count)
    with pytest.raises(ArgumentError, match="count >= "):
        model(torch.randn(2), -1)


@pytest.mark.parametrize("is_saved", [False, True])
def test_what_tracing_assumed_of_sizes_is_checked(tmp_path, is_saved):
    def function(table, count):
        size = (x := table["x"][0]).shape[0]
        return x * count if size % 3 == 0 and size > count and size / 2 != 7.5 else x - 1

    dims = {"x": [{0: Dim.AUTO}]}, Dim.AUTO
    program = export(function, {"x": [torch.randn(6)]}, 4, dims=dims)
    if is_saved:
        torch.export.save(program, path := tmp_path / "program.pt2")
    model = tensel.compile(path if is_saved else program)
    agree(model, function, {"x": [torch.randn(9)]}, 2)
    for size, count in (7, 2), (6, 8), (15, 2):
        with pytest.raises(ArgumentError, match=r"exported for sizes with .*table_x_0_dim0"):
            model({"x": [torch.randn(size)]}, count)


def test_arithmetic_on_sizes_is_pythons():
    def function(x):
        n = x.shape[0]
        whole = (3 - n) // 2, (3 - n) % 4, n**2, torch.sym_max(n, 4), math.ceil(n / 3), n << 2
        return *whole, n >> 1, n & 5, n | 2, x * n**-0.5, x * torch.sym_ite(n > 4, n, 2 * n)

    model = tensel.compile(export(function, torch.randn(6), dims=({0: Dim.AUTO},)))
    for size in 2, 7, 12:
        agree(model, function, torch.randn(size))


def test_nested_keyword_and_constant_leaves():
    def function(pair, table, nothing, *, scale, mode, bias):
        total = pair[0] + pair[1] * scale
        return {"sum": total, "rest": [table["a"] + bias, (None, 3, mode)], "same": pair[0]}

    x = torch.randn(3)
    args, kwargs = ([x, x + 1], {"a": x * 2}, None), {"scale": 2.5, "mode": "up", "bias": x - 1}
    model = tensel.compile(export(function, *args, **kwargs))
    agree(model, function, *args, **dict(reversed(kwargs.items())))
    agree(model, function, args[0], nothing=None, table=args[1], **kwargs)
    assert [each.name for each in model.outputs] == ["sum", "rest_0", "same"]
    assert not np.shares_memory(model(*args, **kwargs)["same"], x.numpy())
    with pytest.raises(ArgumentError, match=r"'scale' was exported as 2\.5, not 3"):
        model(*args, **kwargs | {"scale": 3})
    with pytest.raises(ArgumentError, match="not nested as"):
        model([x], *args[1:], **kwargs)
    with pytest.raises(ArgumentError, match=r"missing .* 'bias'"):
        model(*args, scale=2.5, mode="up")


def test_variadic_arguments():
    def function(x, *rest, **named):
        return x + rest[0] * rest[1] - named["z"]

    x, y, z, w = torch.randn(4, 3)
    agree(tensel.compile(export(function, x, y, w, z=z)), function, x, y, w, z=z)


def test_a_model_output_of_transformers():
    from transformers.modeling_outputs import BaseModelOutput

    def function(x):
        return BaseModelOutput(last_hidden_state=x + 1, hidden_states=(x * 2, x * 3))

    model = tensel.compile(export(function, x := torch.randn(2)))
    result = model(x)
    assert isinstance(result, BaseModelOutput)
    assert result.attentions is None
    np.testing.assert_array_equal(result.last_hidden_state, x + 1)
    np.testing.assert_array_equal(result.hidden_states[1], x * 3)
    assert model.outputs[0].name == "last_hidden_state"


def test_no_outputs_and_no_inputs():
    assert tensel.compile(export(lambda x: None, torch.ones(2)))(torch.ones(2)) is None
    assert tensel.compile(export(lambda: torch.arange(3) * 2))().tolist() == [0, 2, 4]


def test_inputs_of_any_layout_and_bfloat16():
    def function(x, half):
        return x + 1, half * 2

    x, half = torch.randn(3, 4), torch.randn(4, 2).bfloat16()
    model = tensel.compile(export(function, x.t(), half))
    agree(model, function, x.t().requires_grad_(), half.t().contiguous().t())
    agree(model, function, x[0, :3].expand(4, 3), half.requires_grad_())
    with pytest.raises(TenselError, match="meta"):
        model(x.t().to("meta"), half)


def test_inputs_are_written_to():
    def function(x, y):
        before = x.sum()
        x[1:].mul_(y)
        return before, x

    model = tensel.compile(export(function, torch.ones(3), torch.ones(2)))
    whole = torch.arange(6.0)
    before, after = model(whole[::2], torch.tensor([10.0, 100.0]))
    assert (before, after.tolist()) == (6, [0, 20, 400])
    assert whole.tolist() == [0, 1, 20, 3, 400, 5]
    with pytest.raises(ArgumentError, match="writes to 'x'"):
        model([1.0, 2.0, 3.0], torch.ones(2))


def test_weights_are_copied():
    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.table, self.linear = torch.nn.Embedding(4096, 64), torch.nn.Linear(64, 64)
            self.plain = torch.randn(64)

        def forward(self, ids):
            return self.linear(self.table(ids)) * self.plain

    net, ids = Net(), torch.tensor([1, 4095])
    program = torch.export.export(net, (ids,))
    model, wanted = tensel.compile(program), net(ids)
    for weight in *net.parameters(), net.plain:
        weight.data.zero_()
    torch.testing.assert_close(as_tensor(model(ids)), wanted)


def test_from_exported_program_takes_the_arguments_of_tvm():
    net, x = torch.nn.Linear(3, 2), torch.randn(4, 3)
    program, wanted = torch.export.export(net, (x,)), net(x).detach()
    module = from_exported_program(
        program, keep_params_as_input=True, unwrap_unit_return_tuple=True, no_bind_return_tuple=True
    )
    module, weights = tensel.relax.frontend.detach_params(module)
    assert module["main"].attrs["num_input"] == 1
    torch.testing.assert_close(as_tensor(tensel.compile(module)(x, *weights["main"])), wanted)
    with pytest.raises(ArgumentError, match="not Linear"):
        from_exported_program(net)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    net, path = torch.nn.PReLU(3), tmp_path_factory.mktemp("saved") / "layer.pt2"
    program = torch.export.export(
        net, (torch.randn(4, 3),), dynamic_shapes=({0: Dim("rows", max=9)},)
    )
    torch.export.save(program, path)
    return net, path


def test_a_saved_program_keeps_its_ranges(saved):
    model = tensel.compile(saved[1])
    agree(model, saved[0], torch.randn(9, 3))
    with pytest.raises(ArgumentError, match="input_dim0 = 10 must be at most 9"):
        model(torch.randn(10, 3))


def test_a_bad_file_is_named(saved, tmp_path):
    with pytest.raises(ArgumentError, match=r"cannot read .*absent\.pt2"):
        tensel.compile(tmp_path / "absent.pt2")
    (cut := tmp_path / "cut.pt2").write_bytes(saved[1].read_bytes()[:900])
    with pytest.raises(ModelError, match=r"cut\.pt2 .*cut short"):
        tensel.compile(cut)
    torch.save(saved[0].state_dict(), other := tmp_path / "weights.pt2")
    with pytest.raises(ModelError, match=r"weights\.pt2 .*torch\.export\.save"):
        tensel.compile(other)


@pytest.mark.parametrize(
    ("command", "text"),
    [("run", "output"), ("show", "def main"), ("bench", "compile"), ("profile", "%")],
)
@pytest.mark.sampled
def test_commands_take_a_saved_program(saved, tmp_path, command, text):
    np.save(given := tmp_path / "x.npy", np.ones((2, 3), np.float32))
    inputs = [f"input={given}"] if command == "run" else []
    result = CliRunner().invoke(main, [command, str(saved[1]), *inputs])
    assert result.exit_code == 0, result.output
    assert text in result.output


def test_one_error_lists_all_that_is_unsupported():
    def function(x):
        inner = torch.cond(
            x.sum() > 0, lambda x: torch.linalg.ldl_factor_ex(x)[0].sum(), torch.sum, (x,)
        )
        return torch.linalg.eigh(torch.linalg.svd(x)[0] + 1)[1], inner

    with pytest.raises(UnsupportedError) as caught:
        tensel.compile(export(function, torch.randn(3, 3)))
    assert all(
        name in str(caught.value) for name in ("linalg_ldl_factor", "linalg_eigh", "linalg_svd")
    )


def test_numbers_and_sizes_from_data():
    def function(x, count, scale):
        n = count.item()
        torch._check(n >= 0)
        torch._check(n <= x.shape[0])
        kept = x[x > 0]
        return x[:n] * scale.item(), torch.ones(n + 1), kept, kept.shape[0], scale.item() * 2, n

    args = torch.randn(5), torch.tensor(2), torch.tensor(1.5)
    model = tensel.compile(export(function, *args, dims=({0: N}, None, None)))
    for size, count in (5, 0), (9, 9), (1, 1):
        agree(model, function, torch.randn(size), torch.tensor(count), torch.tensor(-0.3))
    with pytest.raises(ArgumentError):
        model(torch.randn(3), torch.tensor(4), args[2])


def test_nested_conditions_on_data_and_sizes():
    def function(x):
        def inner(x):
            return torch.cond(x.shape[0] > 4, lambda x: x.sin(), lambda x: x.cos(), (x,))

        y = torch.cond(x.sum() > 0, inner, lambda x: x * 2, (x,))
        return torch.cond(y[0] > 0, lambda y: y[1:] + 1, lambda y: y.repeat(2), (y,)) * 3

    model = tensel.compile(export(function, torch.randn(6), dims=({0: Dim("n", min=3)},)))
    for x in torch.ones(3), torch.ones(7), -torch.ones(5), torch.full((3,), 2.0):
        y = (x.sin() if len(x) > 4 else x.cos()) if x.sum() > 0 else x * 2
        agree(model, lambda _, y=y: (y[1:] + 1 if y[0] > 0 else y.repeat(2)) * 3, x)


def test_nested_loops_with_integer_carries_run_a_million_times():
    def function(x, count):
        def outer(i, x):
            _, y = while_loop(lambda j, y: j < count, lambda j, y: (j + 1, y + 1), (count * 0, x))
            return i + 1, y

        return while_loop(lambda i, x: i < x.shape[0], outer, (0, x))

    args = torch.zeros(3, dtype=torch.int64), torch.tensor(2)
    model = tensel.compile(export(function, *args, dims=({0: N}, None)))
    for size, count in (0, 5), (3, 0), (2, 500_000):
        steps, total = model(torch.arange(size), torch.tensor(count))
        assert (steps, total.tolist()) == (size, [size * count + k for k in range(size)])


def test_map_and_scan():
    def function(xs, w):
        def step(total, x):
            return total * 0.5 + x, (total * x).sum()

        return map_rows(lambda x, w: (x * w[0, 0], x + 1), xs, w), scan(step, w[:, 0].clone(), xs)

    model = tensel.compile(
        export(function, torch.randn(5, 3), torch.randn(3, 2), dims=({0: N}, None))
    )
    for size in 1, 6:
        xs, w = torch.randn(size, 3), torch.randn(3, 2)
        totals = [w[:, 0]]
        for x in xs:
            totals.append(totals[-1] * 0.5 + x)
        wanted = (xs * w[0, 0], xs + 1), (totals[-1], (torch.stack(totals[:-1]) * xs).sum(1))
        agree(model, lambda *_, wanted=wanted: wanted, xs, w)
    assert model(torch.randn(0, 3), w)[0][0].shape == (0, 3)


def test_regions_without_gradients_or_with_autocast():
    def function(x):
        with torch.no_grad():
            y = x + 1
        with torch.autocast("cpu", torch.bfloat16):
            return y @ y

    x = torch.arange(4.0).reshape(2, 2)
    agree(tensel.compile(export(function, x)), function, x)


def test_onnx_needs_no_torch_and_torch_may_follow():
    program = """
import sys, onnx.parser, tensel
text = '<ir_version: 8, opset_import: ["": 17]> g (float[2] x) => (float[2] y) { y = Neg(x) }'
model = tensel.compile(onnx.parser.parse_model(text))
assert model([1.0, 2.0]).tolist() == [-1, -2] and "torch" not in sys.modules
import torch, transformers
program = torch.export.export(torch.nn.ReLU(), (x := torch.tensor([-1.0, 2.0]),))
assert tensel.compile(program)(x).tolist() == [0, 2]
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_an_older_pytorch_is_refused_by_name():
    code = "import torch; torch.__version__ = '2.9.1+cu130'; import tensel.frontend.torch"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "needs PyTorch 2.13 or later, and this is 2.9.1+cu130" in done.stderr
