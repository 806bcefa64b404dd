"""Answers derived on paper from the specification, for the kinds of fault that compilers ship.

Each model runs twice: with its operands as inputs of symbolic size, which generated code reads,
and as constants, which are folded.
"""

import functools

import numpy as np
import onnx
import pytest
from frontend.graphs import model_of
from numpy import float16, float32, float64, int8, int32, int64, uint8, uint64

import tensel

NAN, INF = np.nan, np.inf
LEAST, MOST, BIG = -(2**63), 2**63 - 1, 2**53


@functools.lru_cache(2)
def compiled(encoded):
    return tensel.compile(onnx.ModelProto.FromString(encoded))


@pytest.fixture(params=["inputs", "constants"])
def expect(request):
    """`expect({nodes: answer}, **operands)`. Of each key's nodes, the last is written without its
    result's name, or with several. A list for an answer has the dtype of the first operand."""

    def check(answers, opset=21, error=0, **operands):
        lines, wanted, dtype = [], {}, next(iter(operands.values())).dtype
        for number, (nodes, answer) in enumerate(answers.items()):
            *steps, last = nodes.split(";")
            parts = answer if isinstance(answer, tuple) else (answer,)
            names = [f"y{number}_{index}" for index in range(len(parts))]
            lines += [*steps, f"{', '.join(names)} = {last}"]
            for name, part in zip(names, parts, strict=True):
                wanted[name] = nodes, np.asarray(part, getattr(part, "dtype", dtype))
        model = model_of(";".join(lines), "", opset, ", ".join(wanted))
        for name, array in operands.items():
            if request.param == "constants":
                model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
            else:
                code = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
                dims = [f"{name}{axis}" for axis in range(array.ndim)]
                model.graph.input.append(onnx.helper.make_tensor_value_info(name, code, dims))
        found = compiled(model.SerializeToString()).run(
            operands if request.param == "inputs" else {}
        )
        for name, (nodes, answer) in wanted.items():
            if error:
                np.testing.assert_allclose(
                    found[name], answer, 0, error, err_msg=nodes, strict=True
                )
            else:
                np.testing.assert_array_equal(found[name], answer, nodes, strict=True)

    return check


def test_negative_steps(expect):
    answers = {
        f"Slice(x, [-1], [{LEAST}], [0], [-1])": [14, 13, 12, 11, 10],
        f"Slice(x, [{MOST}], [-6], [0], [-2])": [14, 12, 10],
        "Slice(x, [-1], [-5], [0], [-2])": [14, 12],  # -5 is position 0, which is left out.
        "Slice(x, [3], [-1], [0], [-1])": [],  # -1 is position 4, not the one before 0.
        "Slice(x, [-9], [-9], [0], [-1])": [10],  # The start is clamped to 0, the end to -1.
        f"Slice(x, [4], [{LEAST}], [0], [{LEAST}])": [14],
        f"Slice(x, [1], [{MOST}], [0], [{MOST}])": [11],
        "Slice(x, start, end, [0], step)": [13, 10],
        "Range(5, -2, -3)": int64([5, 2, -1]),
        "Range(5, 7, -1)": int64([]),
    }
    x = float32([10, 11, 12, 13, 14])
    expect(answers, x=x, start=int64([-2]), end=int64([-99]), step=int64([-3]))


def test_negative_indices(expect):
    answers = {
        "Gather<axis = -1>(x, i)": [[[3], [2]], [[6], [5]]],
        "GatherElements<axis = -1>(x, i)": [[3], [5]],
        "GatherND(x, i)": [[4, 5, 6], [1, 2, 3]],
        "ScatterElements<axis = 1>(x, i, updates)": [[1, 2, 8], [4, 9, 6]],
        "OneHot(i, 3, [0.0, 1.0])": [[[0, 0, 1]], [[0, 1, 0]]],
        "Pad(x, [-1, 1, 0, -2])": [[0, 4]],
        "s = Shape(x); Gather(s, i)": int64([[3], [2]]),
    }
    expect(
        answers,
        x=float32([[1, 2, 3], [4, 5, 6]]),
        i=int64([[-1], [-2]]),
        updates=float32([[8], [9]]),
    )


