"""The expected layouts are written out element by element, as the PTX manual states them."""

import ctypes
import itertools

import ml_dtypes
import numpy as np
import pytest
from testing.cuda.ptx_programs import (
    assemble,
    current_gpu,
    download,
    element,
    launch,
    load,
    program,
    run,
    upload,
)

from tensel.error import TenselError

DTYPES = {"bf16": ml_dtypes.bfloat16, "f16": np.float16}
TILE = ".extern .shared .align 1024 .b8 tile[];"


def integers(*shape):
    return np.random.default_rng(shape).integers(-8, 9, shape)


def per_thread(threads, count, value):
    """`value(thread, i)` for each element i of each thread's fragment."""
    return np.array([[value(thread, i) for i in range(count)] for thread in range(threads)])


def a_fragments(a):
    def value(t, i):
        return a[
            t // 32 * 16 + t % 32 // 4 + 8 * (i in (2, 3, 6, 7)), t % 4 * 2 + i % 2 + i // 4 * 8
        ]

    return per_thread(2 * len(a), 8, value)


def accumulators(d):
    def value(t, i):
        return d[t // 32 * 16 + t % 32 // 4 + 8 * (i % 4 >= 2), t % 4 * 2 + i % 2 + i // 4 * 8]

    return per_thread(2 * len(d), d.shape[1] // 2, value).astype("f4")


def fill_tile(size, threads):
    """Copies the second array to `tile`."""
    return f"""mul.lo.u32 %r2, %t, 4; mov.u32 %r20, tile;
      fill: mad.wide.u32 %d1, %r2, 1, %a1; ld.global.u32 %r3, [%d1];
        add.u32 %r4, %r20, %r2; st.shared.u32 [%r4], %r3;
        add.u32 %r2, %r2, {4 * threads}; setp.lt.u32 %p0, %r2, {size}; @%p0 bra fill;
        fence.proxy.async; bar.sync 0;"""


@pytest.mark.parametrize("transposed", ["", ".trans"])
@pytest.mark.parametrize("count", [1, 2, 4])
def test_ldmatrix(count, transposed):
    rows, names = np.arange(256, dtype="u2").reshape(32, 8), [f"%r1{i}" for i in range(count)]
    body = f"""{fill_tile(512, 32)} xor.b32 %r2, %t, 31; mad.lo.u32 %r2, %r2, 16, %r20;
        ldmatrix.sync.aligned.m8n8.x{count}{transposed}.shared.b16 {{{", ".join(names)}}}, [%r2];
        {element(0, 4 * count)}"""
    body += "".join(f"st.global.b32 [%d0+{4 * i}], {name};" for i, name in enumerate(names))
    matrices = [each.T if transposed else each for each in rows[::-1].reshape(4, 8, 8)]
    expected = per_thread(32, 2 * count, lambda t, i: matrices[i // 2][t // 4, t % 4 * 2 + i % 2])
    result = run(body, expected * 0, rows, shared=512, declarations=TILE)
    np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize("type_", DTYPES)
def test_mma(type_):
    a, b, c = integers(16, 16), integers(16, 8), integers(8, 16).T
    b_fragments = per_thread(32, 4, lambda t, i: b[t % 4 * 2 + i % 2 + i // 2 * 8, t // 4])
    sums, left, right = "{%r2, %r3, %r4, %r5}", "{%r6, %r7, %r8, %r9}", "{%r10, %r11}"
    body = f"""{element(1, 16)} ld.global.v4.b32 {left}, [%d0];
        {element(2, 8)} ld.global.v2.b32 {right}, [%d0];
        {element(0, 16)} ld.global.v4.b32 {sums}, [%d0];
        mma.sync.aligned.m16n8k16.row.col.f32.{type_}.{type_}.f32 {sums}, {left}, {right}, {sums};
        st.global.v4.b32 [%d0], {sums};"""
    factors = (each.astype(DTYPES[type_]) for each in (a_fragments(a), b_fragments))
    np.testing.assert_array_equal(run(body, accumulators(c), *factors), accumulators(a @ b + c))


def canonical_layout(matrix, span, mn_major, leading, stride):
    """4 KiB that hold a matrix of (M or N) x K, by the manual's table of layouts in CuTe's form."""
    memory, t, pieces = np.zeros(2048), 8, span // 16
    lbo, sbo = leading // 2, stride // 2
    for row, k in itertools.product(*map(range, matrix.shape)):
        if mn_major:
            index = row % t, row // t % pieces, row // t // pieces, k % 8, k // 8
            strides = (1, t, sbo, t, lbo) if span == 16 else (1, t, lbo, pieces * t, sbo)
        else:
            index = row % 8, row // 8, k % t, k // t
            strides = pieces * t, sbo, 1, lbo if span == 16 else t
        byte = 2 * int(np.dot(index, strides))
        memory[(byte ^ (byte >> 7) % pieces << 4) // 2] = matrix[row, k]
    return memory


def wgmma(span=128, mn_major=False, a_in_registers=False, without=None):
    """The result of a 64x16 by 16x32 product, and the expected one."""
    a, b = integers(64, 16), integers(32, 16)
    leading, stride = (2048, 1024) if span > 16 else (128, 512)
    if mn_major and span == 32:
        leading, stride = 1024, 256
    mode = {16: 0, 128: 1, 64: 2, 32: 3}[span]
    # A is K-major with no swizzle, and B follows it.
    memory = [canonical_layout(a, 16, False, 128, 256)]
    memory.append(canonical_layout(b, span, mn_major, leading, stride))
    sums = [f"%r{i}" for i in range(4, 20)]
    body = f"""{fill_tile(8192, 128)} {element(2, 16)} ld.global.v4.b32 {{%r0,%r1,%r2,%r3}}, [%d0];
        shr.u32 %r20, %r20, 4; cvt.u64.u32 %d1, %r20;
        add.u64 %d2, %d1, {256 | leading // 16 << 16 | stride // 16 << 32 | mode << 62};
        add.u64 %d1, %d1, {8 << 16 | 16 << 32};
        wgmma.fence.sync.aligned;
        wgmma.mma_async.sync.aligned.m64n32k16.f32.f16.f16 {{{", ".join(sums)}}},
            {"{%r0,%r1,%r2,%r3}" if a_in_registers else "%d1"}, %d2, 0, 1, -1,
            {"" if a_in_registers else "0,"} {int(mn_major)};
        wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0; {element(0, 64)}"""
    body += "".join(f"st.global.b32 [%d0+{4 * i}], {name};" for i, name in enumerate(sums))
    arrays = np.zeros((128, 16), "f4"), np.array(memory, "f2"), a_fragments(a).astype("f2")
    body = body.replace(without, "") if without else body
    return run(body, *arrays, threads=128, shared=8192, declarations=TILE), accumulators(-a @ b.T)


@pytest.mark.parametrize("mn_major", [False, True])
@pytest.mark.parametrize("span", [16, 32, 64, 128])
def test_wgmma_reads_each_canonical_layout(span, mn_major):
    np.testing.assert_array_equal(*wgmma(span, mn_major))


def test_wgmma_takes_a_from_registers():
    np.testing.assert_array_equal(*wgmma(a_in_registers=True))


@pytest.mark.parametrize(
    ("without", "cause"),
    [
        ("bar.sync 0;", "a race on shared memory"),
        ("fence.proxy.async;", "no fence.proxy.async"),
        ("wgmma.fence.sync.aligned;", "no wgmma.fence"),
        ("wgmma.commit_group.sync.aligned;", "accumulator of a wgmma that has not been waited"),
        ("wgmma.wait_group.sync.aligned 0;", "accumulator of a wgmma that has not been waited"),
    ],
)
def test_wgmma_needs_its_synchronization(without, cause):
    with pytest.raises(TenselError, match=cause):
        wgmma(without=without)


WAIT = "{ .reg .pred p; again: mbarrier.try_wait.parity.shared.b64 p, [full], 0; @!p bra again; }"


def copy_box(tensor, corner, expected_bytes=1024, wait=WAIT):
    """The shared memory after a swizzled box of 8 rows of 64 is copied, through a map by value."""
    rank = tensor.ndim
    body = f""".shared .align 8 .b64 full; setp.eq.u32 %p0, %t, 0;
        @%p0 mbarrier.init.shared.b64 [full], 1; fence.proxy.async; bar.sync 0;
        mov.b64 %d1, map; cvta.param.u64 %d1, %d1;
        @%p0 mbarrier.arrive.expect_tx.shared.b64 _, [full], {expected_bytes};
        @%p0 cp.async.bulk.tensor.{rank}d.shared::cluster.global.mbarrier::complete_tx::bytes
            [tile], [%d1, {{{", ".join(map(str, corner[::-1]))}}}], [full];
        {wait} {wait} mov.u32 %r2, tile; mad.lo.u32 %r2, %t, 16, %r2;
        ld.shared.v2.b64 {{%d1, %d2}}, [%r2];
        {element(0, 16)} st.global.v2.b64 [%d0], {{%d1, %d2}};"""
    assemble(text := program(body, 1, TILE, params=".param .align 64 .b8 map[128]"))
    room, result = np.zeros(192, "u1"), np.zeros((8, 8, 8), "u2")
    encoded = room[-room.ctypes.data % 64 :][:128]
    wide, narrow = ctypes.c_uint64 * 3, ctypes.c_uint * 3
    with current_gpu() as gpu:
        gpu.driver.call(
            "cuTensorMapEncodeTiled",
            *(encoded.ctypes.data, 1, rank, upload(gpu, tensor)),
            *(wide(*tensor.shape[::-1]), wide(*tensor.strides[-2::-1])),
            *(narrow(64, 8, 1), narrow(1, 1, 1), 0, 3, 0, 0),
        )
        address = upload(gpu, result)
        launch(gpu, load(gpu, text), [address], threads=64, shared=1024, by_value=[encoded])
        return download(gpu, address, result)


@pytest.mark.parametrize("rank", [2, 3])
def test_a_bulk_copy_swizzles_its_box_and_fills_it_with_zeros(rank):
    tensor = np.arange(1, 801, dtype="u2").reshape(2, 5, 80)
    result = copy_box(tensor, (1, -1, 24)) if rank == 3 else copy_box(tensor[1], (-1, 24))
    box = np.pad(tensor[1, :, 24:], ((1, 2), (0, 8))).reshape(8, 8, 8)
    for row, piece in itertools.product(range(8), range(8)):
        np.testing.assert_array_equal(result[row, piece ^ row], box[row, piece])


def test_a_bulk_copy_needs_its_wait_and_its_count_of_bytes():
    tensor = np.zeros((8, 64), "u2")
    with pytest.raises(TenselError, match="has not been waited for"):
        copy_box(tensor, (0, 0), wait="bar.sync 0;")
    with pytest.raises(TenselError, match="deadlock"):
        copy_box(tensor, (0, 0), expected_bytes=2048)


def test_an_mbarrier_publishes_only_what_came_before_the_arrival():
    store, arrive = "@%p0 st.shared.u32 [x], 7;", "@%p0 mbarrier.arrive.shared.b64 _, [full];"
    start = """.shared .align 8 .b64 full; .shared .u32 x; setp.eq.u32 %p0, %t, 40;
        @%p0 mbarrier.init.shared.b64 [full], 1; bar.sync 0;"""
    end = f"{WAIT} ld.shared.u32 %r1, [x]; {element(0)} st.global.u32 [%d0], %r1;"
    assert (run(start + store + arrive + end, threads=64, blocks=2) == 7).all()
    with pytest.raises(TenselError, match="written by thread 40"):
        run(start + arrive + store + end, threads=64)
