import os
import shutil
import stat
import subprocess
import sys
import time
import warnings
from importlib import metadata
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest
from click.testing import CliRunner
from programs import assert_close, graph, lookup, normal, python, tensor

import tensel
from tensel import relax
from tensel.backend.llvm import compiler
from tensel.cli import main
from tensel.driver import build, disk_cache
from tensel.error import ArgumentError
from tensel.frontend.onnx import register_converter
from tensel.relax.op.definition import Operator
from tensel.runtime.formats.archive import Archive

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
    return counted(monkeypatch, build, "compile")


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
        imported = {"tensel.driver.build", "onnx"} & set(sys.modules)
        print(model.threads, model(x).tobytes().hex(), imported)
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
    original = build.compile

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
        patch.setattr(build, "compile", overtaken)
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
    runs = counted(monkeypatch, compiler, "_Job")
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
    keys = [disk_cache.key_of(number) for number in range(5)]
    for key in keys[:4]:
        disk_cache.put({key: Archive(None, [memoryview(bytes(300_000))])})
        time.sleep(0.02)
        disk_cache.get(keys[0])
        time.sleep(0.02)
    disk_cache.put({keys[4]: Archive(None, [memoryview(bytes(2_000_000))])})
    assert [disk_cache.get(key) is not None for key in keys] == [True, False, True, True, False]


def test_the_command_clears_only_its_own_files(folder):
    expected = layer()
    assert CliRunner().invoke(main, ["compile", "layer.onnx"]).exit_code == 0
    running = tensel.compile("layer.onnx")
    count = len(list(folder.iterdir()))
    others = ["notes.entry", "a" * 64 + ".entry", "b" * 64 + ".1.draft", ".tensel-notes/draft"]
    for name in others:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text("mine")
    (folder / ("c" * 64 + ".entry")).mkdir()
    running.save("saved.tsl")
    if has_link := sys.platform != "win32":  # There a symbolic link needs a privilege.
        (folder / ("d" * 64 + ".entry")).symlink_to(Path("saved.tsl").absolute())
    assert f"entries  {count}\n" in CliRunner().invoke(main, ["cache"]).output
    assert CliRunner().invoke(main, ["cache", "clear"]).exit_code == 0
    assert [(folder / name).read_text() for name in others] == ["mine"] * 4
    assert len(list(folder.iterdir())) == 5 + has_link
    assert_close(running(X), expected)