def test_every_axis_is_padded_by_amounts_that_are_data(expect):
    answers = {
        "Pad(x, pads)": [[[[0, 0]], [[0, 1]]]],
        'Pad<mode = "edge">(x, pads)': [[[[1, 1]]] * 2],
    }
    expect(answers, x=float32([[[[1, 2]]]]), pads=int64([0, 1, 0, 1, 0, 0, 0, -1]))


def test_empty_reductions_give_their_identities(expect):
    answers = {
        "ReduceSum(x, [1])": [[0], [0]],
        "ReduceL2(x, [1])": [[0], [0]],
        "ReduceProd(x, [1])": [[1], [1]],
        "ReduceMax(x, [1])": [[-INF], [-INF]],
        "ReduceMin(x)": [[INF]],
        "ReduceLogSumExp(x, [1])": [[-INF], [-INF]],
        "ReduceMax(x, [0])": np.zeros((1, 0), float32),
        "ReduceMax(i)": int32([-(2**31)]),
        "ReduceMin(i)": int32([2**31 - 1]),
        "ReduceMax(b)": np.array([False]),
        "ReduceMin(b)": np.array([True]),
    }
    expect(answers, x=np.zeros((2, 0), float32), i=int32([]), b=np.zeros(0, bool))


def test_empty_tensors_pass_through(expect):
    answers = {
        "Gemm<transB = 1>(x, x, [5.0, 6.0])": [[5, 6], [5, 6]],  # The product is a sum of nothing.
        "Concat<axis = 1>(x, column, x)": [[1], [2]],
        "Add(x, column)": [[], []],  # 1 broadcasts to 0.
        "Softmax(x)": [[], []],
        "Pad(x, [0, 1, 0, 0], 7.0)": [[7], [7]],
        "Reshape<allowzero = 1>(x, [0, 5])": np.zeros((0, 5), float32),
        "Tile(column, [0, 3])": np.zeros((0, 3), float32),
        "NonZero(x)": int64([[], []]),
        "Size(x)": int64(0),
    }
    expect(answers, x=np.zeros((2, 0), float32), column=float32([[1], [2]]))


@pytest.mark.parametrize("dtype", [int8, int64])
def test_signs_in_integer_division(expect, dtype):
    answers = {
        "Div(a, b)": [3, -3, -3, 3, 0, -3],  # Toward zero.
        "Mod(a, b)": [1, 1, -1, -1, 3, 0],  # The divisor's sign.
        "Mod<fmod = 1>(a, b)": [1, -1, 1, -1, -1, 0],  # The dividend's sign.
        "c = CastLike(4, a); Div(a, c)": [1, -1, 1, -1, 0, 1],  # A shift would give -2 and -1.
        "d = CastLike(-4, a); Mod(a, d)": [-1, -3, -1, -3, -1, -2],
    }
    expect(answers, a=dtype([7, -7, 7, -7, -1, 6]), b=dtype([2, 2, -2, -2, 4, -2]))


def test_signs_in_arithmetic_on_sizes(expect):
    answers = {
        "n = Size(x); a = Sub(n, 10); Div(a, 2)": -3,
        "Mod(a, 4)": 1,
        "Mod<fmod = 1>(a, 4)": -3,
        "Div(n, -2)": -1,
        "Mod(n, -2)": -1,
    }
    expect(answers, x=int64([0, 0, 0]))


def test_int64_does_not_pass_through_a_double(expect):
    answers = {
        "Add(x, 2)": [BIG + 2, BIG + 3, LEAST + 1],
        "Div(x, 3)": [3002399751580330, 3002399751580331, 3074457345618258602],
        "Mod(x, 10)": [2, 3, 7],
        f"Equal(x, {BIG})": np.array([True, False, False]),
        f"Max(x, {BIG + 1})": [BIG + 1, BIG + 1, MOST],
        f"Clip(x, {BIG + 1}, {MOST - 1})": [BIG + 1, BIG + 1, MOST - 1],
        "n = Neg(x); Abs(n)": [BIG, BIG + 1, MOST],
        "two = Slice(x, [0], [2]); ReduceSum(two)": [2 * BIG + 1],
        "ReduceMax(two)": [BIG + 1],
        "ArgMax(two)": [1],
        "CumSum(two, 0)": [BIG, 2 * BIG + 1],
        "Pow(three, 39)": [4052555153018976267],
        f"Range({BIG + 1}, {BIG + 4}, 2)": [BIG + 1, BIG + 3],
        f"Pad(three, [1, 0], {BIG + 1})": [BIG + 1, 3],
        "u = Cast<to = 13>(n); Greater(u, top)": np.array([True, True, False]),
    }
    expect(answers, x=int64([BIG, BIG + 1, MOST]), three=int64([3]), top=uint64([2**63 + 1]))


