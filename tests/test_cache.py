import os
import signal
import subprocess
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest
from click.testing import CliRunner
from programs import assert_close, graph, lookup, normal, python, tensor

import tensel
from tensel import cache, driver, relax
from tensel.cli import main
from tensel.codegen import backend
from tensel.error import ArgumentError
from tensel.frontend.onnx import register_converter
from tensel.relax.op.definition import Operator
from tensel.runtime.archive import Archive

X = normal(3, 4)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSEL_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("TENSEL_CACHE_MB")
    monkeypatch.chdir(tmp_path)
    return tmp_path / "cache"


def counted(monkeypatch, module, name):
    calls, original = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *a, **k: calls.append(a) or original(*a, **k))
    return calls


@pytest.fixture
def compilations(monkeypatch):
    return counted(monkeypatch, driver, "compile")


def layer(seed=0, is_external=False):
    """Writes layer.onnx, and gives its result for X."""
    text = """<ir_version: 8, opset_import: ["" : 17]>
        layer (float[n, 4] x) => (float[n, 40] y) { z = MatMul(x, w) y = Tanh(z) }"""
    model, w = onnx.parser.parse_model(text), normal(4, 40, seed=seed)
    model.graph.initializer.append(onnx.numpy_helper.from_array(w, "w"))
    if os.path.exists("w.bin"):
        os.remove("w.bin")
    onnx.save(
        model, "layer.onnx", save_as_external_data=is_external, location="w.bin", size_threshold=0
    )
    return np.tanh(X @ w)


def test_a_new_process_gets_the_model_without_the_compiler():
    layer()
    expected = tensel.compile("layer.onnx")(X)
    code = """
        import sys, numpy as np, tensel
        model = tensel.compile("layer.onnx", threads=5)
        x = np.random.default_rng(0).standard_normal((3, 4)).astype(np.float32)
        print(model.threads, model(x).tobytes().hex(), {"tensel.driver", "onnx"} & set(sys.modules))
    """
    assert python(code) == f"5 {expected.tobytes().hex()} set()"


@pytest.mark.parametrize("is_external", [False, True])
def test_the_content_of_the_files_decides(is_external, compilations):
    for seed in 0, 1, 0, 1:
        expected = layer(seed, is_external)
        for name in os.listdir():
            os.utime(name, (0, 0))
        assert_close(tensel.compile("layer.onnx")(X), expected)
    assert len(compilations) == 2


@pytest.mark.parametrize("is_external", [False, True])
def test_a_file_that_changes_during_a_compilation_is_not_stored(is_external, monkeypatch):
    original = driver.compile

    def overtaken(*args, **settings):
        if not is_external:
            layer(1)
        model = original(*args, **settings)
        if is_external:
            normal(4, 40, seed=1).tofile("w.bin")
        return model

    layer(0, is_external)
    time.sleep(0.02)  # A tick of the file system's clock.
    with monkeypatch.context() as patch:
        patch.setattr(driver, "compile", overtaken)
        tensel.compile("layer.onnx")
    for seed in 1, 0:
        expected = layer(seed, is_external)
        assert_close(tensel.compile("layer.onnx")(X), expected)


@pytest.mark.filterwarnings("ignore:.*dot product")
def test_each_option_that_changes_the_code_has_an_entry(compilations):
    layer()
    settings = [{}, {"shapes": {"n": 3}}, {"extra_outputs": ["z"]}, {"precision": "int8"}]
    settings.append({"target": "x86-64-v2"})
    for each in [*settings, *settings, {"threads": 3, "seed": 4}]:
        tensel.compile("layer.onnx", **each)
    assert len(compilations) == len(settings)
    with pytest.raises(ArgumentError, match="threads must be"):
        tensel.compile("layer.onnx", threads=0)


@pytest.mark.usefixtures("own_converters")
def test_users_passes_and_converters_are_never_passed_over():
    expected, seen = layer(), []
    tensel.compile("layer.onnx")
    note = tensel.transform.module_pass(opt_level=0)(lambda mod, _: seen.append(mod) or mod)
    tensel.compile("layer.onnx", passes=[note])
    assert len(seen) == 1
    register_converter("Tanh", override=True)(lambda x: relax.op.negative(relax.op.tanh(x)))
    assert_close(tensel.compile("layer.onnx")(X), -expected)


@pytest.mark.usefixtures("own_converters")
def test_a_users_operator_may_have_changed():
    class Gain(Operator, name="gain"):
        def result_shape(self, rules, x):
            return x.shape

        def compute(self, shape, x):
            return tensel.te.compute(shape, lambda *at: x[at] * gain)

    Path("gain.json").write_text(tensel.ir.save_json(graph(Gain().call, x=tensor(1))))
    for gain in 2, 3:
        assert tensel.compile("gain.json")([1.0]) == gain


