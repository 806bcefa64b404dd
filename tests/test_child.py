"""Each test runs a new interpreter, since one that has the compiler already uses no child."""

import hashlib
import signal
import subprocess
import sys
import time
from pathlib import Path

import onnx
import onnx.parser
import pytest
from programs import normal, python

import tensel

X = normal(3, 40)
START = """
        import os, sys, warnings, numpy as np, tensel
        x = np.random.default_rng(0).standard_normal((3, 40)).astype(np.float32)
        here = lambda: "tensel.driver" in sys.modules"""


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(nodes="y = Tanh(z)", more="", columns=70, is_external=True, seed=0):
    text = f"""<ir_version: 8, opset_import: ["" : 18]>
        layer (float[n, 40] x{more}) => (float[] y) {{ u = MatMul(x, w) z = Add(u, b) {nodes} }}"""
    model = onnx.parser.parse_model(text)
    for name, array in {"w": normal(40, columns, seed=seed), "b": normal(columns)}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    Path("w.bin").unlink(missing_ok=True)
    onnx.save(model, "m.onnx", save_as_external_data=is_external, location="w.bin")


def test_the_child_gives_the_same_model_and_warning_and_leaves_nothing_behind():
    write("y = Neg(z)", columns=30_000, is_external=False)
    settings = {"target": "x86-64", "precision": "bfloat16", "shapes": {"n": 3}, "seed": 4}
    settings["extra_outputs"] = ["u"]
    with pytest.warns(UserWarning, match="no bfloat16") as told:
        tensel.compile("m.onnx", **settings).save("here.tsl")
    code = f"""{START}
        import socket
        socket.setdefaulttimeout(0)
        with warnings.catch_warnings(record=True) as told:
            model = tensel.compile("m.onnx", threads=5, **{settings})
        model.save("there.tsl")
        print(here(), "onnx" in sys.modules, model.threads, *(each.message for each in told))
        try:
            os.wait()
        except ChildProcessError:
            print("no child")
    """
    assert python(code) == f"False False 5 {told[0].message}\nno child"
    assert Path("there.tsl").read_bytes() == Path("here.tsl").read_bytes()


def test_the_cache_learns_of_the_weights_that_the_child_read(monkeypatch):
    monkeypatch.setenv("TENSEL_CACHE_DIR", "cache")
    monkeypatch.delenv("TENSEL_CACHE_MB")
    for seed, interpreter in (0, sys.executable), (0, "unused"), (1, sys.executable):
        write(seed=seed)
        code = f"""{START}
        sys.executable = {interpreter!r}
        print(tensel.compile("m.onnx")(x).tobytes().hex(), here())
        """
        assert python(code) == f"{tensel.compile('m.onnx', cache=False)(X).tobytes().hex()} False"


@pytest.mark.slow
def test_weights_at_any_offset_are_read():
    write()
    model, data = onnx.load("m.onnx", load_external_data=False), Path("w.bin").read_bytes()
    expected = tensel.compile("m.onnx")(X).tobytes().hex()
    (offset,) = (e for e in model.graph.initializer[0].external_data if e.key == "offset")
    for shift in 5000, 5001:
        offset.value = str(shift)
        onnx.save(model, f"{shift}.onnx")
        Path("w.bin").write_bytes(bytes(shift) + data)
        code = f"{START}\n        print(tensel.compile('{shift}.onnx')(x).tobytes().hex(), here())"
        assert python(code) == f"{expected} False"


@pytest.mark.slow
def test_weights_that_change_meanwhile_are_read_again():
    write()
    code = f"""{START}
        from tensel import progress
        progress.forward(lambda step: "Schedule" in step and not here() and os.utime("w.bin"))
        print(tensel.compile("m.onnx")(x).shape, here())
    """
    assert python(code) == "(3, 70) True"


