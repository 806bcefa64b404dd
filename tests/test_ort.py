"""`tensel.ort`, against ONNX Runtime itself where that can tell."""

import pickle

import numpy as np
import onnx.parser
import onnxruntime
import pytest
from programs import python

import tensel
from tensel import ort
from tensel.error import ArgumentError, ModelError, TenselError, UnsupportedError

TEXT = """
    <ir_version: 8, opset_import: ["": 17], producer_name: "a test", doc_string: "Scales."
     , metadata_props: ["characters": "a\nβ"]>
    scale (float[batch, 2] x, int64 k, float gain = {2}) => (y, float[?, 2] same, int64 minus) {
        y = Mul(x, gain)
        same = Identity(x)
        minus = Neg(k)
    }"""
DATA = onnx.parser.parse_model(TEXT).SerializeToString()
FEED = {"x": np.float32([[1, -2], [3, 4]]), "k": np.array(3)}


@pytest.fixture(scope="module")
def session():
    return ort.InferenceSession(DATA)


@pytest.fixture(scope="module")
def peer():
    return onnxruntime.InferenceSession(DATA)


def test_a_session_describes_its_model(session, peer):
    def listed(each):
        arguments = each.get_inputs(), each.get_overridable_initializers(), each.get_outputs()[::2]
        return [[(x.name, x.type, x.shape) for x in kind] for kind in arguments]

    assert listed(session) == listed(peer)
    for name, value in vars(session.get_modelmeta()).items():
        assert value == getattr(peer.get_modelmeta(), name)


@pytest.mark.parametrize("names", [None, [], ["minus", "y", "y"]])
@pytest.mark.parametrize("more", [{}, {"gain": np.array(5, np.float32)}, {"x": [[1, 2]]}])
def test_a_run_gives_what_onnx_runtime_gives(session, peer, names, more):
    found, wanted = (each.run(names, FEED | more) for each in (session, peer))
    for ours, theirs in zip(found, wanted, strict=True):
        assert type(ours) is np.ndarray and ours.flags.writeable
        assert not np.shares_memory(ours, FEED["x"])
        np.testing.assert_array_equal(ours, theirs, strict=True)


def model_bytes(graph):
    header = '<ir_version: 8, opset_import: ["": 17, "ai.onnx.ml": 1]>'
    return onnx.parser.parse_model(header + graph).SerializeToString()


@pytest.mark.parametrize("rows", [1, 2])
@pytest.mark.parametrize(
    ("key_type", "labels"),
    [
        ("int64", "classlabels_int64s = [9, -2, 3]"),
        ("string", 'classlabels_strings = ["é", "9", "10"]'),
    ],
)
def test_the_keys_of_a_map_come_in_onnx_runtimes_order(key_type, labels, rows):
    data = model_bytes(f"""g (float[n, 3] x) => (seq(map({key_type}, float)) maps) {{
        maps = ai.onnx.ml.ZipMap<{labels}>(x)
    }}""")
    feed = {"x": np.arange(3 * rows, dtype=np.float32).reshape(rows, 3)}
    found, wanted = (
        [list(row.items()) for row in each.InferenceSession(data).run(None, feed)[0]]
        for each in (ort, onnxruntime)
    )
    assert found == wanted


STRINGS = model_bytes("g (string[n] x) => (string[n] y) { y = Identity(x) }")


@pytest.mark.parametrize(
    "words", [np.array(["é", None, np.nan, 3], object), ["a", None], np.array(["a", "bc"])]
)
def test_any_object_is_taken_for_its_text(words):
    (found,), (wanted,) = (
        each.InferenceSession(STRINGS).run(None, {"x": words}) for each in (ort, onnxruntime)
    )
    assert found.tolist() == wanted.tolist()


@pytest.mark.parametrize("words", [np.array([1, 2]), np.array([b"a"]), [b"a"]])
def test_bytes_and_arrays_of_numbers_are_not_text(words):
    with pytest.raises(ArgumentError, match="must hold strings"):
        ort.InferenceSession(STRINGS).run(None, {"x": words})


