import ctypes
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from export.library import Failure, Library, described
from programs import assert_close, graph, lookup, n, normal, simulated, tensor

import tensel
from tensel import relax, tir
from tensel.error import ArgumentError, UnsupportedError
from tensel.export.interface import DTYPES
from tensel.frontend.onnx.files import dtype_of_code
from tensel.ir import dtype as dtypes
from tensel.relax import op
from tensel.runtime.native.loader import support_code
from tensel.script import from_source
from tensel.target import Target

SEVERAL = """
@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor(("n",), "float64"), s: R.Shape(["a", "b"]), k: R.Prim("int8")):
        a, b = T.int64(), T.int64()
        return (R.sin(x), (R.shape([b, a]), k), x)

    @T.prim_func
    def draw(out: T.Buffer((4,), "float32"), scale: T.float32):
        for i in range(4):
            out[i] = T.rand("float32") * scale
"""


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    model = tensel.compile(lookup())
    model.export(folder := tmp_path_factory.mktemp("lookup"))
    return model, folder


@pytest.fixture
def two_models(program, tmp_path):
    """Builds two_models.c for a target. Gives what runs it, perhaps on an emulated processor."""

    def build(modules, target, precision="float32"):
        for name, module in zip(("one", "two"), modules, strict=True):
            tensel.compile(module, target, precision=precision).export(tmp_path, name=name)
        family = Target(target).triple.partition("-")[0]
        source, flags = Path(__file__).with_name("two_models.c"), "-I. -L. -lone -ltwo -pthread"
        command = [program(f"{family}-linux-gnu-gcc"), source, *flags.split(), "-Wl,-rpath,$ORIGIN"]
        built = subprocess.run(command, cwd=tmp_path, capture_output=True)
        assert (built.returncode, built.stderr) == (0, b"")

        def run(processor=None):
            command = ["./a.out"]
            if processor:
                machine = ["-L", f"/usr/{family}-linux-gnu", "-cpu", processor]
                command = [program(f"qemu-{family}"), *machine, "./a.out", "no fork"]
            done = subprocess.run(
                command, cwd=tmp_path, capture_output=True, text=True, timeout=200
            )
            assert done.returncode in (0, 3), done.stderr
            message, _, numbers = done.stdout.partition("\n")
            return message, np.array(list(map(float.fromhex, numbers.split())), np.float32)

        return run

    return build


def results_of(models):
    return np.concatenate([model(np.arange(50)).ravel() for model in models])


def test_two_models_live_in_one_program_with_threads_and_forks(two_models):
    modules = lookup(0), lookup(1)
    message, numbers = two_models(modules, "host")()
    models = list(map(tensel.compile, modules))
    assert numbers.tobytes() == results_of(models).tobytes()
    with pytest.raises(ArgumentError) as in_python:
        models[0]([1, 77])
    assert message == str(in_python.value)


@pytest.mark.parametrize(
    ("target", "precision", "enough", "too_old", "lacking"),
    [
        ("aarch64", "float32", "cortex-a53", None, None),
        ("aarch64+dotprod", "int8", "max", "cortex-a53", "dotprod"),
        ("aarch64+bf16", "bfloat16", "max", "cortex-a76", "bf16"),
        ("x86-64-v2", "float32", "Nehalem", "core2duo", r"sse4\.1"),
        ("x86-64-v3", "float32", "max", "Nehalem", "avx"),
        ("x86-64-v4", "float32", None, "max,-avx512f", "avx512f"),
    ],
)
@pytest.mark.sampled
def test_other_targets_run_under_qemu_or_say_what_it_lacks(
    target, precision, enough, too_old, lacking, two_models
):
    modules = lookup(0), lookup(1)
    run = two_models(modules, target, precision)
    if enough:
        message, numbers = run(enough)
        assert "input 'ids'" in message
        assert_close(numbers, results_of(simulated(each, target, precision) for each in modules))
    if too_old:
        assert re.match(f"the code needs {lacking}, which this processor lacks", run(too_old)[0])


