"""Branches, loops, sequences and optionals."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
from frontend.graphs import check
from frontend.texts import parsed

import tensel
from tensel.error import ArgumentError
from tensel.frontend import from_onnx


def is_native(model):
    """Whether the model is one function of machine code, whatever its inputs."""
    artifact = tensel.compile(from_onnx(model))._executable.artifact
    return not artifact.programs and bool(artifact.functions["main"].symbol)


def ints(*values):
    return [np.array(value, np.int64) for value in values]


BRANCH = """g (float[n, m] x) => (y) <float zero = {0}> {
    total = ReduceSum<keepdims = 0>(x)
    positive = Greater(total, zero)
    y = If(positive) <
        then_branch = a () => (r) { r = Concat<axis = 1>(x, x) },
        else_branch = b () => (r) { r = Neg(x) }>
}"""


def test_branches_may_differ_in_size():
    check(model := parsed(BRANCH))
    compiled, x = tensel.compile(model), np.ones((2, 3), np.float32)
    assert (compiled(x).shape, compiled(-x).shape) == ((2, 6), (2, 3))
    assert is_native(model)


def test_branches_that_differ_in_rank_specialise():
    compiled = tensel.compile(parsed(BRANCH.replace("Neg(x)", "ReduceMin<keepdims = 0>(x)")))
    x = np.ones((2, 3), np.float32)
    assert [compiled(sign * x).shape for sign in (1, -1, 1, -1)] == [(2, 6), ()] * 2


def test_an_invalid_branch_fails_only_the_calls_that_take_it():
    compiled = tensel.compile(parsed(BRANCH.replace("Neg(x)", "Softmax<axis = 5>(x)")))
    x = np.ones((2, 3), np.float32)
    with pytest.raises(ArgumentError, match="axis 5 is out of range"):
        compiled(-x)
    assert compiled(x).shape == (2, 6)


COUNTING = """g (int64 count, float[n] x) => (y) <float one = {1}> {
    y = Loop(count, "", x) <body = b (int64 i, bool go, v) => (go, w) { w = Add(v, one) }>
}"""


def test_a_loop_counts():
    model, x = tensel.compile(parsed(COUNTING)), np.zeros(1, np.float32)
    assert [model(count, x).item() for count in ints(-3, 0, 1, 1000)] == [0, 0, 1, 1000]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_million_iterations_run_in_flat_memory(tmp_path):
    onnx.save(parsed(COUNTING), tmp_path / "loop.onnx")
    script = """
import re, sys, numpy as np, tensel
model, x = tensel.compile(sys.argv[1]), np.zeros(1000, np.float32)
for count in 10, 1_000_000:
    open("/proc/self/clear_refs", "w").write("5")
    assert (model(np.int64(count), x) == count).all()
    print(re.search("VmHWM:[^0-9]*([0-9]+)", open("/proc/self/status").read())[1])
