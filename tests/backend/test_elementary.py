"""The formulas of the elementary functions, compiled for this processor."""

import ctypes
import itertools
import re
from functools import cache

import llvmlite.binding as llvm
import mpmath
import numpy as np
import pytest

from tensel import tir
from tensel.backend.llvm import formulas
from tensel.backend.llvm.arithmetic import _LLVM_FUNCTIONS, Arithmetic
from tensel.backend.llvm.compiler import LlvmCompiler
from tensel.backend.llvm.elementary import ELEMENTARY, PERIODIC, call_fmod
from tensel.backend.llvm.text import FunctionText, ModuleText, value_type
from tensel.ir import dtype as dtypes
from tensel.runtime.native.loader import _link
from tensel.target import Target

HOST = Target("host")
pytestmark = [
    pytest.mark.skipif(HOST.is_x86 and "fma" not in HOST.features, reason="needs FMA"),
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
]
each_dtype = pytest.mark.parametrize("dtype", ["float32", "float64"])

LOOP = """define void @run(i64 %count, ptr %out, ptr %xs, ptr %ys) #0 {{
start:
  br label %step
step:
  %i = phi i64 [ 0, %start ], [ %next, %step ]
  %x_at = getelementptr {kind}, ptr %xs, i64 %i
  %y_at = getelementptr {kind}, ptr %ys, i64 %i
  %out_at = getelementptr {kind}, ptr %out, i64 %i
  %x = load {kind}, ptr %x_at, align 4
  %y = load {kind}, ptr %y_at, align 4
  %result = call {kind} @element({kind} %x, {kind} %y)
  store {kind} %result, ptr %out_at, align 4
  %next = add i64 %i, 1
  %more = icmp ult i64 %next, %count
  br i1 %more, label %step, label %done
done:
  ret void
}}"""


@cache
def compiled(name, dtype):
    module, kind = ModuleText(HOST), value_type(dtype)
    writer = Arithmetic(FunctionText(module))
    x, y = writer.given("%x", dtype), writer.given("%y", dtype)
    if name == "fmod":
        result = call_fmod(writer, x, y)
    elif name in PERIODIC and dtypes.lanes(dtype) > 1:
        result = writer.value(getattr(tir, name)(x))
    else:
        result = writer.value(ELEMENTARY[name](*([x, y] if name == "pow" else [x])))
    writer.text.finish("element", kind, [f"{kind} %x", f"{kind} %y"], f"ret {kind} {result}")
    module.add("run", LOOP.format(kind=kind))
    source = module.finish()
    is_periodic_vector = name in PERIODIC and dtypes.lanes(dtype) > 1
    library = ("elementary", name, f"{name}f") if is_periodic_vector else ()
    assert set(re.findall(r"call [^@]*@(\w+)", source)) <= {"llvm", "element", "fmod", *library}
    llvm.initialize_native_target()
    with LlvmCompiler(HOST) as compiler:
        compiler.start(source)
        return _link(compiler.results(), ["run"], {})


def evaluate(name, *operands, lanes=1):
    size, dtype = operands[0].size, operands[0].dtype
    groups = -(-size // lanes)
    x, y = (np.resize(each, groups * lanes) for each in (operands[0], operands[-1]))
    out = np.empty_like(x)
    address = compiled(name, dtypes.with_lanes(dtype.name, lanes))["run"]
    run = ctypes.CFUNCTYPE(None, ctypes.c_int64, *[ctypes.c_void_p] * 3)(address)
    run(groups, out.ctypes.data, x.ctypes.data, y.ctypes.data)
    return out[:size]


def erf(x):
    with mpmath.workprec(80):
        exact = [mpmath.erf(float(each)) for each in x]
        values = np.array([np.longdouble(mpmath.nstr(each, 22)) for each in exact])
    return np.copysign(values, x)


def reference(name, *operands):
    """The result in long double, which has at least 11 bits more than a float64."""
    name = name.removesuffix("_below_zero")
    return (erf if name == "erf" else getattr(np, name))(*map(np.longdouble, operands))


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, expected)
    numbers = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(actual[numbers]), np.signbit(expected[numbers]))


def from_library(name, x):
    kind = np.ctypeslib.as_ctypes_type(x.dtype)
    symbol = name + "f" * (x.dtype == np.float32), ctypes.CDLL(None)
    return np.array(list(map(ctypes.CFUNCTYPE(kind, kind)(symbol), x.tolist())), x.dtype)


def errors_in_ulps(name, *operands):
    """Also checks that zeros, infinities and NaNs are C's, and that vectors agree with scalars."""
    actual, exact = evaluate(name, *operands), reference(name, *operands)
    in_vectors = evaluate(name, *operands, lanes=4)
    # A vector leaves its huge angles to the C library, and its other lanes must not notice.
    is_huge = np.abs(operands[0]) > (2**16 if actual.dtype == np.float32 else 2**40)
    by_library = is_huge & (name in PERIODIC)
    assert_same(in_vectors[~by_library], actual[~by_library])
    if by_library.any():
        assert_same(in_vectors[by_library], from_library(name, operands[0][by_library]))
    rounded, info = exact.astype(actual.dtype), np.finfo(actual.dtype)
    special = ~np.isfinite(rounded) | (np.abs(exact) < np.longdouble(info.smallest_subnormal) / 4)
    assert_same(actual[special], rounded[special])
    exponent = np.maximum(np.frexp(exact)[1] - 1, info.minexp) - info.nmant
    return np.where(special, 0, np.ldexp(np.abs(actual - exact), -exponent))