def test_no_cast_of_a_chain_is_skipped(expect):
    answers = {
        "a = Cast<to = 6>(x); Cast<to = 1>(a)": [-1, 0, 300, 2049],
        "b = Cast<to = 9>(x); Cast<to = 1>(b)": [1, 1, 1, 1],
        "Cast<to = 9>(a)": np.array([True, False, True, True]),
        # From 2048, float16 counts in twos, and a tie goes to the even neighbour.
        "c = Cast<to = 10>(x); Cast<to = 1>(c)": [-1.75, 0.5, 300.5, 2048],
        "d = Cast<to = 16>(x); Cast<to = 1>(d)": [-1.75, 0.5, 300, 2048],
        "e = Cast<to = 2>(a); Cast<to = 6>(e)": int32([255, 0, 44, 1]),
        "f = Cast<to = 3>(e); Cast<to = 7>(f)": int64([-1, 0, 44, 1]),
        "g = Cast<to = 12>(f); Cast<to = 11>(g)": float64([2**32 - 1, 0, 44, 1]),
        "h = Cast<to = 1>(n); Cast<to = 7>(h)": int64([2**24, 2**32]),
        "i = Cast<to = 6>(n); Cast<to = 7>(i)": int64([2**24 + 1, 0]),
        "Cast<to = 9>(n)": np.array([True, True]),
        "Cast<to = 10>(n)": float16([INF, INF]),
        "j = Cast<to = 1>(tiny); Cast<to = 9>(j)": np.array([False, True]),
    }
    x = float32([-1.75, 0.5, 300.5, 2049])
    expect(answers, x=x, n=int64([2**24 + 1, 2**32]), tiny=float64([1e-60, NAN]))


def test_nan_is_neither_lost_nor_spread(expect):
    """ONNX leaves ArgMax to NumPy, for which the first NaN wins."""
    answers = {
        "Relu(x)": [[NAN, 1, 0], [2, NAN, NAN], [0, 5, 4]],
        "Max(x, 3.0)": [[NAN, 3, 3], [3, NAN, NAN], [3, 5, 4]],
        "Min(0.0, x)": [[NAN, 0, -1], [0, NAN, NAN], [-INF, 0, 0]],
        "Clip(x, 0.0, 1.0)": [[NAN, 1, 0], [1, NAN, NAN], [0, 1, 1]],
        "Mul(x, 0.0)": [[NAN, 0, 0], [0, NAN, NAN], [NAN, 0, 0]],
        "Sub(x, x)": [[NAN, 0, 0], [0, NAN, NAN], [NAN, 0, 0]],
        "Equal(x, x)": np.array([[0, 1, 1], [1, 0, 0], [1, 1, 1]], bool),
        "a = Less(x, 2.0); Not(a)": np.array([[1, 0, 0], [1, 1, 1], [0, 1, 1]], bool),
        "ReduceMax(x, [1])": [[NAN], [NAN], [5]],
        "ReduceMin(x, [1])": [[NAN], [NAN], [-INF]],
        "ArgMax<axis = 1>(x)": int64([[0], [1], [1]]),
        "ArgMin<axis = 1, select_last_index = 1>(x)": int64([[0], [2], [0]]),
    }
    expect(answers, x=float32([[NAN, 1, -1], [2, NAN, NAN], [-INF, 5, 4]]))


def test_variance_around_a_large_mean(expect):
    """The mean is 2**14 and the variance 4. A mean of squares, near 2**28, would lose it all."""
    signs = float32([[[-1, 1] * 16]])
    answers = {
        "LayerNormalization<epsilon = 0.0>(x, [1.0])": signs,
        "LayerNormalization<epsilon = 12.0>(x, [1.0])": signs / 2,
        "InstanceNormalization<epsilon = 0.0>(x, [3.0], [1.0])": 3 * signs + 1,
        "GroupNormalization<epsilon = 0.0, num_groups = 1>(x, [1.0], [0.0])": signs,
        "MeanVarianceNormalization<axes = [2]>(x)": signs,
        "m = ReduceMean(x, [2]); d = Sub(x, m); s = Pow(d, 2.0); ReduceMean(s, [2])": [[[4]]],
    }
    expect(answers, error=1e-6, x=2**14 + 2 * signs)