def test_it_needs_only_the_c_library_and_shows_only_its_own_names(exported, program):
    command = [program("readelf"), "-W", "--dynamic", "--dyn-syms", "--segments"]
    done = subprocess.run([*command, exported[1] / "libmodel.so"], capture_output=True, text=True)
    assert done.stderr == ""
    assert re.findall(r"NEEDED.*\[(.*)\]", done.stdout) == ["libc.so.6", "libm.so.6"]
    defined = re.findall(r"GLOBAL +DEFAULT +\d+ (\S+)", done.stdout)
    names = "open", "open_shared", "close", "release", "seed", "run"
    assert defined == [f"model_{name}" for name in names]
    assert not re.search(r"UND (__|tensel)|RWE|TEXTREL", done.stdout)


def test_bad_arguments_are_named_and_the_model_stays_usable(exported):
    (model, folder), ids = exported, np.arange(3)

    def changed(**fields):
        given = described(ids)
        for name, value in fields.items():
            setattr(given, name, value)
        return [given]

    with Library(folder) as library:
        for inputs, message in [
            ([], "'main' has 1 inputs, not 0"),
            ([ids.astype(np.int32)], "must have dtype TENSEL_INT64, which is 7, not 6"),
            ([ids[None]], "must have rank 1, with shape (n), but has rank 2"),
            (changed(shape=(-3,)), "must have no negative dimension, but has -3"),
            (changed(data=None), "input 'ids' must have data"),
            (changed(data=ids.ctypes.data + 1), "must be aligned to 8 bytes"),
        ]:
            with pytest.raises(Failure) as failure:
                library(*inputs)
            assert failure.value.args[0] == 1 and message in failure.value.args[1]
        with pytest.raises(Failure, match="has 1 outputs, not 2"):
            library(ids, outputs=2)
        assert library["run"](None, None, None, None, None, None) == 1
        assert library(*changed(data=None, shape=(0,)))[0].shape == (0, 70)
        assert np.array_equal(library(ids)[0], model(ids))


@pytest.mark.parametrize("opener", ["open", "open_shared"])
def test_the_wrong_weights_are_refused(opener, exported, tmp_path):
    tensel.compile(lookup(seed=1)).export(tmp_path)
    whole = (exported[1] / "model.weights").read_bytes()
    for name, content in {"short": whole[:-1], "long": whole + b"\0", "empty": b""}.items():
        (tmp_path / name).write_bytes(content)
    for name in "model.weights", "short", "long", "empty":
        with pytest.raises(Failure, match=f"3, .*{name} is truncated, or is not the file"):
            Library(exported[1], weights=tmp_path / name, opener=opener)
    for name, cause in ("absent", "No such file"), (".", "Is a directory"):
        with pytest.raises(Failure, match=f"3, .*cannot read .*: {cause}"):
            Library(exported[1], weights=tmp_path / name, opener=opener)


@pytest.mark.parametrize("opener", ["open", "open_shared"])
def test_any_damage_to_the_weights_is_noticed(opener, exported, tmp_path):
    whole, random = np.fromfile(exported[1] / "model.weights", np.uint64), np.random.default_rng(0)
    for case in range(150):
        damaged, places = whole.copy(), 8 + random.choice(len(whole) - 8, 2, replace=False)
        if case % 3 == 0:
            damaged[places[0]] ^= np.uint64(1 << case % 64)
        elif case % 3 == 1:
            damaged[places] ^= np.uint64(1 << 63)
        else:
            damaged[places] = damaged[places[::-1]] + (whole[places[0]] == whole[places[1]])
        damaged.tofile(tmp_path / "damaged")
        with pytest.raises(Failure, match=r"3, .*damaged is damaged: it fails its checksum"):
            Library(exported[1], weights=tmp_path / "damaged", opener=opener)


