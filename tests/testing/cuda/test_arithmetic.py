import math
from fractions import Fraction

import numpy as np
import pytest
from testing.cuda.ptx_programs import element, run

INF, NAN = math.inf, math.nan


def evaluate(opcode, result, *sources):
    """Runs one instruction with a thread for each element. A source that is text is a literal."""
    arrays = [np.zeros(len(sources[0]), result)]
    arrays += [each for each in sources if not isinstance(each, str)]
    body = ""
    for i, each in enumerate(arrays):
        body += f".reg .b{each.itemsize * 8} x{i}; {element(i, each.itemsize)}"
        body += f"ld.global.b{each.itemsize * 8} x{i}, [%d0];"
    operands = [f"x{i}" for i in range(len(arrays))] + [s for s in sources if isinstance(s, str)]
    size = arrays[0].itemsize
    body += f"{opcode} {', '.join(operands)}; {element(0, size)} st.global.b{size * 8} [%d0], x0;"
    return run(body, *arrays, threads=len(arrays[0]))


# The opcode, the dtypes of the result and the sources, and rows of a result and its sources.
CASES = [
    ("div.s32", "i4 i4 i4", [(-3, -7, 2), (3, -7, -2), (-(2**30), -(2**31), 2)]),
    ("rem.s16", "i2 i2 i2", [(-1, -7, 2), (1, 7, -2)]),
    ("mul.hi.s64", "i8 i8 i8", [(-1, -1, 5), (2**62, -(2**63), -(2**63))]),
    ("mul.hi.u64", "u8 u8 u8", [(2**64 - 2, 2**64 - 1, 2**64 - 1)]),
    ("mad.wide.s32", "i8 i4 i4 i8", [(1 - 2**40, -(2**20), 2**20, 1)]),
    ("shr.s32", "i4 i4 u4", [(-1, -8, 200), (-2, -8, 2), (0, 8, 32)]),
    ("shl.b16", "u2 u2 u4", [(0, 1, 65536), (0x8000, 3, 15)]),
    ("bfe.s32", "i4 i4 u4 u4", [(-2, 0xE0, 4, 4), (0, -1, 4, 0), (-8, -(2**31), 28, 9)]),
    ("bfe.u64", "u8 u8 u4 u4", [(15, 2**64 - 1, 60, 9), (0, 2**64 - 1, 64, 9)]),
    ("bfi.b32", "u4 u4 u4 u4 u4", [(0xF5F, 0x35, 0xFFF, 4, 4), (7, 1, 7, 32, 4)]),
    ("prmt.b32", "u4 u4 u4 u4", [(0xFF0088C4, 0x44332211, 0x887766C4, 0xF874)]),
    ("shf.l.wrap.b32", "u4 u4 u4 u4", [(0x1F, 0xF0000000, 1, 36), (1, 2, 1, 0)]),
    ("shf.r.clamp.b32", "u4 u4 u4 u4", [(1, 2, 1, 99)]),
    ("clz.b64", "u4 u8", [(64, 0), (23, 2**40 + 1)]),
    ("popc.b32", "u4 u4", [(9, 0x800000FF)]),
    ("brev.b32", "u4 u4", [(0xC0000010, 0x08000003)]),
    ("cvt.s32.s8", "i4 u2", [(-128, 0x180)]),
    ("cvt.sat.u16.s32", "u2 i4", [(0, -5), (65535, 70000)]),
    ("cvt.rzi.s32.f32", "i4 f4", [(-1, -1.9), (2**31 - 1, 3e9), (-(2**31), -INF), (0, NAN)]),
    ("cvt.rni.u64.f64", "u8 f8", [(2, 2.5), (0, -3), (2**64 - 1, 2.0**64)]),
    ("cvt.rmi.f32.f32", "f4 f4", [(-2, -1.5)]),
    ("cvt.rn.f32.s64", "f4 i8", [(2**60 + 2**37, 2**60 + 2**36 + 1)]),
    ("cvt.rz.f64.u64", "f8 u8", [(2**64 - 2**11, 2**64 - 1)]),
    ("cvt.rn.bf16.f64", "u2 f8", [(0x3F81, 1 + 2**-8 + 2**-40), (0x3F80, 1 + 2**-8)]),
    ("cvt.rz.f16.f32", "f2 f4", [(65504, 1e9), (INF, INF), (2**-24, 1.9 * 2**-24)]),
    ("cvt.rn.bf16x2.f32", "u4 f4 f4", [(0x3F80C000, 1, -2), (0x7FFF0000, NAN, 0)]),
    ("cvt.sat.f32.f32", "f4 f4", [(0, NAN), (1, 7), (0.5, 0.5)]),
    ("add.rp.f32", "f4 f4 f4", [(1 + 2**-23, 1, 2**-100)]),
    ("add.rm.f32", "f4 f4 f4", [(-0.0, 1, -1), (1 - 2**-24, 1, -(2**-100))]),
    ("mul.ftz.f32", "f4 f4 f4", [(-0.0, -(2**-130), 2**20)]),
    ("add.rn.f16x2", "u4 u4 u4", [(0x40004400, 0x3C004000, 0x3C004000)]),
    # The product is a midpoint of float32, and the addend is lost in float64.
    ("fma.rn.f32", "f4 f4 f4 f4", [(1 + 2**-11 + 2**-23, 1 + 2**-12, 1 + 2**-12, 2**-80)]),
    ("fma.rn.f64", "f8 f8 f8 f8", [(2.0**1023, 2.0**1023, 2, -(2.0**1023)), (-0.0, -0.0, 1, -0.0)]),
    ("fma.rn.f32", "f4 f4 f4 f4", [(2**-130 + 2**-149, 2**-75 + 2**-98, 2**-75, 2**-130)]),
    ("fma.rn.f32", "u4 f4 f4 f4", [(0x7FFFFFFF, INF, 0, 1), (0x7FFFFFFF, 1, 1, NAN)]),
    ("min.f32", "f4 f4 f4", [(1, NAN, 1), (-0.0, 0.0, -0.0), (-0.0, -0.0, 0.0)]),
    ("max.NaN.f32", "f4 f4 f4", [(NAN, NAN, 1), (NAN, 1, NAN), (0.0, -0.0, 0.0)]),
    ("copysign.f64", "f8 f8 f8", [(-3, -1, 3)]),
    ("rcp.rn.f32", "f4 f4", [(0.25, 4), (-INF, -0.0)]),
    ("ex2.approx.f32", "f4 f4", [(8, 3), (0, -INF)]),
]


