import pickle
import struct
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest
from programs import assert_close, graph, lookup, n, normal, python, tensor
from systems import with_this_module

import tensel
from tensel import relax
from tensel.cli import models
from tensel.driver import disk_cache
from tensel.error import ArgumentError, ModelError, UnsupportedError
from tensel.relax import op
from tensel.runtime.formats import archive, files
from tensel.runtime.native import abi
from tensel.script import from_source
from tensel.target import Target

STORED = Path(__file__).with_name("stored")
IDS = np.array([3, 1, 49, 3])

VALUES = """
@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor(("n",), "float32"), s: R.Shape(["a", "b"]), k: R.Prim("int32")):
        a, b = T.int64(), T.int64()
        return (x + x, (R.shape([b, a]), k))

    @T.prim_func
    def draw(out: T.Buffer((4,), "float32")):
        for i in range(4):
            out[i] = T.rand("float32")
"""

NOT_NATIVE = """
@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor(("n",), "float32")):
        return x * R.const([2.0], "float32")

    @R.function
    def any_rank(x: R.Tensor(dtype="float32")):
        return R.exp(x)

    @R.function
    def calls_back(x: R.Tensor((2,), "float32")):
        y = R.call_pure_packed("test.saving.flip", x, sinfo_args=R.Tensor((2,), "float32"))
        return y + R.const([10.0, 20.0], "float32")

    @R.function
    def closes(x: R.Tensor((2,), "float32")):
        @R.function
        def inner(y: R.Tensor((2,), "float32")):
            return x + y

        return inner
"""


@pytest.fixture(scope="module")
def model():
    return tensel.compile(lookup())


@pytest.fixture
def saved(model, tmp_path):
    model.save(path := tmp_path / "model.tsl")
    return path


def test_a_loaded_model_has_the_same_signature_bits_and_errors(model, saved):
    loaded = tensel.load(saved, threads=3)
    assert (loaded.inputs, loaded.outputs, loaded.threads) == (model.inputs, model.outputs, 3)
    assert loaded(IDS).tobytes() == model(IDS).tobytes()
    with pytest.raises(ArgumentError, match=r"input 'ids'.*50"):
        loaded([50])


def test_every_function_and_kind_of_value_is_kept_and_draws_start_afresh(tmp_path):
    model, draws = tensel.compile(from_source(VALUES), seed=7), np.zeros((3, 4), np.float32)
    model["draw"](draws[0])
    model["draw"].save(tmp_path / "draw.tsl")
    loaded, twin = tensel.load(tmp_path / "draw.tsl"), pickle.loads(pickle.dumps(model["draw"]))
    loaded(draws[1])
    assert np.array_equal(draws[0], draws[1])
    twin(draws[1]), model["draw"](draws[2])
    assert np.array_equal(draws[1], draws[2]), "a pickle goes on where the model was"
    assert loaded["main"].inputs == model.inputs
    doubled, rest = pickle.loads(pickle.dumps(loaded["main"]([1.0], (2, 3), -5)))
    assert (doubled.tolist(), rest) == ([2], ((3, 2), -5))


@pytest.mark.parametrize("is_shared", [False, True])
def test_loading_imports_none_of_the_compiler_and_maps_only_on_request(is_shared, model, saved):
    code = f"""
        import sys, tensel
        model = tensel.load(sys.argv[1], shared={is_shared})
        assert model([3, 1, 49, 3]).tobytes().hex() == {model(IDS).tobytes().hex()!r}
        if sys.platform == "linux":
            assert (sys.argv[1] in open("/proc/self/maps").read()) == {is_shared}
        print(*{{name.split(".")[1] for name in sys.modules if name.startswith("tensel.")}})
        assert not {{"onnx", "torch", "click", "rich", "ml_dtypes"}} & set(sys.modules)
    """
    assert set(python(code, saved).split()) == {"importing", "error", "runtime"}


@pytest.mark.windows
def test_a_mapped_file_cannot_be_replaced_and_nothing_is_lost(saved):
    loaded, before = tensel.load(saved, shared=True), saved.read_bytes()
    with pytest.raises(ArgumentError, match="cannot write"):
        loaded.save(saved)
    assert (saved.read_bytes(), list(saved.parent.iterdir())) == (before, [saved])


@pytest.mark.parametrize("is_shared", [False, pytest.param(True, marks=pytest.mark.linux)])
def test_a_model_outlives_its_file(is_shared, saved):
    loaded = tensel.load(saved, shared=is_shared)
    expected = loaded(IDS)
    tensel.compile(lookup(seed=1)).save(saved)
    assert not np.array_equal(tensel.load(saved)(IDS), expected)
    saved.unlink()
    assert np.array_equal(loaded(IDS), expected)


def test_overwriting_or_truncating_a_loaded_file_harms_nothing(model, saved):
    for loaded in tensel.load(saved), models.obtain(saved):
        for content in bytes(saved.stat().st_size), b"":
            saved.write_bytes(content)
            assert np.array_equal(loaded(IDS), model(IDS))


