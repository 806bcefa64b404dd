import onnx
import pytest
from click.testing import CliRunner
from onnx import helper

from tensel.cli import main


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def cli():
    """Runs a command. An exception that would print a traceback fails the test."""
    return lambda *arguments: CliRunner().invoke(main, arguments, catch_exceptions=False)


@pytest.fixture
def succeeds(cli):
    def run(*arguments):
        result = cli(*arguments)
        assert result.exit_code == 0, result.output
        return result.stdout

    return run


@pytest.fixture
def fails(cli):
    """Runs a command that must fail, and gives its one message."""

    def run(*arguments, status=1):
        result = cli(*arguments)
        assert (result.exit_code, result.stdout) == (status, ""), result.output
        assert result.stderr.count("Error: ") == 1
        return result.stderr

    return run


@pytest.fixture
def save_model():
    """Saves model.onnx. Its inputs and outputs map names to (ONNX type, shape)."""

    def save(nodes, inputs, outputs, initializers=()):
        inputs, outputs = (
            [helper.make_tensor_value_info(name, *type_) for name, type_ in values.items()]
            for values in (inputs, outputs)
        )
        graph = helper.make_graph(nodes, "test", inputs, outputs, initializers)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])
        onnx.save(model, "model.onnx")
        return "model.onnx"

    return save


@pytest.fixture
def difference(save_model):
    """Saves a model of `a - b`, and of `a + b` too if two outputs are named."""

    def save(inputs=("a", "b"), outputs=("y",), dtype=onnx.TensorProto.FLOAT, shape=("n", 3)):
        nodes = [
            helper.make_node(operator, inputs, [output])
            for operator, output in zip(("Sub", "Add"), outputs, strict=False)
        ]
        return save_model(nodes, *(dict.fromkeys(s, (dtype, shape)) for s in (inputs, outputs)))

    return save