@pytest.mark.parametrize(("opcode", "dtypes", "rows"), CASES, ids=[each[0] for each in CASES])
def test_an_instruction_at_its_edge_cases(opcode, dtypes, rows):
    columns = zip(zip(*rows, strict=True), dtypes.split(), strict=True)
    expected, *sources = (np.array(*each) for each in columns)
    # Text tells the zeros apart, and makes NaN equal to itself.
    assert repr(evaluate(opcode, expected.dtype, *sources).tolist()) == repr(expected.tolist())


def test_lop3_follows_its_truth_table():
    a, b, c = np.random.default_rng(0).integers(2**32, size=(3, 32), dtype=np.uint32)
    table = str(0xF0 & ~0xCC ^ 0xAA)
    np.testing.assert_array_equal(evaluate("lop3.b32", "u4", a, b, c, table), a & ~b ^ c)


def test_fma_of_float64_rounds_once():
    random = np.random.default_rng(0)
    a, b = random.standard_normal((2, 512))
    c = -a * b * (1 + random.integers(-2, 3, 512) * 2.0 ** random.integers(-53, 9, 512))
    exact = [Fraction(x) * Fraction(y) + Fraction(z) for x, y, z in zip(a, b, c, strict=True)]
    assert evaluate("fma.rn.f64", "f8", a, b, c).tolist() == [float(each) for each in exact]


@pytest.mark.parametrize(
    ("test", "expected"),
    [
        ("setp.ne.f32 %p0, %r1, 0f3F800000", [1, 0, 1, 0]),
        ("setp.neu.f32 %p0, %r1, 0f3F800000", [1, 0, 1, 1]),
        ("setp.ltu.f32 %p1|%p0, %r1, 0f3F800000", [0, 1, 1, 0]),
        ("testp.finite.f32 %p0, %r1", [1, 1, 0, 0]),
    ],
)
def test_predicates_of_floats(test, expected):
    body = f"""{element(0)} ld.global.f32 %r1, [%d0]; {test};
        selp.f32 %r1, 0f3F800000, 0f00000000, %p0; st.global.f32 [%d0], %r1;"""
    assert run(body, np.array([0, 1, INF, NAN], "f4"), threads=4).tolist() == expected


def test_mov_packs_and_unpacks():
    body = f"""{element(0)} ld.global.b32 %r1, [%d0];
        mov.b32 {{%h0, %h1}}, %r1; mov.b32 %r1, {{%h1, %h0}}; st.global.b32 [%d0], %r1;"""
    assert run(body, np.array([1, 2], "u2"), threads=1).tolist() == [2, 1]