def test_any_array_of_one_element_is_a_scalar(session):
    assert session.run(["minus"], FEED | {"k": np.array([3])}) == [-3]


@pytest.mark.parametrize(
    ("names", "feed", "message"),
    [
        (["z"], FEED, "no output 'z'"),
        (None, {"x": FEED["x"]}, "missing input 'k'"),
        (None, FEED | {"q": 1}, "no input 'q'"),
        (None, FEED | {"x": np.ones((1, 2))}, "must have dtype float32"),
        ("minus", FEED, "must be a list"),
        ("y", FEED, "must be a list"),
        (None, [FEED["x"]], "must be a dict"),
    ],
)
def test_a_wrong_run_is_an_error(session, names, feed, message):
    with pytest.raises(ArgumentError, match=message):
        session.run(names, feed)


def test_threads_and_sizes_are_honoured_and_harmless_options_accepted():
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.enable_cpu_mem_arena = 3, False
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_free_dimension_override_by_name("batch", 2)
    options.add_free_dimension_override_by_name("absent", 9)
    model = ort.InferenceSession(DATA, sess_options=options)._model
    assert (model.threads, model.inputs[0].shape) == (3, (2, 2))


@pytest.mark.parametrize(
    ("use", "name"),
    [
        (lambda options: options.register_custom_ops_library("x"), "register_custom_ops_library"),
        (lambda options: options.add_session_config_entry("ep.context_enable", "1"), "ep.context"),
        (lambda options: setattr(options, "enable_profiling", True), "enable_profiling"),
        (lambda options: setattr(options, "optimized_model_filepath", "x"), "optimized_model"),
    ],
)
def test_other_options_are_refused_by_name(use, name):
    options = ort.SessionOptions()
    with pytest.raises(UnsupportedError, match=name):
        use(options)
        ort.InferenceSession(DATA, options)


def test_providers_in_the_place_of_the_options_are_an_error():
    with pytest.raises(ArgumentError, match="providers="):
        ort.InferenceSession(b"", ["CPUExecutionProvider"])


def test_a_run_can_be_told_to_terminate(session):
    options = ort.RunOptions()
    assert len(session.run(None, FEED, options)) == 3
    options.terminate = True
    with pytest.raises(TenselError, match="terminate"):
        session.run(None, FEED, options)


PROVIDERS = ["TensorrtExecutionProvider", ("CUDAExecutionProvider", {"device_id": 0})]


def test_providers_are_tried_in_order():
    expected = ort.get_available_providers()
    assert ort.InferenceSession(DATA, providers=PROVIDERS).get_providers() == expected
    with tensel.testing.simulated_cuda():
        session = ort.InferenceSession(DATA, providers=PROVIDERS)
        assert (session.get_providers()[0], ort.get_device()) == ("CUDAExecutionProvider", "GPU")
        assert session.run(["y"], FEED)[0].tolist() == [[2, -4], [6, 8]]
        assert ort.InferenceSession(DATA).get_providers() == ["CPUExecutionProvider"]


def test_a_binding_reads_and_writes_the_callers_buffers(session):
    x, y, binding = FEED["x"].copy(), np.zeros((2, 2), np.float32), session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_ortvalue_input("k", ort.OrtValue.ortvalue_from_numpy(np.array(4)))
    binding.bind_output("minus")
    binding.bind_output("y", "cpu", 0, onnx.TensorProto.FLOAT, y.shape, y.ctypes.data)
    x[0, 0] = 10
    session.run_with_iobinding(binding)
    assert y.tolist() == [[20, -4], [6, 8]] == binding.get_outputs()[1].numpy().tolist()
    assert binding.copy_outputs_to_cpu()[0] == -4
    binding.bind_cpu_input("x", x[:1])
    with pytest.raises(ArgumentError, match=r"'y'.*float32\[2, 2\] cannot take float32\[1, 2\]"):
        session.run_with_iobinding(binding)