def test_a_file_of_several_pieces_loads_after_the_main_thread_has_returned(tmp_path):
    table = relax.const(np.arange(9_000_000, dtype=np.int32))
    module = graph(lambda i: op.take(table, i), i=tensor(n, dtype="int64"))
    tensel.compile(module).save(path := tmp_path / "large.tsl")
    code = """
        import sys, threading, numpy as np, tensel
        def serve():
            threading.main_thread().join()
            print((tensel.load(sys.argv[1])(at := np.arange(9_000_000)) == at).all())
        threading.Thread(target=serve).start()
    """
    assert python(code, path) == "True"
    assert disk_cache.file_digest(path) == files.digest(path.read_bytes())


def test_any_changed_bit_and_any_other_length_is_noticed(saved):
    whole, random = saved.read_bytes(), np.random.default_rng(0)
    for place in [*range(30), *random.integers(len(whole), size=200), len(whole) - 1]:
        damaged = bytearray(whole)
        damaged[place] ^= 1 << place % 8
        saved.write_bytes(damaged)
        with pytest.raises(tensel.TenselError, match=r"not a saved|version|damaged|truncated"):
            tensel.load(saved)
        saved.write_bytes(whole[:place])
        with pytest.raises(ModelError, match="truncated" if place else "not a saved"):
            tensel.load(saved)
    saved.write_bytes(whole + b"\0")
    with pytest.raises(ModelError, match="bytes after its end"):
        tensel.load(saved)


def test_a_newer_format_and_a_missing_file_are_named(saved):
    whole = saved.read_bytes()
    saved.write_bytes(whole[:8] + struct.pack("<I", archive.VERSION + 1) + whole[12:])
    with pytest.raises(UnsupportedError, match=f"version {archive.VERSION + 1}.*upgrade Tensel"):
        tensel.load(saved)
    with pytest.raises(ArgumentError, match=r"cannot read .*absent\.tsl: No such file"):
        tensel.load(saved.with_name("absent.tsl"))
    with pytest.raises(ArgumentError, match=r"compiled already.*tensel\.load"):
        tensel.compile(saved)


def test_instructions_that_the_processor_lacks_are_named(saved):
    model = tensel.load(saved)
    artifact = model._executable.artifact
    model._executable.artifact = replace(artifact, features=(*artifact.features, "xop", "sme2"))
    model.save(saved)
    with pytest.raises(UnsupportedError, match=r"model\.tsl: the code needs .*sme2, which this"):
        tensel.load(saved)


def test_a_failed_save_leaves_the_old_file(model, saved, monkeypatch):
    before = saved.read_bytes()

    def full(file, _):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(archive, "write", full)
    with pytest.raises(ArgumentError, match=r"cannot write .*No space left"):
        model.save(saved)
    assert (saved.read_bytes(), list(saved.parent.iterdir())) == (before, [saved])


def test_a_kill_during_a_save_leaves_a_whole_model(tmp_path):
    for fill in 1, 2:
        table = relax.const(np.full(1 << 20, fill, np.float32))
        module = graph(lambda i, table=table: op.take(table, i), i=tensor(n, dtype="int64"))
        tensel.compile(module).save(tmp_path / f"{fill}.tsl")
    code = """if True:
        import itertools, tensel
        for model in itertools.cycle([tensel.load("1.tsl"), tensel.load("2.tsl")]):
            model.save("model.tsl")
            print(flush=True)
    """
    for delay in 0, 0.002, 0.005, 0.011:
        command = [sys.executable, "-c", code]
        with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) as writer:
            writer.stdout.readline()
            time.sleep(delay)
            writer.kill()
        found = tensel.load(tmp_path / "model.tsl")(np.arange(1 << 20))
        assert np.unique(found).tolist() in ([1], [2])


@pytest.mark.parametrize("action", ["save", "export"])
def test_what_is_not_native_is_refused_by_name(action, tmp_path):
    with pytest.raises(UnsupportedError) as refusal:
        getattr(tensel.compile(from_source(NOT_NATIVE)), action)(tmp_path / "out")
    text = str(refusal.value)
    assert text.startswith(f"cannot {action} the model") and "'main'" not in text
    assert "'any_rank' needs specialisation" in text
    assert "'calls_back' needs the Python callback 'test.saving.flip'" in text
    assert "'closes' needs the evaluator" in text
    assert not list(tmp_path.iterdir())


def test_a_pickle_carries_the_ir_of_what_is_not_native():
    tensel.register_global_func("test.saving.flip", lambda x: x[::-1], override=True)
    once = pickle.loads(pickle.dumps(tensel.compile(from_source(NOT_NATIVE))))
    model, x = pickle.loads(pickle.dumps(once)), np.array([1, 2], np.float32)
    assert model(x).tolist() == [2, 4]
    assert model["calls_back"](x).tolist() == [12, 21]
    assert model["closes"](x)(x).tolist() == [2, 4]
    assert_close(model["any_rank"](normal(2, 3)), np.exp(normal(2, 3)))


