"""Under `torch.compile`, tensors lie in memory and share it as they do in eager PyTorch."""

import pytest
import torch
from frontend.torch.fuzz.programs import BREAK, Call, Program, generate
from frontend.torch.fuzz.trial import judge

from tensel.frontend.torch import results

APART = Call((4, 5), (0, 0), (0, 1), (0, 0))
MOVED = APART._replace(offsets=(7, 3))
OVERLAPPING = Call((4, 5), (0, 0), (0, 0), (0, 5))
LARGER = MOVED._replace(shape=(6, 7))


def trial(body, calls=(APART, MOVED), is_dynamic=False):
    return judge(Program(f"def function(a, b): {body}", calls, "compile", is_dynamic))


# In 130215, an argument of dynamic size is the base of another, and tracing adds a guard on it.
@pytest.mark.parametrize("seed", [*range(24), 130215])
@pytest.mark.sampled
def test_a_random_program_does_what_eager_does(seed):
    """`make fuzz-torch` tries others for twenty minutes."""
    found = judge(program := generate(seed))
    assert found.verdict != "wrong", f"{found.detail}\n{program.text}"


@pytest.mark.parametrize(
    "body",
    [
        "y = F.batch_norm(x, x[0, :, 0, 0], x[0, :, 0, 0] ** 2); y.unsqueeze_(3); return [y]",
        "y = F.batch_norm(x, x[0, :, 0, 0], x[0, :, 0, 0] ** 2); x.transpose_(2, 3); return y, x",
        "x.unsqueeze_(0).squeeze_(0); return [F.batch_norm(x, x[0, :, 0, 0], x[0, :, 0, 0] ** 2)]",
    ],
)
def test_strides_are_eagers_around_a_reshape_in_place(body):
    found = trial(f"x = (a * 0 + 1).repeat(2, 2, 1, 1).transpose(2, 3); {body}", [APART])
    assert found.verdict.startswith("passed"), found.detail


def test_wrong_strides_are_found(monkeypatch):
    monkeypatch.setattr(results._Owner, "restore_layout", lambda *_: None)
    found = trial("return [torch.empty_strided((4, 5), (8, 1)).copy_(a)]")
    assert (found.verdict, found.detail[:7]) == ("wrong", "strides")


