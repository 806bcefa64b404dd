"""Models on disk: damaged files, and weights that lie in files of their own."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from frontend.graphs import calls, model_of

from tensel.error import ArgumentError, ModelError
from tensel.frontend import from_onnx
from tensel.frontend.onnx.source import Source

BODY = "a = Add(x, [1.0, 2.0]); y = Mul(a, [3.0, 4.0])"


def weights(model):
    return [call.args[1].array.tolist() for call in calls(model)]


@pytest.fixture
def path(tmp_path):
    """A model whose two weights are in weights.bin."""
    (path := tmp_path / "folder" / "model.onnx").parent.mkdir()
    model = model_of(BODY, "float[n, 2] x")
    onnx.save(model, path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    return path


@pytest.mark.parametrize("name", ["model.onnx", "model.json", "no suffix"])
def test_a_file_loads_whatever_its_name(tmp_path, name):
    (tmp_path / name).write_bytes(model_of(BODY).SerializeToString())
    assert weights(tmp_path / name) == weights(str(tmp_path / name)) == [[1, 2], [3, 4]]


def test_a_file_cut_anywhere_gets_one_message(tmp_path):
    whole, path = model_of(BODY).SerializeToString(), tmp_path / "cut.onnx"
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises(ModelError, match=r"cut\.onnx is not an ONNX model, or is truncated"):
            from_onnx(path)


@pytest.mark.parametrize("content", [b"version https://git-lfs", b"PK\x03\x04\0\0", b"\x08\x07"])
def test_another_kind_of_file_gets_the_same_message(tmp_path, content):
    (tmp_path / "other.onnx").write_bytes(content)
    with pytest.raises(ModelError, match="is not an ONNX model"):
        from_onnx(tmp_path / "other.onnx")


def test_a_bad_path_is_a_fault_of_the_arguments(tmp_path):
    with pytest.raises(ArgumentError, match=r"cannot read .*absent\.onnx: No such file"):
        from_onnx(tmp_path / "absent.onnx")
    with pytest.raises(ArgumentError, match="cannot read"):
        from_onnx(tmp_path)
    with pytest.raises(ArgumentError, match=r"bytes or an onnx\.ModelProto, not int"):
        from_onnx(3)


def test_a_tensor_with_too_few_bytes_is_named():
    model = model_of(BODY)
    model.graph.initializer[1].raw_data = bytes(4)
    with pytest.raises(ModelError, match="initializer 'constant1': the tensor is damaged"):
        from_onnx(model)


def test_a_name_that_is_not_text_is_refused():
    damaged = model_of(BODY).SerializeToString().replace(b"Mul", b"M\xffl")
    with pytest.raises(ModelError, match="is not UTF-8"):
        from_onnx(onnx.load_from_string(damaged))


def test_external_weights_load(path, monkeypatch):
    assert weights(path) == [[1, 2], [3, 4]]
    monkeypatch.chdir(path.parent)
    assert weights(path.name) == [[1, 2], [3, 4]]


@pytest.mark.parametrize("dtype", [np.float64, np.bool_, ml_dtypes.bfloat16, ml_dtypes.int4])
@pytest.mark.parametrize("shape", [(), (3, 1), (0, 2)])
def test_external_weights_keep_their_dtype_and_shape(tmp_path, dtype, shape):
    model, array = model_of(BODY), np.full(shape, -3).astype(dtype)
    model.graph.initializer.append(onnx.numpy_helper.from_array(array, "w"))
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, size_threshold=0)
    source = Source(tmp_path / "model.onnx")
    found = source.tensor(source.main.initializers["w"])
    assert (found.dtype, found.shape, found.tolist()) == (array.dtype, shape, array.tolist())


def test_external_weights_load_through_the_links_of_a_download_cache(path, tmp_path):
    (snapshot := tmp_path / "snapshot").mkdir()
    for file in list(path.parent.iterdir()):
        (snapshot / file.name).symlink_to(file.rename(file.with_suffix(".blob")))
    assert weights(snapshot / path.name) == [[1, 2], [3, 4]]


def test_a_missing_or_short_weights_file_is_named(path):
    file = path.with_name("weights.bin")
    file.write_bytes(file.read_bytes()[:-1])
    with pytest.raises(ModelError, match=r"weights\.bin is truncated"):
        from_onnx(path)
    file.unlink()
    with pytest.raises(ModelError, match=r"cannot read the weights file .*weights\.bin"):
        from_onnx(path)


def test_a_model_in_memory_needs_its_weights_loaded(path):
    assert weights(onnx.load(path)) == [[1, 2], [3, 4]]
    with pytest.raises(ModelError, match="pass the model's path"):
        from_onnx(onnx.load(path, load_external_data=False))


@pytest.mark.parametrize("location", ["../outside.bin", "{folder}/outside.bin", "link.bin"])
def test_weights_outside_the_folder_are_refused(path, tmp_path, location):
    np.zeros(4, np.float32).tofile(tmp_path / "outside.bin")
    path.with_name("link.bin").symlink_to(tmp_path / "outside.bin")
    model = onnx.load(path, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location.format(folder=tmp_path)
    path.write_bytes(model.SerializeToString())
    with pytest.raises(ModelError, match="outside the model's folder"):
        from_onnx(path)
