"""Each operator's gradient, compiled with symbolic sizes, agrees with finite differences."""

import re
from functools import lru_cache
from pathlib import Path

import numpy as np
import pytest
from relax.op.case import Case, T, m, n
from relax.op.cases import CASES
from relax.op.layer_cases import case, finite

import tensel
from tensel import relax
from tensel.error import UnsupportedError
from tensel.ir import dtype as dtypes
from tensel.relax import op
from tensel.relax.op.adjoints import pullback
from tensel.relax.op.definition import definition_of, evaluate, fields_of
from tensel.relax.renaming import with_new_variables

STEP, BATCH = 1e-6, 16
# Where these are smooth.
RANGES = {
    **dict.fromkeys(["asin", "acos", "atanh", "tan"], (-0.9, 0.9)),
    **dict.fromkeys(["log", "log1p", "sqrt", "rsqrt", "power", "acosh"], (1.1, 3)),
}
MORE = [
    case(op.nn.conv2d, finite(n, 6, m + 2, 4), finite(10, 3, 3, 2), padding=(1, 0), groups=2),
    case(op.nn.conv2d, finite(n, 4, 7, m + 3), finite(4, 1, 3, 3), strides=2, groups=4),
    case(op.nn.conv1d, finite(n, 2, m + 1), finite(3, 2, 2), padding=3),
    case(
        op.nn.conv1d_transpose, finite(n, 2, m + 1), finite(2, 3, 2), output_padding=2, dilation=3
    ),
    case(op.nn.max_pool1d, T((n, 2, m + 6)), pool_size=6),
    case(op.nn.adaptive_avg_pool1d, T((n, 2, 6)), output_size=3),
    Case(op.matmul, T((2, n, m)), T((m,))),
    Case(op.matmul, T((m,)), T((2, m, n))),
    Case(op.matmul, T((2, n, m)), T((m, 3))),
    Case(lambda x: op.split(x, [3, 1], 1), T()),
    Case(lambda x: op.multiply(x, x), T()),
    Case(lambda x: op.nn.attention(x, x, x), T((2, n, 2, m + 1))),
    Case(lambda x: op.cumprod(x, 1), T((2, 4), values=[[2, 0, 3, 0], [1, 2, 3, 0]])),
    Case(lambda x: op.prod(x, 1), T((3, 3), values=[[2, 0, 3], [0, 2, 0], [1, 2, 3]])),
]


def in_float64(given):
    """The case on float64 in place of all its floats, or with no floats at all, of its integers."""
    has_floats = any(dtypes.is_float(each.dtype) for each in given.operands)
    operands = [
        each._replace(dtype="float64") if dtypes.is_float(each.dtype) or not has_floats else each
        for each in given.operands
    ]
    try:
        found = Case(given.build, *operands, sizes=given.sizes)
        call = found.call()[1]
        results = fields_of(definition_of(call).infer(call, None))
    except tensel.TenselError:
        return None
    is_new = has_floats or not any(each.name == given.name for each in WITH_FLOATS)
    return found if is_new and operands and results[0].dtype == "float64" else None


def module_of(given):
    """From the operands, the adjoints and the sizes, to the gradients that have a rule."""
    params, call = given.call()
    info = definition_of(call).infer(call, None)
    sizes, builder = relax.Var("sizes", relax.TensorStructInfo([n, m])), relax.BlockBuilder()
    adjoints = [relax.Var(f"g{i}", each) for i, each in enumerate(fields_of(info))]
    whole = relax.Tuple(adjoints) if isinstance(info, relax.TupleStructInfo) else adjoints[0]
    with builder.function("main", [*params, *adjoints, sizes]):
        with builder.dataflow():
            wanted = [params[at] for at in with_rules(given)]
            pairs = zip(pullback(call, whole, wanted), wanted, strict=True)
            result = builder.emit_output([share or op.zeros_like(x) for share, x in pairs])
        builder.emit_func_output(result)
    return builder.get()


def with_rules(given):
    """The positions of the float operands that have a gradient."""
    params, call = given.call()
    info, found = definition_of(call).infer(call, None), []
    is_sized = all(each.shape is not None for each in fields_of(info))
    for position, param in enumerate(params):
        if param.struct_info.dtype == "float64" and is_sized:
            try:
                pullback(call, relax.Var("g", info), [param])
            except UnsupportedError:
                continue
            found.append(position)
    return found


WITH_FLOATS = [each for each in CASES if any(dtypes.is_float(x.dtype) for x in each.operands)]
FLOAT_CASES = [each for each in map(in_float64, CASES + MORE) if each is not None]
# `no_grad` is meant to differ from its differences.
CHECKED = [each for each in FLOAT_CASES if with_rules(each) and "no_grad" not in each.name]


@lru_cache(maxsize=1)
def compiled_batch(number):
    functions = {
        f"f{at}": with_new_variables(module_of(each)["main"]).with_attr("global_symbol", f"f{at}")
        for at, each in enumerate(CHECKED[number * BATCH :][:BATCH])
    }
    return tensel.compile(tensel.IRModule(functions))


def smooth_arrays(given, sizes, random):
    low, high = RANGES.get(given.name.removeprefix("relax."), (-2, 2))
    return [
        random.uniform(low, high, array.shape)
        if array.dtype == np.float64 and spec.values != "positive" and type(spec.values) is not list
        else array
        for spec, array in zip(given.operands, given.arrays(sizes), strict=True)
    ]


@pytest.mark.parametrize("given", CHECKED, ids=lambda each: each.name)
def test_gradient_agrees_with_finite_differences(given):
    number, position = divmod(CHECKED.index(given), BATCH)
    model = compiled_batch(number)[f"f{position}"]
    for sizes in given.sizes:
        random = np.random.default_rng(sizes)
        arrays = smooth_arrays(given, sizes, random)

        def forward(arrays, sizes=sizes):
            call, operands = given.numpy_operands(sizes, arrays)
            return evaluate(definition_of(call), operands, definition_of(call).infer(call, None))

        adjoints = [random.normal(size=each.shape).astype(each.dtype) for each in forward(arrays)]
        found = model(*arrays, *adjoints, np.zeros(sizes, np.float32))
        for at, gradient in zip(with_rules(given), found, strict=True):
            assert gradient.shape == arrays[at].shape
            direction = random.normal(size=gradient.shape)
            above, below = (
                forward([*arrays[:at], arrays[at] + step * direction, *arrays[at + 1 :]])
                for step in (STEP, -STEP)
            )
            with np.errstate(invalid="ignore"):
                changes = [np.where(a == b, 0, a - b) for a, b in zip(above, below, strict=True)]
            wanted = sum(np.sum(a * b) for a, b in zip(adjoints, changes, strict=True)) / (2 * STEP)
            if not np.isnan(wanted):  # Such as the mean of nothing.
                assert np.sum(gradient * direction) == pytest.approx(wanted, 1e-6, 1e-6), (
                    sizes,
                    at,
                )


def test_the_manual_lists_the_operators_that_lack_a_gradient():
    lacking = {
        each.name.removeprefix("relax.")
        for each in FLOAT_CASES
        if len(with_rules(each)) < sum(x.dtype == "float64" for x in each.operands)
    }
    page = (Path(__file__).parents[3] / "docs/guides/training.md").read_text()
    section = page.partition("## Operators without a gradient")[2].partition("\n## ")[0]
    assert lacking == set(re.findall(r"`([\w.]+)`", section))