def test_an_onnx_model_with_variants_is_refused_and_pickles_without_its_files(tmp_path):
    text = """<ir_version: 8, opset_import: ["" : 18]>
        sums (float[n, 3] x, int64[1] axes) => (float[] y) {
            z = Mul(x, w)
            y = ReduceSum<keepdims = 0>(z, axes)
        }"""
    proto, x, w = onnx.parser.parse_model(text), normal(2, 3), normal(3)
    proto.graph.initializer.append(onnx.numpy_helper.from_array(w, "w"))
    path = tmp_path / "sums.onnx"
    onnx.save(proto, path, save_as_external_data=True, location="w.bin", size_threshold=0)
    model = tensel.compile(path)
    with pytest.raises(UnsupportedError, match="the function 'main' needs specialisation"):
        model.save(tmp_path / "sums.tsl")
    data = pickle.dumps(model)
    path.unlink(), (tmp_path / "w.bin").unlink()
    for axis in 0, 1:
        assert_close(pickle.loads(data)(x, [axis]), (x * w).sum(axis))


@pytest.mark.parametrize("is_in_files", [True, False])
def test_an_onnx_model_with_variants_is_apart_from_its_source(is_in_files, tmp_path):
    text = """<ir_version: 8, opset_import: ["" : 18]>
        sums (float[n, 3] x, int64[1] axes) => (float[] y) {
            z = ReduceSum<keepdims = 0>(x, axes)
            total = ReduceSum<keepdims = 0>(z)
            w = Constant<value = float[1] {0}>()
            y = Mul(total, w)
        }"""
    proto, x, w = onnx.parser.parse_model(text), normal(2, 3), normal(3)
    (constant := proto.graph.node[2].attribute[0].t).CopyFrom(onnx.numpy_helper.from_array(w))
    if is_in_files:
        where = {"location": "w.bin", "size_threshold": 0, "convert_attribute": True}
        onnx.save(proto, tmp_path / "sums.onnx", save_as_external_data=True, **where)
    model = tensel.compile(tmp_path / "sums.onnx" if is_in_files else proto)
    constant.raw_data = bytes(w.nbytes)
    (tmp_path / "w.bin").write_bytes(bytes(w.nbytes))
    assert_close(model(x, [0]), x.sum() * w)


def test_a_pickle_counts_the_processors_where_it_is_opened(model, tmp_path):
    (tmp_path / "models").write_bytes(pickle.dumps([model, tensel.compile(lookup(), threads=5)]))
    code = """
        import pickle, sys, systems
        systems.allow_one_processor()
        models = pickle.load(open(sys.argv[1], "rb"))
        print(*(each.threads for each in models), models[0]([3, 1, 49, 3]).tobytes().hex())
        assert "tensel.driver.build" not in sys.modules
    """
    printed = python(code, tmp_path / "models", env=with_this_module())
    assert printed == f"1 5 {model(IDS).tobytes().hex()}"


@pytest.mark.parametrize("path", sorted(STORED.iterdir()), ids=lambda path: path.name)
def test_what_each_release_wrote_still_runs(path):
    """Each is `lookup()`, compiled for the target in its name."""

    def opened():
        return tensel.load(path) if path.suffix == ".tsl" else pickle.loads(path.read_bytes())

    is_for_this_processor = Target(path.stem.partition("_for_")[2]).triple == Target().triple
    if not is_for_this_processor or sys.platform != "linux":
        with pytest.raises(UnsupportedError, match="cannot run on"):
            opened()([0])
        return
    powers, model = np.exp(normal(50, 24).astype(float) @ normal(24, 70)), opened()
    assert_close(model(np.arange(5000) % 50)[-50:], powers / powers.sum(axis=1, keepdims=True))
    with pytest.raises(ArgumentError, match=r"input 'ids'.*-51"):
        model([-51])


def test_each_format_version_has_a_stored_file():
    versions = {struct.unpack_from("<I", p.read_bytes(), 8)[0] for p in STORED.glob("*.tsl")}
    assert versions == set(range(1, archive.VERSION + 1))


def test_the_calling_convention_is_fixed():
    offsets = {name: getattr(abi.Context, name).offset for name, _ in abi.Context._fields_}
    assert list(offsets.items())[:10] == [
        *[("weights", 0), ("threads", 8), ("process", 16), ("stack_floor", 24), ("used", 32)],
        *[("spare", 40), ("message", 56), ("site", 64), ("values", 72), ("key", 136)],
    ]
    assert (abi.BLOCK_HEADER, abi.TRANSIENT, abi.LASTING) == (64, 0, 1)
    assert [f"{name}: {' '.join(types)}" for name, types in abi.SUPPORT.items()][:8] == [
        "tensel_acquire: ptr ptr i64 i64",
        "tensel_retain: void ptr",
        "tensel_release: void ptr ptr",
        "tensel_isolate: ptr ptr ptr i64",
        "tensel_append: ptr ptr ptr ptr i64 ptr i64",
        "tensel_begin: void ptr",
        "tensel_end: void ptr i32",
        "tensel_parallel: i32 ptr ptr ptr i64 i64",
    ]