def bit_patterns(random, dtype, count):
    return np.frombuffer(random.bytes(count * np.dtype(dtype).itemsize), dtype)


def special_values(dtype):
    info = np.finfo(dtype)
    values = [0, 0.5, 1, 1.5, 2, 3, 6, 1 / info.eps + 1, 2 / info.eps, info.eps, np.inf, np.nan]
    values = np.array([*values, info.smallest_subnormal, info.tiny, info.max], dtype)
    return np.concatenate([values, -values])


def with_neighbours(x):
    return np.concatenate([x, np.nextafter(x, np.inf), np.nextafter(x, -np.inf)])


def samples(dtype, count):
    """Bit patterns from all over, the ranges where functions curve, and the edges of each case."""
    random, info = np.random.default_rng(0), np.finfo(dtype)
    small = np.exp2(random.uniform(-info.nmant - 3, 0, count)) * random.choice([-1, 1], count)
    overflow = np.log(info.max)
    edges = [overflow, overflow + np.log(2), np.log(info.tiny), np.log(info.smallest_subnormal)]
    parts = [
        bit_patterns(random, dtype, count),
        *(random.uniform(-limit, limit, count) for limit in (1, 3, 20, 1.2 * overflow)),
        *(small, 1 + small, small - 1, 1 / small, small * info.tiny),
        with_neighbours(np.concatenate([special_values(dtype), edges], dtype=dtype)),
    ]
    return np.concatenate(parts, dtype=dtype)


def test_every_intrinsic_without_an_instruction_has_a_formula():
    others = {*_LLVM_FUNCTIONS, *formulas.FOR_ANY_FLOAT}
    assert set(ELEMENTARY) == {*tir.op.FLOAT_FUNCTIONS, "pow"} - others


@each_dtype
@pytest.mark.parametrize("name", [name for name in ELEMENTARY if name != "pow"])
def test_functions_are_within_two_ulps(name, dtype):
    assert errors_in_ulps(name, samples(dtype, 300 if name == "erf" else 5000)).max() <= 2


def test_an_operand_that_is_a_product_is_rounded_first():
    writer = Arithmetic(FunctionText(ModuleText(HOST)))
    x, y = writer.given("%x", "float32"), writer.given("%y", "float32")
    writer.value(ELEMENTARY["log1p"](x * y))
    writer.text.finish("element", "void", [], "ret void")
    uses = [line for line in writer.text.module.finish().splitlines() if "%y" in line]
    assert [line.partition(" = ")[2] for line in uses] == ["fmul float %x, %y"]


def next_to_multiples_of_half_pi(dtype):
    """For each exponent, a float that is as near to a multiple of pi / 2 as any of its size.

    Its significand is the denominator of a convergent of the continued fraction of 2^e 2 / pi.
    """
    info, found = np.finfo(dtype), []
    with mpmath.workprec(1400):
        digits = int(2**1300 * 2 / mpmath.pi)
    for exponent in range(-info.nmant, info.maxexp - info.nmant):
        a = 2 ** (1300 - exponent)
        b, best, following = digits % a, 0, 1
        while following < 2 ** (info.nmant + 1):
            a, b, best, following = b, a % b, following, a // b * following + best
        found.append(np.ldexp(float(best), exponent))
    return np.array(found, dtype)


@each_dtype
@pytest.mark.parametrize("name", ["sin", "cos", "tan"])
def test_argument_reduction_survives_the_worst_cancellation(name, dtype):
    multiples = (np.arange(1, 50_000) * (np.pi / 2)).astype(dtype)
    x = np.concatenate([next_to_multiples_of_half_pi(dtype), multiples])
    assert errors_in_ulps(name, x).max() <= 2


def special_pairs(dtype):
    return np.array(list(itertools.product(with_neighbours(special_values(dtype)), repeat=2))).T


def power_samples(dtype, count):
    """Bases of all sizes, with exponents that spread the results over the whole range."""
    random, x = np.random.default_rng(1), samples(dtype, count)
    y = random.uniform(-1.2, 1.05, x.size) * np.log(np.finfo(dtype).max) / np.log(np.abs(x))
    return x, np.where(x < 0, np.round(y), y).astype(dtype)


@each_dtype
def test_powers_are_within_two_ulps(dtype):
    assert errors_in_ulps("pow", *power_samples(dtype, 5000)).max() <= 2
    assert errors_in_ulps("pow", *special_pairs(dtype)).max() <= 2


@each_dtype
def test_powers_that_a_float_holds_are_exact(dtype):
    limit = 2 / np.finfo(dtype).eps
    cases = [(x, y, x**y) for x in range(-300, 300) for y in range(54) if abs(x**y) <= int(limit)]
    cases += [(x * x, 0.5, x) for x in range(2000)] + [(2, y, 2.0**y) for y in range(-149, 128)]
    x, y, expected = np.array(cases, dtype).T
    assert_same(evaluate("pow", x, y), expected)
    x = samples(dtype, 5000)
    assert_same(evaluate("pow", x, np.ones_like(x)), x)


@each_dtype
def test_fmod_is_exact(dtype):
    random, x = np.random.default_rng(2), samples(dtype, 2000)
    multiples = x * random.integers(1, 1000, x.size).astype(dtype)
    nearly_whole = with_neighbours(multiples), np.tile(x, 3)
    for a, b in (x, random.permutation(x)), nearly_whole, special_pairs(dtype):
        assert_same(evaluate("fmod", a, b), np.fmod(a, b))
