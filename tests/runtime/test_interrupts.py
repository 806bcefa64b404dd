"""Signals during a call. A call that is not ended would run for years, so nothing is timed."""

import textwrap

import onnx.parser
import pytest
from programs import python
from systems import with_this_module

import tensel
from tensel.script import from_source

LOOP = """
<ir_version: 10, opset_import: ["": 21]>
loop (int64 count, float[n] x) => (y) {
    y = Loop(count, "", x) <body = step (int64 i, bool c, v) => (c, w) { w = Neg(v) }>
}
"""

# Its loop has no kernel, and its scalars keep it off the short way into native code.
SPIN = """
@I.ir_module
class Module:
    @R.function
    def spin(x: R.Tensor(("n",), "float32")) -> R.Tensor(("n",), "float32"):
        return Module.spin(x)

    @R.function
    def double(x: R.Tensor(("n",), "float32"), unused: R.Prim("int64")):
        return x + x

    @R.function
    def main(x: R.Tensor(("n",), "float32"), unused: R.Prim("int64")):
        return Module.spin(x + x)
"""

START = """
import os, signal, sys, threading, numpy as np, tensel
from systems import Alarm, resident
loop, spin = (tensel.load(f"{sys.argv[1]}/{name}.tsl", threads=2) for name in ("loop", "spin"))
x, FOR_EVER = np.ones(2**20, np.float32), 2**62

def is_interrupted(call, *args, after=0.01):
    try:
        Alarm(signal.default_int_handler, after).start()
        while True:
            call(*args)
    except KeyboardInterrupt:
        return True
"""


@pytest.fixture(scope="module")
def printed_by(tmp_path_factory):
    folder = tmp_path_factory.mktemp("interrupts")
    tensel.compile(onnx.parser.parse_model(LOOP)).save(folder / "loop.tsl")
    tensel.compile(from_source(SPIN)).save(folder / "spin.tsl")
    return lambda code: python(START + textwrap.dedent(code), folder, env=with_this_module())


def test_an_interrupt_ends_a_call_frees_its_memory_and_leaves_the_model_usable(printed_by):
    code = """
        sizes = []
        for _ in range(8):
            assert is_interrupted(loop, np.array(FOR_EVER), x)
            assert is_interrupted(loop, FOR_EVER, x)
            assert is_interrupted(spin, x, 0)
            sizes.append(resident())
        assert max(sizes) - sizes[0] < 4 * x.nbytes
        print(set(loop(3, x).tolist()))
    """
    assert printed_by(code) == "{-1.0}"


def test_an_interrupt_during_the_last_kernel_does_not_leak_the_result(printed_by):
    code = """
        spin["double"](x, 0)
        before = resident()
        for _ in range(60):
            assert is_interrupted(spin["double"], x, 0, after=0.003)
        print((resident() - before) // x.nbytes)
    """
    assert int(printed_by(code)) < 4


def test_a_handler_that_returns_lets_the_call_go_on_and_may_call_the_model(printed_by):
    code = """
        seen = []

        def handle(number, frame):
            seen.append(float(loop(len(seen), x)[0]))
            if len(seen) == 3:
                raise TimeoutError
            Alarm(handle, 0.01).start()

        try:
            Alarm(handle, 0.01).start()
            loop(FOR_EVER, x)
        except TimeoutError:
            print(seen)

        # Calls grow longer until one has been through the handler several times.
        alarm = Alarm(lambda *_: seen.append(None), 0.001, repeats=True).start()
        for power in range(1, 60):
            seen.clear()
            assert (loop(np.array(2**power + 1), x) == -1).all()
            if len(seen) > 5:
                break
        alarm.stop()
    """
    assert printed_by(code) == "[1.0, -1.0, 1.0]"


def test_calls_on_other_threads_go_on(printed_by):
    code = """
        other = threading.Thread(target=spin, args=(x, 0), daemon=True)
        other.start()
        for _ in range(3):
            assert is_interrupted(spin, x, 0)
        print(other.is_alive(), flush=True)
        os._exit(0)
    """
    assert printed_by(code) == "True"


@pytest.mark.linux
def test_the_thread_that_forked_takes_interrupts_in_the_child(printed_by):
    code = """
        import resource

        def fork():
            if not (child := os.fork()):
                resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
                os._exit(7 * is_interrupted(spin, x, 0))
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))

        (thread := threading.Thread(target=fork)).start()
        thread.join()
    """
    assert printed_by(code) == "7"


def test_a_call_that_has_written_to_its_state_ends_too_and_is_undone():
    code = """
        import signal, numpy as np, tensel
        from systems import Alarm
        from tensel.runtime import Model
        from tensel.runtime.rng_keys import Keys
        from tensel.runtime.state import Stateful
        from tensel.script import from_source

        module = from_source('''
        @I.ir_module
        class Module:
            @R.function(private=True)
            def spin(x: R.Tensor((), "float32")) -> R.Tensor((), "float32"):
                return Module.spin(x)

            @R.function
            def main(at: R.Tensor((1,), "int64"), cache: R.Tensor((64,), "float32")):
                written = R.index_put(cache, (at,), R.const([7.0], "float32"))
                never = Module.spin(R.sum(written))
                results = (never, written)
                return results
        ''')
        attributes = {"state": ["cache"], "output_names": ["never", "written"]}
        module["main"] = module["main"].with_attrs(attributes)
        state = {"cache": np.zeros(64, np.float32)}
        model = Model(Stateful(tensel.compile(module)._executable, state), Keys(0))

        def handle(number, frame):
            if model.state["cache"][3] == 7:
                signal.signal(signal.SIGINT, lambda *_: None)
                raise KeyboardInterrupt

        alarm = Alarm(handle, 0.01, repeats=True).start()
        try:
            model([3])
        except KeyboardInterrupt:
            alarm.stop()
            print(model.state["cache"].max())
    """
    assert python(code, env=with_this_module()) == "0.0"