"""
    command = [sys.executable, "-c", script, tmp_path / "loop.onnx"]
    few, many = map(int, subprocess.check_output(command, text=True).split())
    assert many - few < 1000  # kilobytes: a byte for each iteration


def test_a_loop_stops_on_its_condition_and_collects():
    model = parsed("""g (int64 start) => (last, path)
    <int64 one = {1}, int64 two = {2}, int64 three = {3}> {
        enters = Greater(start, one)
        last, path = Loop("", enters, start) <body = b (int64 i, bool go, v) => (more, w, seen) {
            odd = Mod(v, two)
            is_odd = Equal(odd, one)
            w = If(is_odd) <
                then_branch = t () => (r) { s = Mul(v, three) r = Add(s, one) },
                else_branch = e () => (r) { r = Div(v, two) }>
            more = Greater(w, one)
            seen = Identity(v)
        }>
    }""")
    collatz = tensel.compile(model)
    assert collatz(*ints(6)).path.tolist() == [6, 3, 10, 5, 16, 8, 4, 2]
    assert len(collatz(*ints(27)).path) == 111
    assert collatz(*ints(1)).path.shape == (0,)
    assert is_native(model)


def test_nested_loops_carry_a_tensor_that_grows():
    model = parsed("""g (float[n, m] x) => (y) <int64 two = {2}, bool yes = {1}> {
      shape = Shape<start = 1>(x)
      width = Squeeze(shape)
      y = Loop(two, yes, x) <body = outer (int64 i, bool go, float[a, b] v) => (bool go2, w) {
        go2 = Identity(go)
        w = Loop(width, yes, v) <body = inner (int64 j, bool on, float[c, d] u) => (bool on2, t) {
          on2 = Identity(on)
          f = Cast<to = 1>(j)
          scaled = Mul(x, f)
          t = Concat<axis = 0>(u, scaled)
        }>
      }>
    }""")
    check(model, [{"n": 2, "m": 3}, {"n": 1, "m": 1}, {"n": 3, "m": 0}])
    assert is_native(model)


def test_a_loop_whose_value_gains_a_rank_is_written_out():
    model = parsed("""g (int64 count, float[n] x) => (y) <int64[1] top = {0}> {
      y = Loop(count, "", x) <body = b (int64 i, bool go, v) => (go, w) { w = Unsqueeze(v, top) }>
    }""")
    compiled, x = tensel.compile(model), np.zeros(3, np.float32)
    assert [compiled(count, x).shape for count in ints(2, 0, 1)] == [(1, 1, 3), (3,), (1, 3)]


def test_a_scan_runs_along_any_axis_in_either_direction():
    text = """g (float[n] start, float[n, m] x, float[m, n] z) => (end, a, b) {
      end, a, b = Scan(start, x, z) <num_scan_inputs = 2, scan_input_axes = [1, 0],
        scan_input_directions = [1, 0], scan_output_axes = [-1, 0], scan_output_directions = [0, 1],
        body = step (float[n] s, float[n] p, float[n] q) => (float[n] t, float[n] u, float[n] v) {
          r = Mul(p, q)
          t = Sub(r, s)
          u = Identity(t)
          v = Neg(p)
        }>
    }"""
    check(parsed(text), [{"n": 3, "m": 5}, {"n": 1, "m": 1}, {"n": 17, "m": 2}])


def test_a_sequence_grows_in_a_loop_with_tensors_of_any_size():
    model = parsed("""g (int64 count, int64 at) => (items, one, all)
    <int64 zero = {0}, int64 step = {1}> {
        empty = SequenceEmpty<dtype = 7>()
        items = Loop(count, "", empty) <body = b (int64 i, bool go, s) => (go, t) {
            r = Range(zero, i, step)
            t = SequenceInsert(s, r)
        }>
        one = SequenceAt(items, at)
        all = ConcatFromSequence<axis = 0>(items)
    }""")
    compiled = tensel.compile(model)
    items, one, joined = compiled(*ints(4, -2))
    assert [each.tolist() for each in items] == [[], [0], [0, 1], [0, 1, 2]]
    assert (one.tolist(), joined.tolist()) == ([0, 1], [0, 0, 1, 0, 1, 2])
    with pytest.raises(ArgumentError, match=r"position 4 is outside a sequence of .*4"):
        compiled(*ints(4, 4))
    assert len(compiled(*ints(300, 0)).all) == 299 * 300 // 2


def test_appending_twice_to_one_sequence_gives_two_sequences():
    model = parsed("""g (seq(float[]) s, float[n] x) => (a, b, length) {
        base = SequenceInsert(s, x)
        other = Neg(x)
        a = SequenceInsert(base, x)
        b = SequenceInsert(base, other)
        length = SequenceLength(b)
    }""")
    a, b, length = tensel.compile(model)([np.zeros((4, 2), np.float32)], np.ones(1, np.float32))
    assert (a[0].shape, a[2].tolist(), b[2].tolist(), length) == ((4, 2), [1], [-1], 3)


def test_sequences_are_split_edited_and_joined_at_symbolic_sizes():
    text = """g (float[n, m] x) => (y, z) <int64 two = {2}, int64 first = {0}> {
        parts = SplitToSequence<axis = 1>(x, two)
        head = SequenceAt(parts, first)
        more = SequenceInsert(parts, x, first)
        fewer = SequenceErase(more)
        last = SequenceInsert(fewer, head)
        y = ConcatFromSequence<axis = -1>(last)
        columns = SplitToSequence<axis = 1, keepdims = 0>(x)
        mapped = SequenceMap(columns) <body = f (float[n] c) => (float[n] d) { d = Abs(c) }>
        z = ConcatFromSequence<axis = 0, new_axis = 1>(mapped)
    }"""
    check(parsed(text), [{"n": 3, "m": 5}, {"n": 1, "m": 1}, {"n": 2, "m": 16}])


def test_an_optional_input_may_be_none():
    model = parsed("""g (optional(float[n]) extra, float[n] x) => (y, same) {
        given = OptionalHasElement(extra)
        y = If(given) <
            then_branch = t () => (r) { e = OptionalGetElement(extra) r = Add(x, e) },
            else_branch = e () => (r) { r = Identity(x) }>
        same = Identity(extra)
    }""")
    compiled, x = tensel.compile(model), np.ones(2, np.float32)
    assert compiled(x, x).y.tolist() == [2, 2]
    y, same = compiled(None, x)
    assert (y.tolist(), same) == ([1, 1], None)


def test_local_functions_take_attributes_and_call_one_another():
    model = parsed("""g (float[n] x) => (y) { a = local.Twice<slope = 0.5>(x) y = local.Once(a) }
        <domain: "local", opset_import: ["": 21]>
        Once<alpha: float = 3.0>(v) => (w) { w = LeakyRelu<alpha: float = @alpha>(v) }
        <domain: "local", opset_import: ["": 21, "local": 1]>
        Twice<slope>(v) => (w) {
            u = local.Once<alpha: float = @slope>(v)
            w = local.Once<alpha: float = @slope>(u)
        }""")
    assert tensel.compile(model)(np.array([-8, 5], np.float32)).tolist() == [-6, 5]