@pytest.mark.parametrize("most_bytes", [-1, 1000])
@pytest.mark.sampled
def test_a_large_table_is_read_from_a_nameless_file_if_there_is_room(most_bytes):
    text = """<ir_version: 8, opset_import: ["" : 18]>
        rows (int64[n] i) => (float[n, 40] y) { u = Gather(table, i) y = Add(u, b) }"""
    model, table = onnx.parser.parse_model(text), normal(220_001, 40)
    for name, array in {"b": X[0], "table": table}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    onnx.save(model, "m.onnx")
    code = f"""{START}
        import hashlib, resource
        resource.setrlimit(resource.RLIMIT_FSIZE, ({most_bytes}, -1))
        model = tensel.compile("m.onnx")
        print(hashlib.md5(model(np.arange(220_001))).hexdigest(), here())
        print(open("/proc/self/maps").read().count("(deleted)"))
        del model
        print(open("/proc/self/maps").read().count("(deleted)"))
    """
    expected = [hashlib.md5(table + X[0]).hexdigest(), "False", str(int(most_bytes < 0)), "0"]
    assert python(code).split() == expected


def test_a_model_that_is_specialised_as_it_is_called_is_compiled_here():
    write("y = ReduceSum<keepdims = 0>(z, axes)", ", int64[1] axes")
    code = f"""{START}
        model = tensel.compile("m.onnx")
        print(model(x, [0]).shape, model(x, [1]).shape, here())
    """
    assert python(code) == "(70,) (3,) True"


@pytest.mark.slow
def test_an_error_is_raised_as_ever():
    write()
    Path("w.bin").write_bytes(b"short")
    code = f"""{START}
        try:
            tensel.compile("m.onnx")
        except tensel.error.ModelError as error:
            print(error)
    """
    assert "w.bin is truncated" in python(code)


@pytest.mark.parametrize(
    ("is_external", "before"),
    [
        (True, "sys.executable = '/nowhere/python'"),
        (False, "pass"),
        (True, "sys.executable = os.path.abspath('server')"),
        (True, "import tensel.relax"),
    ],
)
@pytest.mark.sampled
def test_there_is_no_child_where_it_cannot_start_or_would_not_help(is_external, before):
    write(is_external=is_external)
    Path("server").write_text("#!/bin/sh\ntouch started")
    Path("server").chmod(0o700)
    code = f"""{START}
        {before}
        print(tensel.compile("m.onnx")(x).tobytes().hex(), here())
    """
    assert python(code) == f"{tensel.compile('m.onnx')(X).tobytes().hex()} True"
    assert not Path("started").exists()


@pytest.mark.parametrize("cause", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.slow
def test_the_child_ends_with_its_parent(cause, monkeypatch):
    monkeypatch.setenv("TENSEL_CACHE_DIR", "cache")
    monkeypatch.delenv("TENSEL_CACHE_MB")
    write()
    code = f"""if True:{START}
        import subprocess
        start = subprocess.Popen
        subprocess.Popen = lambda *a, **k: [c := start(*a, **k), print(c.pid)][0]
        from tensel import progress
        progress.forward(lambda step: (sys.stdout.flush(), os.kill(os.getpid(), {cause:d})))
        tensel.compile("m.onnx")
    """
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as parent:
        status = Path(f"/proc/{int(parent.stdout.readline())}/status")
    deadline = time.monotonic() + 60
    while subprocess.run(["grep", "-qs", "^State:.[RSD]", status]).returncode == 0:
        assert time.monotonic() < deadline
        time.sleep(0.05)
    assert parent.returncode == -cause
    assert not Path("cache").exists(), "it went on to make code"


@pytest.mark.slow
def test_what_a_signals_handler_raises_ends_the_compilation():
    write()
    code = f"""{START}
        import signal
        from tensel import progress
        def give_up(*_):
            raise TimeoutError
        signal.signal(signal.SIGALRM, give_up)
        progress.forward(lambda step: signal.raise_signal(signal.SIGALRM))
        try:
            tensel.compile("m.onnx")
        except TimeoutError:
            print(here())
    """
    assert python(code) == "False"


@pytest.mark.slow
def test_a_model_may_have_more_files_than_can_be_open():
    text = '<ir_version: 8, opset_import: ["" : 18]> total (float[n, 40] x) => (float[n, 40] y)'
    names = [f"w{index}" for index in range(100)]
    model = onnx.parser.parse_model(f"{text} {{ s = Sum({', '.join(names)}) y = Add(x, s) }}")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(X[0] * 0 + 1, n) for n in names)
    onnx.save(
        model, "m.onnx", save_as_external_data=True, all_tensors_to_one_file=False, size_threshold=0
    )
    code = f"""{START}
        import resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        print(np.array_equal(tensel.compile("m.onnx")(x), x + 100), here())
    """
    assert python(code) == "True False"