def test_weights_are_read_once_for_all_instances_or_mapped_on_request(tmp_path):
    table = np.arange(200_001, dtype=np.int32)
    module = graph(lambda i: op.take(relax.const(table), i), i=tensor(n, dtype="int64"))
    tensel.compile(module).export(tmp_path, name="rows")
    path, at = tmp_path / "rows.weights", np.arange(len(table))

    def weights_of(library):
        return ctypes.c_void_p.from_address(library.instance.value).value

    def is_mapped():
        return str(path) in Path("/proc/self/maps").read_text()

    with Library(tmp_path, "rows", opener="open_shared") as shared:
        assert is_mapped() and np.array_equal(shared(at)[0], table)
    with Library(tmp_path, "rows") as first:
        second = Library(tmp_path, "rows")
        assert weights_of(first) == weights_of(second) and not is_mapped()
    with second:
        for content in bytes(path.stat().st_size), b"":
            path.write_bytes(content)
            assert np.array_equal(second(at)[0], table)
        with pytest.raises(Failure, match="is truncated"):
            Library(tmp_path, "rows")


def test_the_default_threads_follow_the_processs_own_control_group(exported, program, tmp_path):
    source, flags = Path(__file__).with_name("groups.c"), ["-I.", "-L.", "-lmodel", "-pthread"]
    built = ["-o", tmp_path / "groups", f"-Wl,-rpath,{exported[1]}"]
    subprocess.run([program("cc"), source, *flags, *built], cwd=exported[1], check=True)

    def version_1(group, quota):
        return {f"cpu{group}/cpu.cfs_quota_us": quota, f"cpu{group}/cpu.cfs_period_us": "100000"}

    cases = [
        (None, {}, 64),
        ("0::/\n", {"cpu.max": "max 100000\n"}, 64),
        ("0::/\n", {"cpu.max": "250000 100000\n"}, 3),
        ("0::/a/b c:d\n", {"a/b c:d/cpu.max": "500000 100000", "a/cpu.max": "800000 100000"}, 5),
        ("0::/a/b\n", {"a/b/cpu.max": "max 100000", "a/cpu.max": "10000 100000"}, 1),
        ("0::/a\n", {"other/cpu.max": "10000 100000"}, 64),
        ("5:cpuset:/x\n4:cpu,cpuacct:/docker/y\n0::/\n", version_1("", "300000"), 3),
        ("4:cpuacct,cpu:/a/b\n", version_1("/a/b", "-1") | version_1("/a", "700000"), 7),
        ("5:cpuset:/x\n3:cpuacct:/x\n1:cpu:/\n", version_1("/x", "100000"), 64),
    ]
    for number, (groups, files, expected) in enumerate(cases):
        named = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
        (root := tmp_path / str(number)).mkdir()
        for name, text in ({"proc/self/cgroup": groups, **named} if groups else {}).items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(text)
        (root / "model.weights").symlink_to(exported[1] / "model.weights")
        found = int(subprocess.check_output([tmp_path / "groups"], cwd=root))
        assert found == support_code().limit_by_cpu_quota(bytes(root), 64) == expected, groups


def test_shapes_scalars_other_functions_and_draws(tmp_path):
    model = tensel.compile(from_source(SEVERAL), seed=3)
    model.export(tmp_path, name="several")
    x = np.array([0.5, 2])
    with Library(tmp_path, "several") as library:
        for seed in None, 0, 9, 123_456, 2**63, 2**64 - 1:
            if seed is not None:
                model.seed(seed)
                library["seed"](library.instance, ctypes.c_uint64(seed))
            in_python, in_c = np.zeros((2, 2, 4), np.float32)
            for call in range(2):
                model["draw"](in_python[call], 2.0)
                library(in_c[call], np.array(2.0), outputs=0, function="run_draw")
            assert in_c.tolist() == in_python.tolist() and len(np.unique(in_c)) == 8
        model.seed(4)
        library["seed"](library.instance, ctypes.c_uint64(4))
        model.session()["draw"](in_python[0], 2.0)
        with pytest.raises(ArgumentError):
            model["draw"](x, 2.0)
        with pytest.raises(Failure):
            library(x, np.array(2.0), outputs=0, function="run_draw")
        model["draw"](in_python[1], 2.0)
        library(in_c[0], np.array(2.0), outputs=0, function="run_draw")
        assert in_python[0].tolist() == in_python[1].tolist() == in_c[0].tolist()
        sines, *rest = library(x, np.array([2, 3]), np.array(-128), outputs=4)
        assert np.array_equal(sines, model(x, (2, 3), 0)[0])
        assert [each.tolist() for each in rest] == [[3, 2], -128, [0.5, 2]]
        with pytest.raises(Failure, match="input 'k' must be from -128 to 127, not 128"):
            library(x, np.array([2, 3]), np.array(128), outputs=4)
        with pytest.raises(Failure, match=r"input 's' must have shape \(2\), not \(1\)"):
            library(x, np.array([2]), np.array(0), outputs=4)