@pytest.mark.parametrize(
    "body",
    [
        "y = a + b; return y[:, :3], y.t(), y, a[:, 2], b, a.sum(0).expand(6, -1), (-a)[1:, ::2]",
        "y = torch.empty_strided((4, 5), (8, 1)).copy_(a[:4, :5]); return y, y[1:]",
        "a[1:].mul_(2); return a[2], a.view(torch.int32)[1:], (b + 1).unfold(1, 2, 1)",
        f"y = (a + b)[:, :3]; {BREAK}; y.reshape(-1).zero_(); return [y + 1]",
        "y = F.dropout(a[1:], 0.5, False); y[1].neg_(); return y.t(), a + 1",
        "y = a.t().roll(1, 0).tril(); z = y.reshape(-1); z.add_(1); return y, z",
        "y = a + 1; z = y[1:].as_strided((2, 2), (5, 2), 1); y[0].zero_(); return y, z + 1",
        "y = 2 ** a.t(); y.reshape(-1).zero_(); return -y[1:], a.t().copysign(b.t().contiguous())",
        "return [(a.t() * 2)[1:].as_strided((2, 3), (1, 4), 2) + a.as_strided((2, 3), (1, 4))]",
        "y = (a + 1).t_().unsqueeze_(0); return y, y[0, 1:]",
    ],
)
@pytest.mark.parametrize("is_dynamic", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_views_and_writes_are_compiled(body, is_dynamic):
    calls = [APART, MOVED, *[LARGER] * is_dynamic]
    assert trial(body, calls, is_dynamic) == ("passed", "")


@pytest.mark.parametrize(
    ("body", "calls", "cause"),
    [
        ("a.mul_(2); return [a + b]", (APART, OVERLAPPING, APART), "overlaps"),
        (
            "a.mul_(2); return [a + b]",
            (OVERLAPPING, OVERLAPPING._replace(offsets=(2, 3))),
            "overlap otherwise",
        ),
        ("return [a.as_strided((2, 3), (1, 4), 21) + 1]", (APART, MOVED), "beyond"),
        ("return [a.as_strided((2, 3), (1, 4), 9) + 1]", (APART, MOVED), "offset"),
        ("y = a[0].clone().expand(3, 5); y[-1] = 3; return [y + 1]", (APART,), "expand"),
        ("a.unfold(1, 2, 3).add_(1); return [a * 2]", (APART,), "unfold"),
    ],
)
def test_what_depends_on_real_storage_runs_in_pytorch(body, calls, cause):
    found = trial(body, calls)
    assert found.verdict == "passed, partly in PyTorch"
    assert cause in found.detail


@pytest.mark.filterwarnings("ignore:Tensel leaves")
def test_a_size_from_data_may_be_one_for_squeeze():
    fast = torch.compile(lambda x: x[x > 0].squeeze() * 2, backend="tensel", fullgraph=True)
    assert fast(torch.tensor([1.0, 2, -1])).tolist() == [2, 4]
    assert fast(torch.tensor([1.0, -2, -1])).tolist() == 2


@pytest.mark.filterwarnings("error:Tensel leaves")
def test_a_stated_offset_and_results_sized_by_data_are_compiled():
    def function(x, step):
        placed = x.as_strided_scatter(x[0, :2] * 2, (2,), (3,), 5)
        return (
            placed,
            x.as_strided((2, 2), (1, 2), 6) + 1,
            torch.arange(0, 2, step),
            *x.nonzero(as_tuple=True),
        )

    x = (torch.arange(20.0) % 3)[4:].view(4, 4)
    fast = torch.compile(function, backend="tensel", fullgraph=True)
    for step in 0.5, 0.3:
        torch.testing.assert_close(fast(x, step), function(x, step))


@pytest.mark.filterwarnings("error:Tensel leaves")
def test_a_view_may_start_where_data_says():
    def function(x, at):
        return (x + 1).tensor_split(at, 1)

    x, fast = torch.randn(3, 9), torch.compile(function, backend="tensel", fullgraph=True)
    for at in torch.tensor([[2, 5], [4, 8]]):
        torch.testing.assert_close(fast(x, at), function(x, at), check_stride=True)


@pytest.mark.filterwarnings("error:Tensel leaves")
def test_a_size_may_follow_from_a_symbolic_float():
    def function(x, factor):
        return torch.nn.functional.interpolate(x, scale_factor=factor, mode="bilinear")

    x = torch.randn(2, 5, 7, 3).permute(0, 3, 1, 2)
    fast = torch.compile(function, backend="tensel", dynamic=True)
    for factor in 1.7, 0.6:
        torch.testing.assert_close(fast(x, factor), function(x, factor), check_stride=True)


def test_a_saved_program_may_have_symbols_for_strides():
    with_gaps = next(
        call
        for call in (APART._replace(layouts=(seed, 0)) for seed in range(100))
        if call.arguments()[0][0].stride() == (10, 2)
    )
    text = "def function(a, b): b.add_(2); return [a[1:] + 1]"
    assert judge(Program(text, [with_gaps], "export", True, is_saved=True)) == ("passed", "")


def test_written_arguments_of_symbolic_size_that_overlap_run_in_pytorch():
    found = trial("a.mul_(2); return [a + b]", [OVERLAPPING], is_dynamic=True)
    assert found.verdict == "passed, partly in PyTorch" and "overlaps" in found.detail


@pytest.mark.parametrize(
    "view", ["a.as_strided((2, 2), (1, 1)); v = b", "a.expand(2, 4, 5); v = b[0]"]
)
def test_a_written_argument_that_repeats_another_runs_in_pytorch(view):
    found = trial(f"b = {view}; {BREAK}; a.add_(1); b.fill_(3); v.neg_(); return [a, b]", [APART])
    assert found.verdict == "passed, partly in PyTorch" and "overlap" in found.detail


def test_an_export_squeezes_a_formula_that_was_one():
    text = "def function(a, b): return [a[3:].squeeze(0) + 1]"
    assert judge(Program(text, [APART], "export", True)) == ("passed", "")


def test_an_export_that_transposes_its_argument_is_refused():
    text = "def function(a, b): a.add_(1).t_(); return [b + 1]"
    found = judge(Program(text, [APART], "export", False, "inference_mode"))
    assert found.verdict == "refused" and "layout of an argument" in found.detail