# With these as logits, the shares are in proportion to 1, 3, 3 and 9.
LOGITS = np.log(float32([[[1, 3], [3, 9]]]))


@pytest.mark.parametrize(
    ("opset", "default", "along_one"),
    [
        (11, [[[1 / 16, 3 / 16], [3 / 16, 9 / 16]]], [[[1 / 16, 3 / 16], [3 / 16, 9 / 16]]]),
        (13, [[[1 / 4, 3 / 4], [1 / 4, 3 / 4]]], [[[1 / 4, 1 / 4], [3 / 4, 3 / 4]]]),
    ],
)
def test_softmax_took_all_axes_from_the_second_until_opset_13(expect, opset, default, along_one):
    answers = {
        "Softmax(x)": default,
        "Softmax<axis = 1>(x)": along_one,
        "LogSoftmax(x)": np.log(float32(default)),
        "Hardmax(x)": [[[0, opset == 13], [0, 1]]],
    }
    expect(answers, opset, 1e-6, x=LOGITS)


def test_the_defaults_of_opset_9(expect):
    largest = float(np.finfo(float32).max)
    answers = {
        "Clip(far)": [-largest, 7, largest],  # Its bounds are the finite extremes.
        "Clip<max = 5.0>(far)": [-largest, 5, 5],
        "Squeeze(x)": [[1, 2], [3, 4]],
        "Split(x)": ([[[1, 2]]], [[[3, 4]]]),
        "Split<axis = 2, split = [0, 2]>(x)": (np.zeros((2, 1, 0), float32), [[[1, 2]], [[3, 4]]]),
        "Slice<starts = [1], ends = [9]>(x)": [[[3, 4]]],
        "Flatten(x)": [[1, 2], [3, 4]],
        "ReduceSum(x)": [[[10]]],
        "ArgMax(x)": int64([[[1, 1]]]),
        "TopK<k = 1>(x)": ([[[2]], [[4]]], int64([[[1]], [[1]]])),
        "Pad<pads = [1, 0]>(far)": [0, -INF, 7, INF],
    }
    expect(answers, 9, x=float32([[[1, 2]], [[3, 4]]]), far=float32([-INF, 7, INF]))


def test_the_defaults_of_opset_18(expect):
    answers = {
        "Split<num_outputs = 3>(x)": ([1, 2], [3, 4], [5]),
        "ReduceSum(x, [])": [15],
        "ReduceSum<noop_with_empty_axes = 1>(x, [])": [1, 2, 3, 4, 5],
        "ReduceSumSquare<noop_with_empty_axes = 1>(x, [])": [1, 4, 9, 16, 25],
        "Clip(x, 4.0, 2.0)": [2, 2, 2, 2, 2],  # The upper bound wins.
        "h = Mul(x, 0.5); Round(h)": [0, 1, 2, 2, 2],
    }
    expect(answers, 18, x=float32([1, 2, 3, 4, 5]))


@pytest.mark.parametrize("length", [9, 17, 65])
def test_the_element_just_past_a_vector_counts_and_the_next_does_not(expect, length):
    """The rows are -n to -1, and 1 to n. A lane of zeros would be a greatest or least element."""
    n, total = length, length * (length + 1) // 2
    squares = n * (n + 1) * (2 * n + 1) // 6
    mixed = -n * (n + 1) * (n + 2) // 6  # The sum of -k (n + 1 - k).
    answers = {
        "ReduceSum(x, [1])": [[-total], [total]],
        "ReduceMax(x, [1])": [[-1], [n]],
        "ReduceMin(x, [1])": [[-n], [1]],
        "ArgMax<axis = 1>(x)": int64([[n - 1], [n - 1]]),
        "s = Sign(x); ReduceProd(s, [1])": [[-1], [1]],
        "Gemm<transB = 1>(x, x)": [[squares, mixed], [mixed, squares]],
        "ReduceSum(x, [0])": [list(range(1 - n, n, 2))],
        "Add(bytes, bytes)": uint8([144] * n),
    }
    x = float32([range(-n, 0), range(1, n + 1)])
    expect(answers, x=x, bytes=uint8([200] * n))