def test_metadata_survives_the_cache_saving_and_pickling(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSEL_CACHE_DIR", str(tmp_path / "cache"))
    first, cached = (tensel.compile(DATA) for _ in range(2))
    first.save(tmp_path / "model.tsl")
    for model in (
        first,
        cached,
        tensel.load(tmp_path / "model.tsl"),
        pickle.loads(pickle.dumps(first)),
    ):
        assert model.metadata == {"characters": "a\nβ"}


def test_bytes_that_are_no_model_are_an_error():
    with pytest.raises(ModelError, match="not an ONNX model"):
        ort.InferenceSession(DATA[:40])


@pytest.mark.parametrize("before", ["", "import onnxruntime", "sys.modules['onnxruntime'] = None"])
def test_installing_gives_applications_this_module(before, tmp_path):
    (tmp_path / "model.onnx").write_bytes(DATA)
    code = f"""
        import importlib.metadata, importlib.util, sys
        {before}
        from tensel import ort
        ort.install()
        import onnxruntime
        from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
        assert onnxruntime is ort and importlib.util.find_spec("onnxruntime")
        assert importlib.metadata.version("onnxruntime") and onnxruntime.__version__
        try:
            onnxruntime.InferenceSession(sys.argv[1]).run(["z"], {{}})
        except InvalidArgument as error:
            print(error)
    """
    assert "no output 'z'" in python(code, tmp_path / "model.onnx")


SHARED_NAME = """
    <ir_version: 8, opset_import: ["": 17]>
    join (float[n, k] x, float[n, k] z) => (float[n, ?] y) { y = Concat<axis = 1>(x, z) }"""


def test_dimensions_with_one_name_may_differ_as_in_onnx_runtime():
    data = onnx.parser.parse_model(SHARED_NAME).SerializeToString()
    session, peer = ort.InferenceSession(data), onnxruntime.InferenceSession(data)
    for width in 2, 3, 2:
        feed = {"x": np.ones((4, 2), np.float32), "z": np.zeros((4, width), np.float32)}
        assert np.array_equal(session.run(None, feed), peer.run(None, feed))
    assert session.get_inputs()[1].shape == ["n", "k"]
    with pytest.raises(ArgumentError, match="must agree"):
        session.run(None, feed | {"z": np.zeros((5, 2), np.float32)})


@pytest.mark.parametrize("changed", ["join.onnx", "weights"])
def test_a_file_that_has_changed_is_not_compiled_in_the_place_of_the_first(changed, tmp_path):
    model = onnx.parser.parse_model(SHARED_NAME.replace("(x, z)", "(x, z, w)"))
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((1, 500), "f"), "w"))
    onnx.save(model, tmp_path / "join.onnx", save_as_external_data=True, location="weights")
    session = ort.InferenceSession(tmp_path / "join.onnx")
    (tmp_path / "new").write_bytes((tmp_path / changed).read_bytes())
    (tmp_path / "new").replace(tmp_path / changed)
    with pytest.raises(ArgumentError, match=r"unequal sizes for 'k'.*changed or gone"):
        session.run(None, {"x": [[1.0]], "z": [[1.0, 2.0]]})


def test_the_draws_go_on_after_dimensions_differ():
    text = SHARED_NAME.replace("y = Concat<axis = 1>(x, z)", "y = RandomUniformLike(x)")
    session = ort.InferenceSession(onnx.parser.parse_model(text).SerializeToString())
    feeds = ({"x": [[1.0]], "z": [[1.0] * width]} for width in (1, 1, 2, 2))
    assert len({session.run(None, feed)[0].item() for feed in feeds}) == 4


def test_a_value_converts_to_an_array():
    assert np.array_equal(np.asarray(ort.OrtValue.ortvalue_from_numpy(FEED["x"])), FEED["x"])
