"""Models that are too deep or too large are refused before any work is spent on them."""

import pytest
from frontend.texts import parsed
from onnx import TensorProto, helper

from tensel.error import ModelError, UnsupportedError
from tensel.frontend import from_onnx

FUNCTION = '<domain: "local", opset_import: ["": 21, "local": 1]> F{}(v) => (w) {{ {} }}'
CALLER = "g (float[n] x) => (y) { y = local.F0(x) }"


def with_functions(*bodies):
    return parsed(CALLER + "".join(FUNCTION.format(*each) for each in enumerate(bodies)))


def nested_branches(depth):
    model = parsed("g (float[n] x, bool c) => (r0) {}")
    graph, other = model.graph, parsed("e () => (o) { o = Abs(x) }").graph
    for level in range(depth):
        node = graph.node.add(op_type="If", input=["c"], output=[f"r{level}"])
        node.attribute.append(helper.make_attribute("else_branch", other))
        graph = node.attribute.add(name="then_branch", type=node.attribute[0].type).g
        graph.output.add(name=f"r{level + 1}")
    graph.node.add(op_type="Neg", input=["x"], output=[f"r{depth}"])
    return model


def test_branches_nest_thirty_deep():
    assert from_onnx(nested_branches(30))["main"].ret_struct_info.ndim == 1
    with pytest.raises(UnsupportedError, match="over 30 deep"):
        from_onnx(nested_branches(31))


def test_a_file_that_nests_past_what_protobuf_reads_gets_a_plain_message(tmp_path):
    (path := tmp_path / "deep.onnx").write_bytes(nested_branches(200).SerializeToString())
    with pytest.raises((ModelError, UnsupportedError), match=r"nests .*deep"):
        from_onnx(path)


def test_a_function_that_calls_itself_is_refused():
    with pytest.raises(UnsupportedError, match="over 30 deep"):
        from_onnx(with_functions("w = local.F1(v)", "w = local.F0(v)"))


def test_functions_that_double_at_each_level_are_counted_not_expanded():
    twice = (f"u = local.F{i}(v) w = local.F{i}(u)" for i in range(1, 29))
    with pytest.raises(UnsupportedError, match="over 1,000,000 nodes"):
        from_onnx(with_functions(*twice, "w = Neg(v)"))


def test_a_huge_sparse_tensor_is_refused():
    model = parsed("g (float[1] x) => (y) { y = Add(x, w) }")
    values = helper.make_tensor("w", TensorProto.FLOAT, [1], [1])
    indices = helper.make_tensor("i", TensorProto.INT64, [1], [0])
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [1 << 40]))
    with pytest.raises(UnsupportedError, match="a sparse tensor of over"):
        from_onnx(model)


@pytest.mark.parametrize(
    ("read", "message"), [("ghost", "reads 'ghost', which nothing defines"), ("y", "a cycle")]
)
def test_names_inside_a_branch_are_checked_too(read, message):
    branches = f"then_branch = t () => (r) {{ r = Neg({read}) }}, else_branch = e () => (x) {{}}"
    with pytest.raises(ModelError, match=message):
        from_onnx(parsed(f"g (float[n] x, bool c) => (y) {{ y = If(c) <{branches}> }}"))
