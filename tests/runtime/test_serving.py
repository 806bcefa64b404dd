"""A model in a server: many callers, forks, idleness, and its end."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from programs import graph, lookup, n, python, tensor
from systems import resident, with_this_module

import tensel
from tensel import relax
from tensel.error import ArgumentError
from tensel.relax import op
from tensel.runtime.native.loader import support_code


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """Its weights take 16 MB, and so does its arena for 2,000 rows."""
    first, second = (relax.const(np.ones(s, np.float32)) for s in ((64, 2048), (2048, 2048)))
    module = graph(lambda x: op.matmul(op.tanh(op.matmul(x, first)), second), x=tensor(n, 64))
    tensel.compile(module).save(path := tmp_path_factory.mktemp("large") / "model.tsl")
    return path


def test_eight_threads_get_the_bits_of_one_or_their_own_error_in_flat_memory():
    alone, model = tensel.compile(lookup(), threads=1), tensel.compile(lookup(), threads=4)

    def call(number):
        random = np.random.default_rng(number)
        ids = random.integers(50, size=random.integers(600))
        if number % 10:
            assert model(ids).tobytes() == alone(ids).tobytes()
        elif number % 20:
            with pytest.raises(ArgumentError, match=rf"input 'ids'.*\b{50 + number}\b"):
                model(np.append(ids, 50 + number))
        else:
            with pytest.raises(ArgumentError, match="must have rank 1"):
                model(ids[None])

    with ThreadPoolExecutor(8) as callers:
        sizes = []
        for start in range(0, 10_000, 1000):
            list(callers.map(call, range(start, start + 1000)))
            sizes.append(resident())
    # Leaking each result, or each arena of a failed call, would add tens of megabytes.
    assert sizes[-1] - sizes[1] < 8e6


def test_loading_and_dropping_leaves_nothing(tmp_path):
    tensel.compile(lookup(), threads=1).save(path := tmp_path / "model.tsl")
    code = """
        import sys, systems, tensel
        for count in 50, 300:
            for _ in range(count):
                tensel.load(sys.argv[1], threads=1)([1])
            print(systems.resident())
    """
    before, after = map(int, python(code, path, env=with_this_module()).split())
    assert after - before < 1.5e6  # A record of each in LLVM's linker would add twice that.


def test_python_runs_on_during_a_call():
    """The call ends only once another thread has written to its argument."""
    code = """
        import threading, numpy as np, tensel
        from tensel.script import from_source
        model = tensel.compile(from_source('''
        @T.prim_func
        def wait(flags: T.Buffer((2,), "int32"), at: T.Buffer((1,), "int32")):
            while flags[1] == 0:
                flags[at[0]] = flags[at[0]] % 1000 + 1
        '''))
        flags = np.zeros(2, np.int32)
        caller = threading.Thread(target=model, args=(flags, np.zeros(1, np.int32)))
        caller.start()
        while not flags[0]:
            pass
        flags[1] = 1
        caller.join()
        print("ended")
    """
    assert python(code) == "ended"


@pytest.mark.linux
def test_idle_workers_sleep_are_not_pinned_and_end_with_the_model(large):
    code = """
        import os, pickle, sys, time, numpy as np, tensel
        from pathlib import Path

        def threads():
            return set(os.listdir("/proc/self/task"))

        def status(thread, field):
            lines = Path(f"/proc/self/task/{thread}/status").read_text().splitlines()
            return next(line.split()[1] for line in lines if line.startswith(field))

        x, before = np.ones((2000, 64), np.float32), threads()
        tensel.load(sys.argv[1], threads=1)(x[:1])
        memory = int(status(os.getpid(), "VmRSS"))
        model = pickle.loads(pickle.dumps(tensel.load(sys.argv[1], threads=4)))
        kept = model(x)[:1].copy()
        workers = threads() - before
        assert len(workers) == 3
        assert all(os.sched_getaffinity(int(w)) == os.sched_getaffinity(0) for w in workers)
        while any(status(w, "State") != "S" for w in workers):
            time.sleep(0.01)
        switches = [status(w, "voluntary_ctxt") for w in workers]
        time.sleep(0.2)
        assert [status(w, "voluntary_ctxt") for w in workers] == switches
        assert all(status(w, "State") == "S" for w in workers)
        assert int(status(os.getpid(), "VmRSS")) > memory + 30_000
        del model
        while threads() - before:  # The system forgets a thread a moment after it is joined.
            time.sleep(0.01)
        assert int(status(os.getpid(), "VmRSS")) < memory + 4000
        print(np.array_equal(tensel.load(sys.argv[1], threads=4)(x)[:1], kept))
    """
    assert python(code, large) == "True"


@pytest.mark.linux
def test_children_forked_amid_calls_loads_and_drops_get_right_answers(tmp_path):
    tensel.compile(lookup()).save(tmp_path / "model.tsl")
    code = """
        import os, signal, sys, threading, numpy as np, tensel
        load = lambda: tensel.load(sys.argv[1], threads=3)
        model, ids, done = load(), np.arange(3000) % 50, threading.Event()
        expected, wrong = model(ids).tobytes(), []

        def keep_calling(find):
            while not done.is_set():
                if find()(ids).tobytes() != expected:
                    wrong.append(find)

        callers = [threading.Thread(target=keep_calling, args=[f]) for f in (load, lambda: model)]
        for each in callers:
            each.start()
        for _ in range(40):
            if not (child := os.fork()):
                signal.alarm(20)
                os._exit(any(m(ids).tobytes() != expected for m in (model, load(), model)))
            wrong += filter(None, [os.waitpid(child, 0)[1]])
        done.set()
        print(wrong)
    """
    assert python(code, tmp_path / "model.tsl") == "[]"


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/a/b", {"a/b/cpu.max": "800000 100000", "a/cpu.max": "10000 100000"}, 1),
        (
            "5:cpuset:/x\n4:cpu,cpuacct:/docker/x\n0::/",
            {"cpu/cpu.cfs_quota_us": "300000\n", "cpu/cpu.cfs_period_us": "100000\n"},
            3,
        ),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
    ],
)
@pytest.mark.linux
def test_a_containers_quota_bounds_the_threads(groups, files, expected, tmp_path):
    named = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {"proc/self/cgroup": groups, **named}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert support_code().limit_by_cpu_quota(bytes(tmp_path), 64) == expected


@pytest.mark.linux
def test_the_default_is_the_least_of_the_affinity_and_the_quotas(large, monkeypatch, tmp_path):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(6)))
    limit = support_code().limit_by_cpu_quota
    monkeypatch.setattr(
        support_code(), "limit_by_cpu_quota", lambda root, most: limit(bytes(tmp_path) + root, most)
    )
    for folder in "proc/self", "sys/fs/cgroup":
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "proc/self/cgroup").write_text("0::/\n")
    for quota, threads in ("max", 6), (300000, 3), (800000, 6):
        (tmp_path / "sys/fs/cgroup/cpu.max").write_text(f"{quota} 100000")
        assert tensel.load(large).threads == threads
