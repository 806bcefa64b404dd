"""Buffers that a program changes are state, which a session owns."""

import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch.export import Dim
from torch.utils import _pytree as pytree

import tensel
from tensel.error import ArgumentError, UnsupportedError


class Holder(torch.nn.Module):
    def __init__(self, step, **buffers):
        super().__init__()
        self.step = step
        for name, value in buffers.items():
            self.register_buffer(name, value)

    def forward(self, x, at):
        return self.step(self, x, at)


def arguments(call):
    return torch.arange(8.0).reshape(2, 4) + call, torch.tensor([call, call + 2])


def compiled(module, **options):
    return tensel.compile(torch.export.export(copy.deepcopy(module), arguments(0)), **options)


def follows(module):
    """The results are compared only at the end: later calls must leave them alone."""
    model, found, wanted = compiled(module), [], []
    for call in range(3):
        found += pytree.tree_leaves(model(*arguments(call)))
        wanted += (each.clone() for each in pytree.tree_leaves(module(*arguments(call))))
        for name, array in model.state.items():
            np.testing.assert_allclose(array, module.get_buffer(name), 1e-6, err_msg=name)
    for actual, expected in zip(found, wanted, strict=True):
        np.testing.assert_allclose(actual, expected, 1e-6)
    return model


def caches(step):
    return Holder(step, a=torch.arange(24.0).reshape(6, 4), b=-torch.arange(24.0).reshape(6, 4))


def reads_around_a_write(self, x, at):
    before, row = self.a * 2, self.b[2].clone()
    self.a.index_copy_(0, at, x)
    self.b[at] = x
    return before + self.a, row, self.b.sum(0)


def keeps_the_old_value(self, x, at):
    old, flat = self.a.clone(), self.b.clone().view(-1)
    self.a[at] = x
    self.b[at] = x
    return old, flat + self.b.view(-1)


def returns_views(self, x, at):
    self.a[at] = x
    self.b[1:3] = x
    return self.a, self.a.view(-1), self.a[2], self.b.t()


def writes_several_times(self, x, at):
    self.a[at] = x
    middle = self.a.exp().log1p()
    self.a[1:3] += x
    self.a[5] = middle[0]
    self.a.index_put_((at,), x, accumulate=True)
    self.b[:, 1] = 7
    self.b.mul_(2)
    self.b[at] = x
    return middle, self.a + self.b


def shifts(self, x, at):
    self.a[1:] = self.a[:-1].clone()
    self.a[0] = x[0]
    self.b[at] = self.b[at.flip(0)]
    return x + 1


def swaps(self, x, at):
    old = self.a.clone()
    self.a.copy_(self.b)
    self.b.copy_(old)
    return x + self.a[:2]


def writes_and_copies(self, x, at):
    self.b.copy_(self.a)
    self.a[at] = x
    return x


def assigns(self, x, at):
    self.a = self.a + x[0]
    return self.a


def writes_after_a_branch(self, x, at):
    old = torch.cond(at[0] > 0, lambda a: a.clone(), lambda a: a + 1, (self.a,))
    self.a[at] = x
    return old + self.a


@pytest.mark.parametrize(
    "step",
    [
        *(reads_around_a_write, keeps_the_old_value, returns_views, writes_several_times),
        *(shifts, swaps, writes_and_copies, assigns, writes_after_a_branch),
    ],
)
def test_state_follows_pytorch(step):
    assert "a" in follows(caches(step)).state


def test_one_tensor_under_two_names_is_one_state():
    def step(self, x, at):
        self.a[at] += x
        return self.b * 1

    assert len(follows(Holder(step, a=(shared := torch.ones(6, 4)), b=shared)).state) == 1


def test_state_that_overlaps_another_buffer_is_refused():
    def step(self, x, at):
        self.a[at] += x
        return self.b * 1

    with pytest.raises(UnsupportedError, match="'a' shares memory with 'b'"):
        compiled(Holder(step, a=(shared := torch.ones(6, 4)), b=shared[1:]))


def test_a_layer_in_training_keeps_its_statistics():
    holder = Holder(lambda self, x, at: self.norm(x).detach() * 0)
    holder.norm = torch.nn.BatchNorm1d(4)
    assert follows(holder).state["norm.num_batches_tracked"] == 3


class Caches(torch.nn.Module):
    """Each way to append to a cache, in sizes that no other tensor has."""

    NAMES = "sliced", "copied", "put", "selected", "scattered", "offset"

    def __init__(self):
        super().__init__()
        for name in self.NAMES:
            self.register_buffer(name, torch.zeros(2, 977, 4))
        self.register_buffer("length", torch.tensor(0))

    def forward(self, x):
        count, start = x.shape[1], self.length.item()
        torch._check(start >= 0)
        torch._check(start + count <= 977)
        at = self.length + torch.arange(count)
        self.sliced[:, :count] = x
        self.copied.index_copy_(1, at, x)
        self.put[:, at] = x
        self.selected[1, 5] = x[0, 0]
        self.scattered.scatter_(1, at[None, :, None].expand_as(x), x)
        self.offset.narrow(1, start, count).copy_(x)
        self.length += count
        return sum(self.get_buffer(name).sum(1) for name in self.NAMES)


def test_caches_are_written_in_place():
    module, dims = Caches(), ({1: Dim("n", max=900)},)
    program = torch.export.export(Caches(), (torch.ones(2, 3, 4),), dynamic_shapes=dims)
    model = tensel.compile(program)
    for count in 5, 1, 2:
        x = torch.arange(8.0 * count).reshape(2, count, 4)
        np.testing.assert_array_equal(model(x), module(x))
    for name, array in model.state.items():
        np.testing.assert_array_equal(array, module.get_buffer(name))
    assert list(model._executable.inner.signature("main").renewed) == ["length"]


@pytest.fixture(scope="module")
def counter():
    def step(self, x, at):
        self.count += 1
        self.a[at] += 1
        return self.count * 1, x + 1

    return compiled(Holder(step, count=torch.tensor(10), a=torch.zeros(6, 4)))


def test_sessions_are_independent_and_start_afresh(counter):
    first, second = counter.session(), counter.session()
    calls = first, first, second, first.session(), first
    assert [each(*arguments(0))[0] for each in calls] == [11, 12, 11, 11, 13]
    assert [each.name for each in first.inputs] == ["x", "at"]
    assert len(first.outputs) == 2
    assert (first.state["a"][0, 0], second.state["a"][0, 0]) == (3, 1)


def test_state_can_be_written_between_calls(counter):
    session = counter.session()
    session.state["count"][...] = 100
    assert session.run(dict(zip(("x", "at"), arguments(0), strict=True)))["output_0"] == 101
    with pytest.raises(TypeError):
        session.state["count"] = 0


def test_an_argument_may_be_a_part_of_the_state(counter):
    session = counter.session()
    _, result = session(session.state["a"][:2], np.array([0, 1]))
    assert (result == 1).all()


def test_calls_from_threads_take_turns(counter):
    session, given = counter.session(), arguments(0)
    with ThreadPoolExecutor(4) as pool:
        counts = pool.map(lambda _: int(session(*given)[0]), range(400))
    assert sorted(counts) == list(range(11, 411))
    assert session.state["a"][0, 0] == 400


def test_a_refused_argument_leaves_the_state_alone(counter):
    session = counter.session()
    with pytest.raises(ArgumentError):
        session(torch.ones(3, 4), torch.tensor([0, 1]))
    with pytest.raises(tensel.error.TenselError):
        session(torch.ones(2, 4), torch.tensor([0, 6]))
    assert session.state["count"] == 10
    assert not session.state["a"].any()