def test_a_models_names_stay_text(program, tmp_path):
    names = ["*/ #error \n%s {0} ??/", "é/*\\", "a.b", "a_b"]
    module = graph(lambda *xs: op.concat(xs), **{name: tensor(n) for name in names})
    tensel.compile(module).export(tmp_path)
    for language in "c", "c++":
        flags = ["-x", language, "-fsyntax-only", "-trigraphs", "-pedantic", "-Wall", "-Werror"]
        subprocess.run([program("cc"), *flags, tmp_path / "model.h"], check=True)
    with Library(tmp_path) as library, pytest.raises(Failure) as failure:
        library(normal(1, 1), *normal(3, 1))
    assert failure.value.args[1].startswith(f"input {names[0]!r} must have rank 1")


def test_what_cannot_be_written_is_named(exported, tmp_path):
    with pytest.raises(ArgumentError, match="the name must be a letter"):
        exported[0].export(tmp_path, name="../x")
    (tmp_path / "file").touch()
    with pytest.raises(ArgumentError, match="cannot make the folder"):
        exported[0].export(tmp_path / "file")
    with pytest.raises(UnsupportedError, match="'x' has rank 9"):
        tensel.compile(graph(op.exp, x=tensor(*[1] * 9))).export(tmp_path)


@pytest.mark.parametrize("name", ["model.h", "model.weights"])
def test_a_users_own_file_is_not_replaced(name, exported, tmp_path):
    (tmp_path / name).write_text("mine")
    with pytest.raises(ArgumentError, match=f"{name} is not from an export"):
        exported[0].export(tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
    shutil.copy(exported[1] / name, tmp_path)
    exported[0].export(tmp_path)


def test_each_dtype_has_the_number_that_onnx_gives_it():
    assert set(dtypes.NARROW) <= set(DTYPES)
    for name, code in DTYPES.items():
        if code in onnx.TensorProto.DataType.values():
            assert dtype_of_code(code) == name


def test_what_is_written_to_may_touch_another_input_but_not_overlap_it(tmp_path):
    reverse = """
@T.prim_func
def main(a: T.Buffer((4,), "int32"), b: T.Buffer((4,), "int32")):
    for i in range(4):
        b[i] = a[3 - i]
"""
    tensel.compile(from_source(reverse)).export(tmp_path)
    x = np.arange(8, dtype=np.int32)
    with Library(tmp_path) as library:
        for a, b in (x[:4], x[:4]), (x[:4], x[3:7]), (x[3:7], x[:4]):
            with pytest.raises(Failure, match="'b' is written to, and must not overlap 'a'"):
                library(a, b, outputs=0)
        library(x[:4], x[4:], outputs=0)
    assert x.tolist() == [0, 1, 2, 3, 3, 2, 1, 0]


def test_overlap_is_found_between_inputs_that_share_a_name(tmp_path):
    source, target, i = tir.Buffer([4], "int32"), tir.Buffer([4], "int32"), tir.Var("i")
    reverse = tir.For(i, 0, 4, tir.ForKind.SERIAL, tir.BufferStore(target, source[3 - i], [i]))
    tensel.compile(tir.PrimFunc([source, target], reverse)).export(tmp_path)
    assert (tmp_path / "model.h").read_text().count(", written to") == 1
    x = np.arange(4, dtype=np.int32)
    with Library(tmp_path) as library, pytest.raises(Failure, match="must not overlap"):
        library(x, x, outputs=0)