def test_a_note_on_the_precision_is_given_again(compilations):
    layer()
    for _ in range(2):
        with warnings.catch_warnings(record=True) as told:
            warnings.simplefilter("always")
            tensel.compile("layer.onnx", "x86-64", precision="bfloat16")
        assert ["no bfloat16 dot product" in str(each.message) for each in told] == [True]
    assert len(compilations) == 1


def test_models_that_differ_in_their_weights_alone_share_machine_code(monkeypatch):
    runs = counted(monkeypatch, backend, "_Job")
    first, parts = tensel.compile(lookup(0))([1, 2]), len(runs)
    second = tensel.compile(lookup(1))([1, 2])
    assert len(runs) == parts > 0
    assert np.array_equal(second, tensel.compile(lookup(1), cache=False)([1, 2]))
    assert len(runs) == 2 * parts and not np.array_equal(first, second)


def test_damaged_and_swapped_entries_are_replaced(folder):
    expected = layer()
    tensel.compile("layer.onnx")
    paths = sorted(folder.iterdir())
    wholes = [path.read_bytes() for path in paths]
    flipped = [whole[:-3] + bytes([whole[-3] ^ 64]) + whole[-2:] for whole in wholes]
    for contents in flipped, [whole[:-1] for whole in wholes], wholes[1:] + wholes[:1]:
        for path, content in zip(paths, contents, strict=True):
            path.unlink()
            path.write_bytes(content)
        assert_close(tensel.compile("layer.onnx")(X), expected)
        assert [path.read_bytes() for path in paths] == wholes


def test_it_can_be_turned_off_or_be_unwritable(folder, monkeypatch):
    expected = layer()
    tensel.compile("layer.onnx", cache=False)
    assert CliRunner().invoke(main, ["compile", "layer.onnx", "--no-cache"]).exit_code == 0
    with monkeypatch.context() as patch:
        patch.setenv("TENSEL_CACHE_MB", "0")
        tensel.compile("layer.onnx")
        patch.setenv("TENSEL_CACHE_MB", "lots")
        with pytest.raises(ArgumentError, match="TENSEL_CACHE_MB must be a whole number"):
            tensel.compile("layer.onnx")
    assert not folder.exists()
    folder.write_text("not a folder")
    assert_close(tensel.compile("layer.onnx")(X), expected)


def test_what_was_used_longest_ago_goes_first(monkeypatch):
    monkeypatch.setenv("TENSEL_CACHE_MB", "1")
    keys = [cache.key_of(number) for number in range(5)]
    for key in keys[:4]:
        cache.put({key: Archive(None, [memoryview(bytes(300_000))])})
        time.sleep(0.02)
        cache.get(keys[0])
        time.sleep(0.02)
    cache.put({keys[4]: Archive(None, [memoryview(bytes(2_000_000))])})
    assert [cache.get(key) is not None for key in keys] == [True, False, True, True, False]


def test_the_command_clears_only_its_own_files(folder):
    expected = layer()
    assert CliRunner().invoke(main, ["compile", "layer.onnx"]).exit_code == 0
    running = tensel.compile("layer.onnx")
    count = len(list(folder.iterdir()))
    (folder / "notes.entry").write_text("mine")
    assert f"entries  {count}\n" in CliRunner().invoke(main, ["cache"]).output
    assert CliRunner().invoke(main, ["cache", "clear"]).exit_code == 0
    assert [path.name for path in folder.iterdir()] == ["notes.entry"]
    assert_close(running(X), expected)


def test_writers_that_race_and_are_killed_leave_only_whole_entries(folder, monkeypatch):
    code = """if True:
        import sys
        from tensel import cache
        from tensel.runtime.archive import Archive
        fill = int(sys.argv[1])
        while True:
            cache.put({cache.key_of(): Archive(fill, [memoryview(bytes([fill]) * 3_000_000)])})
            print(flush=True)
    """
    commands = ([sys.executable, "-c", code, fill] for fill in "123")
    writers = [subprocess.Popen(command, stdout=subprocess.PIPE) for command in commands]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        for _ in range(5):
            fill, (block,) = cache.get(cache.key_of())
            assert bytes(block) == bytes([fill]) * 3_000_000
        os.kill(writer.pid, signal.SIGKILL)
        writer.communicate()
    assert cache.get(cache.key_of()).description in (1, 2, 3)
    monkeypatch.setattr(cache, "_DRAFT_SECONDS", 0)
    cache.put({cache.key_of(): Archive(0, [])})
    assert len(list(folder.iterdir())) == 1, "a draft is left"