def test_writers_that_race_and_are_killed_leave_only_whole_entries(folder, monkeypatch):
    code = """if True:
        import sys
        from tensel.driver import disk_cache as cache
        from tensel.runtime.formats.archive import Archive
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
            fill, (block,) = disk_cache.get(disk_cache.key_of())
            assert bytes(block) == bytes([fill]) * 3_000_000
        writer.kill()
        writer.communicate()
    assert disk_cache.get(disk_cache.key_of()).description in (1, 2, 3)
    monkeypatch.setattr(disk_cache, "_DRAFT_SECONDS", 0)
    disk_cache.put({disk_cache.key_of(): Archive(0, [])})
    assert len(list(folder.iterdir())) == 1, "a draft is left"


def test_a_model_from_the_cache_outlives_its_entry(folder, compilations):
    expected = layer()
    model = [tensel.compile("layer.onnx") for _ in range(2)][1]
    for path in folder.iterdir():
        path.write_bytes(bytes(path.stat().st_size))
    assert len(compilations) == 1
    assert_close(model(X), expected)


@pytest.mark.linux
def test_entries_are_private_in_any_folder(folder):
    layer()
    folder.mkdir(0o755)
    before = os.umask(0)
    try:
        tensel.compile("layer.onnx", "x86-64")
        next(folder.iterdir()).chmod(0o644)
        tensel.compile("layer.onnx")
    finally:
        os.umask(before)
    assert {stat.S_IMODE(path.stat().st_mode) for path in folder.iterdir()} == {0o600}


@pytest.mark.parametrize("mode", [0o770, 0o1777, None])
@pytest.mark.linux
def test_a_folder_that_is_not_the_users_alone_is_neither_read_nor_written(
    mode, folder, compilations, monkeypatch
):
    expected = layer()
    tensel.compile("layer.onnx")
    if mode:
        folder.chmod(mode)
    else:
        monkeypatch.setattr(os, "geteuid", lambda: folder.stat().st_uid + 1)
    before = {path: path.stat().st_mtime_ns for path in folder.iterdir()}
    cause = "others can write to it" if mode else "it belongs to another user"
    with pytest.warns(UserWarning, match=f"is not used: {cause}"):
        assert_close(tensel.compile("layer.onnx")(X), expected)
    assert len(compilations) == 2
    assert {path: path.stat().st_mtime_ns for path in folder.iterdir()} == before
    assert cause in CliRunner().invoke(main, ["cache"]).output


@pytest.mark.linux
def test_an_entry_that_others_can_write_is_replaced(folder, compilations):
    layer()
    tensel.compile("layer.onnx")
    for path in folder.iterdir():
        path.chmod(0o666)
    for _ in range(2):
        tensel.compile("layer.onnx")
        assert len(compilations) == 2


@pytest.mark.filterwarnings("ignore:.*no home folder")
@pytest.mark.parametrize("has_home", [True, False])
@pytest.mark.linux
def test_the_usual_folder_never_follows_the_working_directory(has_home, tmp_path, monkeypatch):
    monkeypatch.delenv("TENSEL_CACHE_DIR")
    monkeypatch.setenv("HOME", str(tmp_path / "home") if has_home else "home")
    monkeypatch.setenv("XDG_CACHE_HOME", "relative")
    disk_cache.put({disk_cache.key_of(): Archive(0, [])})
    assert os.listdir() == ["home"] * has_home


@pytest.mark.parametrize("package", ["numpy", "ml_dtypes", "onnx", "llvmlite"])
def test_the_versions_that_run_decide_and_not_those_on_disk(package, compilations, monkeypatch):
    layer()
    tensel.compile("layer.onnx")
    installed = metadata.version
    monkeypatch.setattr(metadata, "version", lambda n: "99" if n == package else installed(n))
    tensel.compile("layer.onnx")  # It was upgraded under this process, which must store nothing.
    monkeypatch.setattr(sys.modules[package], "__version__", "99")
    for _ in range(2):
        tensel.compile("layer.onnx")
        assert len(compilations) == 3


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A copy of Tensel, which new processes import."""
    shutil.copytree(Path(tensel.__file__).parent, tmp_path / "site/tensel")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    return tmp_path / "site/tensel"


STORE = """
        import sys, tensel
        for name in sys.argv[1:]:
            with open(name, "a") as file:
                file.write("\\n")
        from tensel.driver import disk_cache as cache
        from tensel.runtime.formats.archive import Archive
        print(cache.get(cache.key_of()) is not None)
        cache.put({cache.key_of(): Archive(0, [])})
"""


@pytest.mark.parametrize("name", ["runtime/native/memory.ll", "driver/build.py"])
def test_a_process_whose_files_change_neither_reads_nor_writes(name, site):
    assert [python(STORE), python(STORE)] == ["False", "True"]
    assert python(STORE, site / name) == "False"
    assert [python(STORE), python(STORE)] == ["False", "True"]


def test_a_tensel_that_is_not_in_a_folder_has_no_cache(site, folder, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", shutil.make_archive("site", "zip", site.parent))
    python(STORE)
    assert not folder.exists()


def test_a_full_cache_makes_room_for_several_entries_at_once(monkeypatch):
    monkeypatch.setattr(disk_cache, "_MOST_ENTRIES", 8)
    counts = []
    for number in range(12):
        disk_cache.put({disk_cache.key_of(number): disk_cache.Archive(None, [memoryview(b"x")])})
        counts.append(len(disk_cache.entries()))
    assert counts[7:] == [8, 6, 7, 8, 6]
