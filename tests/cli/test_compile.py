from pathlib import Path

import numpy as np
import pytest
from export.library import Library
from programs import normal

import tensel

A, B = normal(2, 3), normal(2, 3, seed=1)


def test_a_saved_model_runs_is_timed_and_is_exported(succeeds, difference, tmp_path):
    assert succeeds("compile", difference()) == "Wrote model.tsl\n"
    Path("model.onnx").unlink()
    np.savez("inputs.npz", a=A, b=B)
    succeeds("run", "model.tsl", "inputs.npz", "-o", "y.npy")
    assert np.array_equal(np.load("y.npy"), A - B)
    assert "a: float32[5, 3]" in succeeds("bench", "model.tsl", "--shape", "n=5")
    succeeds("export", "model.tsl", "-o", "new/folder", "--name", "apart")
    with Library(tmp_path / "new/folder", "apart") as library:
        assert np.array_equal(library(A, B)[0], A - B)


def test_sizes_are_pinned_in_a_file_of_any_name(succeeds, difference):
    succeeds("compile", difference(), "--shape", "n=2", "-o", "two.bin")
    assert tensel.load("two.bin").inputs[0].shape == (2, 3)
    assert "a: float32[2, 3]" in succeeds("bench", "two.bin")


def test_code_for_another_processor_is_exported_but_not_run(succeeds, fails, difference):
    other = "x86-64" if "aarch64" in tensel.target.Target().triple else "aarch64"
    succeeds("compile", difference(), "--target", other)
    succeeds("export", "model.tsl", "-o", ".")
    assert Path("libmodel.so").read_bytes().startswith(b"\x7fELF")
    assert "cannot run on" in fails("bench", "model.tsl")


@pytest.mark.parametrize(
    ("command", "message", "status"),
    [
        ("compile model.onnx -o model.onnx", "the model itself", 2),
        ("compile model.onnx -o absent/model.tsl", "the folder absent does not exist", 2),
        ("compile model.onnx --target pentium", "unknown target 'pentium'", 1),
        ("export model.onnx -o . --name 1st", "the name must be a letter", 1),
        ("run model.tsl --precision int8", "compiled already", 1),
        ("show model.tsl", "compiled already", 1),
        ("profile model.tsl", "compiled already", 1),
    ],
)
def test_what_cannot_be_done_is_named(command, message, status, succeeds, fails, difference):
    succeeds("compile", difference())
    assert message in fails(*command.split(), status=status)


def test_the_cache_is_described_passed_over_and_cleared(succeeds, difference, monkeypatch):
    monkeypatch.setenv("TENSEL_CACHE_DIR", "kept")
    assert "so it is off" in succeeds("cache")
    monkeypatch.setenv("TENSEL_CACHE_MB", "7")
    succeeds("compile", difference(), "--no-cache")
    assert succeeds("cache") == "folder   kept\nentries  0\nsize     0.0 MB\nlimit    7 MB\n"
    succeeds("compile", "model.onnx")
    Path("kept/notes.txt").touch()
    count = len(list(Path("kept").glob("*.entry")))
    assert count > 2 and f"entries  {count}\n" in succeeds("cache")
    assert succeeds("cache", "clear") == f"Entries removed from kept: {count}\n"
    assert [each.name for each in Path("kept").iterdir()] == ["notes.txt"]
