import numpy as np
import pytest
from testing.cuda.ptx_programs import RESULT, element, run

from tensel.error import TenselError
from tensel.testing.cuda import scheduler


@pytest.mark.parametrize("seed", [0, 1])
def test_loops_of_different_lengths_and_early_exits(seed):
    body = f"""
        setp.ge.u32 %p0, %i, 190; @%p0 exit;
        mov.u32 %r1, 0; add.u32 %r2, %i, 1;
      test: setp.eq.u32 %p0, %r2, 1; @%p0 bra done;
        add.u32 %r1, %r1, 1; and.b32 %r3, %r2, 1; setp.eq.u32 %p1, %r3, 1; @%p1 bra odd;
        shr.u32 %r2, %r2, 1; bra test;
      done: bar.sync 0; {RESULT} ret;
      odd: mad.lo.u32 %r2, %r2, 3, 1; bra test;"""

    def collatz(n):
        return 0 if n == 1 else 1 + collatz(3 * n + 1 if n % 2 else n // 2)

    expected = [collatz(i + 1) for i in range(190)] + [0] * 10
    assert run(body, threads=50, blocks=4, seed=seed).tolist() == expected


def test_blocks_run_in_several_chunks():
    result = run(f"mov.u32 %r1, %i; {RESULT}", threads=256, blocks=150)
    np.testing.assert_array_equal(result, np.arange(256 * 150))


def test_a_jump_table():
    body = f"""table: .branchtargets zero, one; brx.idx %t, table;
      zero: mov.u32 %r1, 5; bra done;
      one: mov.u32 %r1, 7;
      done: {RESULT}"""
    assert run(body, threads=2).tolist() == [5, 7]
    with pytest.raises(TenselError, match="index 2 is past the end of the jump table"):
        run(body, threads=3)


def test_a_call_returns_each_thread_to_its_own_site():
    function = """.func (.param .b32 y) triple(.param .b32 x) {
        .reg .b32 %r1; ld.param.b32 %r1, [x]; mul.lo.s32 %r1, %r1, 3;
        st.param.b32 [y], %r1; ret; }"""
    call = """{ .param .b32 a; .param .b32 b; st.param.b32 [a], %t;
        call (b), triple, (a); ld.param.b32 %r1, [b]; }"""
    body = f"""setp.lt.u32 %p0, %t, 2; @%p0 bra low; {call} neg.s32 %r1, %r1; bra done;
      low: {call}
      done: {RESULT}"""
    assert run(body, threads=4, declarations=function).tolist() == [0, 3, -6, -9]


def test_a_generic_address_reaches_each_space():
    body = f""".local .align 4 .b8 depot[8]; .shared .align 4 .b8 s[4];
        st.local.u32 [depot+4], 10; setp.eq.u32 %p0, %t, 1; @%p0 st.shared.u32 [s], 20;
        mov.u64 %d1, depot; cvta.local.u64 %d1, %d1;
        mov.u64 %d2, s; cvta.shared.u64 %d2, %d2; @%p0 sub.u64 %d1, %d2, 4;
        mov.u64 %d2, table; setp.eq.u32 %p0, %t, 2; @%p0 cvta.const.u64 %d1, %d2;
        ld.u32 %r1, [%d1+4]; {RESULT}"""
    table = ".const .align 4 .u32 table[2] = {1, 30};"
    assert run(body, threads=3, declarations=table).tolist() == [10, 20, 30]


@pytest.mark.parametrize("space", ["shared", "local"])
def test_fresh_memory_is_poisoned(space):
    assert (run(f".{space} .u32 x; ld.{space}.u32 %r1, [x]; {RESULT}") == -1).all()


@pytest.mark.parametrize(
    ("access", "cause"),
    [
        ("ld.global.u32 %r1, [%a0+256]", "offset 256 is out of bounds of an allocation of 256"),
        ("st.global.u8 [%a0+-1], 0", "offset -1 is out of bounds"),
        ("ld.global.nc.v2.u32 {%r1, %r2}, [%a0+4]", "misaligned"),
        ("st.shared.u32 [s+8], 0", "out of bounds of every shared variable"),
        ("ld.shared.u32 %r1, [dynamic+16]", "out of bounds of every shared variable"),
        ("ld.local.u32 %r1, [depot+8]", "out of bounds of every local variable"),
        ("trap", "it trapped"),
    ],
)
def test_a_fault_says_where_it_is(access, cause):
    body = f""".shared .align 4 .b8 s[8]; .shared .u32 next; .local .align 4 .b8 depot[8];
        setp.eq.u32 %p0, %i, 37; @%p0 {access};"""
    with pytest.raises(TenselError, match=cause) as error:
        run(body, blocks=2, shared=16, declarations=".extern .shared .align 16 .b8 dynamic[];")
    where = f"kernel k faults at `@%p0 {access}` in block (1, 0, 0), thread (5, 0, 0)"
    assert where in str(error.value)


def test_atomics_take_turns_in_an_order_set_by_the_seed():
    body = f"atom.global.add.u32 %r1, [%a1], 1; {RESULT}"
    arrays = np.zeros(128, "i4"), np.zeros(1, "i4")
    first, again, other = (run(body, *arrays, threads=64, blocks=2, seed=s) for s in (1, 1, 2))
    assert sorted(first) == list(range(128))
    assert first.tolist() == again.tolist() != other.tolist()


def test_the_seed_lets_warps_run_ahead():
    body = f"""st.volatile.global.u32 [%a1], %t; ld.volatile.global.u32 %r1, [%a1]; {RESULT}"""
    arrays = np.zeros(256, "i4"), np.zeros(1, "i4")
    assert len(set(run(body, *arrays, threads=256, seed=0))) == 1
    assert len(set(run(body, *arrays, threads=256, seed=1))) > 1


def test_a_spin_lock_lets_its_holder_go_on():
    body = """spin: atom.global.cas.b32 %r1, [%a0], 0, 1; setp.ne.u32 %p0, %r1, 0; @%p0 bra spin;
        ld.volatile.global.u32 %r1, [%a0+4]; add.u32 %r1, %r1, 1;
        st.volatile.global.u32 [%a0+4], %r1; membar.gl; atom.global.exch.b32 %r1, [%a0], 0;"""
    assert run(body, np.zeros(2, "i4"), threads=3).tolist() == [0, 3]


def test_an_endless_loop_is_a_fault(monkeypatch):
    monkeypatch.setattr(scheduler, "MAX_JUMPS_BACK", 2000)
    with pytest.raises(TenselError, match="deadlock"):
        run("forever: bra forever;")


@pytest.mark.parametrize(
    ("shuffle", "source"),
    [
        ("up.b32 %r1, %t, 3, 0", lambda lane: lane - 3 if lane >= 3 else lane),
        ("down.b32 %r1, %t, 3, 31", lambda lane: lane + 3 if lane < 29 else lane),
        ("down.b32 %r1, %t, 3, 0x181F", lambda lane: lane + 3 if lane % 8 < 5 else lane),
        ("bfly.b32 %r1, %t, 5, 31", lambda lane: lane ^ 5),
        ("idx.b32 %r1, %t, 2, 0x101F", lambda lane: lane // 16 * 16 + 2),
    ],
)
def test_shuffles(shuffle, source):
    result = run(f"shfl.sync.{shuffle}, -1; {RESULT}", threads=64)
    assert result.tolist() == [t // 32 * 32 + source(t % 32) for t in range(64)]


def test_a_ballot():
    body = f"setp.lt.u32 %p0, %t, 35; vote.sync.ballot.b32 %r1, %p0, -1; {RESULT}"
    assert run(body, threads=64).tolist() == [-1] * 32 + [7] * 32


def test_threads_at_different_barriers_deadlock():
    with pytest.raises(TenselError, match="deadlock"):
        run("setp.lt.u32 %p0, %t, 32; @%p0 bar.sync 0; @!%p0 bar.sync 1;", threads=64)


def exchange(distance, after_write, after_read):
    """Each thread writes its slot, reads that of thread `%t ^ distance`, and writes again."""
    return f""".shared .align 4 .b8 s[512]; mov.u32 %r2, s; mad.lo.u32 %r3, %t, 4, %r2;
        xor.b32 %r4, %t, {distance}; mad.lo.u32 %r4, %r4, 4, %r2; shr.u32 %r5, %t, 6;
        st.shared.u32 [%r3], %t; {after_write}
        ld.shared.u32 %r1, [%r4]; {after_read}
        st.shared.u8 [%r3+1], 0; {RESULT}"""


BLOCK, WARP, HALF_BLOCK = "bar.sync 0;", "bar.warp.sync -1;", "barrier.sync %r5, 64;"


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize(("distance", "sync"), [(0, ""), (1, WARP), (32, HALF_BLOCK), (64, BLOCK)])
def test_a_barrier_orders_the_threads_that_it_joins(distance, sync, seed):
    result = run(exchange(distance, sync, sync), threads=128, blocks=2, seed=seed)
    np.testing.assert_array_equal(result, np.arange(256) % 128 ^ distance)


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize(("distance", "too_weak"), [(1, ""), (32, WARP), (64, HALF_BLOCK)])
def test_a_missing_barrier_is_a_race(distance, too_weak, seed):
    for barriers in (too_weak, BLOCK), (BLOCK, too_weak):
        with pytest.raises(TenselError, match="a race on shared memory"):
            run(exchange(distance, *barriers), threads=128, seed=seed)


def test_a_write_races_with_every_earlier_reader():
    for writer in 0, 31:
        with pytest.raises(TenselError, match="writes bytes read by thread"):
            run(f""".shared .u32 s; ld.shared.u32 %r1, [s];
                setp.eq.u32 %p0, %t, {writer}; @%p0 st.shared.u32 [s], 0;""")


def test_two_writes_at_once_race():
    with pytest.raises(TenselError, match="writes the same bytes"):
        run(".shared .u32 s; st.shared.u32 [s], %t;")


def test_shared_atomics_race_only_with_plain_accesses():
    body = f""".shared .u32 s; setp.eq.u32 %p0, %t, 0; @%p0 st.shared.u32 [s], 0; bar.sync 0;
        atom.shared.max.s32 %r1, [s], %t; atom.shared.max.s32 %r1, [s], 5;
        BARRIER ld.shared.u32 %r1, [s]; {RESULT}"""
    assert (run(body.replace("BARRIER", BLOCK)) == 31).all()
    with pytest.raises(TenselError, match="a race on shared memory"):
        run(body.replace("BARRIER", ""))


def copy_async(in_flight):
    return f""".shared .align 16 .b8 s[1024]; mov.u32 %r2, s; mad.lo.u32 %r2, %t, 32, %r2;
        {element(1, 16)} min.u32 %r3, %t, 16;
        cp.async.cg.shared.global [%r2+16], [%a1], 16; cp.async.commit_group;
        cp.async.ca.shared.global [%r2], [%d0], 16, %r3; cp.async.commit_group;
        cp.async.commit_group; cp.async.wait_group {in_flight};
        ld.shared.v2.u64 {{%d1, %d2}}, [%r2];
        {element(0, 16)} st.global.v2.u64 [%d0], {{%d1, %d2}};"""


def test_an_asynchronous_copy_fills_with_zeros_and_needs_its_wait():
    source = np.random.default_rng(0).integers(1, 256, (32, 16), "u1")
    expected = source * (np.arange(16) < np.arange(32)[:, None])
    np.testing.assert_array_equal(run(copy_async(1), source * 0, source), expected)
    with pytest.raises(TenselError, match="has not been waited for"):
        run(copy_async(2), source * 0, source)
