import errno
import os
import pickle
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto

from tensel.cli import arrays
from tensel.error import ArgumentError

A = np.arange(6, dtype=np.float32).reshape(2, 3) ** 2
B = np.ones((2, 3), np.float32)


@pytest.fixture(autouse=True)
def _files(_in_an_empty_folder):
    for name, array in {"a": A, "b": B, "first": A, "second": B, "lr=1": B}.items():
        np.save(name, array)
    np.savez("both", b=B, a=A)
    np.savez_compressed("lone", B)


def folder():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


@pytest.mark.parametrize(
    "inputs",
    [
        "both.npz",
        "first.npy second.npy",
        "b.npy a.npy",
        "b=second.npy a=first.npy",
        "second.npy a=first.npy",
        "first.npy b=lone.npz",
        "first.npy lr=1.npy",
        "b=lr=1.npy first.npy",
    ],
)
def test_files_reach_the_right_inputs(inputs, succeeds, difference):
    assert succeeds("run", difference(), *inputs.split(), "-o", "y.npy") == "y: float32[2, 3]\n"
    np.testing.assert_array_equal(np.load("y.npy"), A - B, strict=True)


def test_outputs_print_when_no_file_is_named(succeeds, difference):
    assert succeeds("run", difference(), "both.npz") == f"y: float32[2, 3]\n{A - B}\n"


@pytest.mark.parametrize(
    "names",
    [
        ("input.1", "a/b", "file", "allow_pickle"),
        ("x=y", "größe 1", "[bold]y[/red]", ":smile:"),
        ("x", "x.npy", "/layer/out:0", "../up"),
    ],
)
def test_any_name_goes_in_and_comes_out(names, succeeds, difference):
    a, b, minus, plus = names
    model = difference([a, b], [minus, plus])
    arrays.write(Path("in.npz"), {b: B, a: A})
    for inputs in (["in.npz"], [f"{b}=second.npy", f"{a}=first.npy"]):
        assert succeeds("run", model, *inputs, "-o", "out.npz").startswith(f"{minus}: ")
        with np.load("out.npz") as saved:
            assert saved.files == [minus, plus]
            np.testing.assert_array_equal(saved[minus], A - B)
            np.testing.assert_array_equal(saved[plus], A + B)


def test_any_byte_order_and_layout_is_read(succeeds, difference):
    np.save("a", A.astype(">f4"))
    np.save("b", np.asfortranarray(2 * A))
    succeeds("run", difference(), "a.npy", "b.npy", "-o", "y.npy")
    np.testing.assert_array_equal(np.load("y.npy"), -A)


def test_bfloat16_is_stored_as_numpy_stores_it(succeeds, difference):
    np.savez("both", a=A.astype(ml_dtypes.bfloat16), b=B.astype(ml_dtypes.bfloat16))
    succeeds("run", difference(dtype=TensorProto.BFLOAT16), "both.npz", "-o", "y.npy")
    np.testing.assert_array_equal(np.load("y.npy").view(ml_dtypes.bfloat16).astype("f4"), A - B)


def test_a_pinned_size_is_the_only_one_taken(succeeds, fails, difference):
    assert "float32[2, 3]" in succeeds("run", difference(), "both.npz", "--shape", "n=2")
    assert "5" in fails("run", difference(), "both.npz", "--shape", "n=5")


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ("a.npy", "'b'"),
        ("a.npy bb=b.npy", "bb"),
        ("a.npy b=absent.npy", "cannot read absent.npy"),
        ("a.npy .", "cannot read ."),
        ("both.npz a.npy", "'a' is given twice"),
        ("both.npz first.npy", "no input is left for first.npy"),
        ("a=both.npz b.npy", "holds 2"),
        ("a.npy doubles.npy", "float64"),
        ("a.npy model.onnx", "model.onnx is not a .npy or .npz file"),
    ],
)
def test_bad_inputs_are_named_and_no_file_changes(inputs, cause, fails, difference):
    np.save("doubles", B.astype(np.float64))
    model, before = difference(), folder()
    assert cause in fails("run", model, *inputs.split(), "-o", "lone.npz")
    assert folder() == before


@pytest.mark.parametrize("file", ["a.npy", "both.npz", "lone.npz"])
def test_a_file_cut_anywhere_is_refused(file):
    whole = Path(file).read_bytes()
    for length in range(len(whole)):
        Path("cut").write_bytes(whole[:length])
        with pytest.raises(ArgumentError, match="cut"):
            arrays.read(Path("cut"))


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


@pytest.mark.parametrize("file", ["objects.npy", "objects.npz", "pickle.npy"])
def test_pickles_are_never_loaded(file, fails, difference):
    np.save("objects", np.array([MakesAFolder()]))
    np.savez("objects", b=np.array([MakesAFolder()]))
    Path("pickle.npy").write_bytes(pickle.dumps(MakesAFolder()))
    assert file in fails("run", difference(), "a.npy", file)
    assert not Path("unpickled").exists()


def test_several_outputs_need_an_npz_file(fails, difference):
    assert ".npz" in fails("run", difference(outputs=["y", "z"]), "both.npz", "-o", "y.npy")
    assert not Path("y.npy").exists()


@pytest.mark.parametrize(("path", "cause"), [("model.onnx", ".npz"), ("no/y.npy", "folder no")])
def test_a_bad_output_path_is_refused(path, cause, fails, difference):
    assert cause in fails("run", difference(), "both.npz", "-o", path, status=2)


@pytest.mark.parametrize("output", ["a.npy", "both.npz", "new.npz"])
def test_a_full_disk_leaves_every_file_as_it_was(output, fails, difference, monkeypatch):
    def fill_the_disk(file, array, **_):
        file.write(b"half an array")
        raise OSError(errno.ENOSPC, "No space left on device")

    model, before = difference(), folder()
    monkeypatch.setattr(np.lib.format, "write_array", fill_the_disk)
    assert f"cannot write {output}: No space" in fails("run", model, "both.npz", "-o", output)
    assert folder() == before


@pytest.mark.linux
def test_replacing_a_file_keeps_its_links_and_permissions():
    Path("a.npy").chmod(0o640)
    Path("link.npy").symlink_to("a.npy")
    arrays.write(Path("link.npy"), {"y": B})
    arrays.write(Path("new.npy"), {"y": B})
    np.testing.assert_array_equal(np.load("a.npy"), B)
    assert Path("a.npy").stat().st_mode & 0o777 == 0o640
    assert Path("new.npy").stat().st_mode == Path("b.npy").stat().st_mode
