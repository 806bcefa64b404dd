import copy
import pickle

import pytest

from tensel import ir, relax, tir
from tensel.error import ModelError
from tensel.ir.names import NameSupply
from tensel.ir.node import NODE_CLASSES
from tensel.ir.span import merge_spans
from tensel.ir.traversal import children, find_all, map_children, rewrite, substitute, walk

x, y = tir.Var("x"), tir.Var("y")


def test_fields_come_from_annotations_without_derived_ones():
    assert tir.Add._fields == ("a", "b")
    assert tir.Var._fields == ("name", "dtype")
    assert tir.Var._compared == ("dtype",)


def test_each_class_is_stored_under_its_own_key():
    assert all(kind.type_key == key for key, kind in NODE_CLASSES.items())
    assert NODE_CLASSES["tir.Add"] is tir.Add


def test_nodes_are_immutable():
    with pytest.raises(AttributeError, match="Var is immutable"):
        x.name = "z"


def test_replace_keeps_the_span_and_runs_the_constructors_checks():
    span = ir.Span("model.py", 3)
    changed = tir.Add(x, 1, span).replace(b=y)
    assert changed.a is x and changed.b is y and changed.span is span
    with pytest.raises(ModelError, match="one dtype"):
        changed.replace(b=tir.Var("f", "float32"))


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda node: pickle.loads(pickle.dumps(node))])
def test_a_copy_keeps_sharing_and_the_one_object_of_each_operator(clone):
    value = tir.Var("value", "float32")
    original = tir.exp(value) + value
    copied = clone(original)
    assert copied.a.op is original.a.op
    assert copied.a.args[0] is copied.b is not value


def test_walk_gives_parents_first_and_a_shared_node_once():
    shared = x + y
    root = shared * shared
    assert [id(node) for node in children(root)] == [id(shared)] * 2
    assert [id(node) for node in walk(root)] == [id(node) for node in (root, shared, x, y)]


def test_walk_leaves_out_what_it_may_not_descend_into():
    found = walk(x + y * 2, lambda node: not isinstance(node, tir.Mul))
    assert [type(node) for node in found] == [tir.Add, tir.Var, tir.Mul]


def test_walk_takes_any_depth():
    chain = x
    for _ in range(5000):
        chain = chain + y
    assert len(find_all(chain, tir.Add)) == 5000


def test_a_rewrite_that_changes_nothing_returns_the_same_node():
    root = tir.max(x + 1, y)
    assert map_children(root, lambda child: child) is root
    assert rewrite(root, lambda node: node) is root


def test_a_rewrite_keeps_shared_nodes_shared():
    shared = x + 1
    result = substitute(shared * shared, {x: y})
    assert result.a is result.b and result.a.a is y


def test_substitution_is_simultaneous():
    ir.assert_structural_equal(substitute(x - y, {x: y, y: x}), y - x)


def test_what_before_returns_is_final():
    def rename(node):
        return y if node is x else node

    product = x * 2
    result = rewrite(x + product, rename, before=lambda node: node if node is product else None)
    ir.assert_structural_equal(result, y + product)


def test_attributes_are_sorted_and_frozen():
    attrs = ir.DictAttrs({"b": [1, [2]], "a": {"c": 3}})
    assert attrs.keys() == ["a", "b"]
    assert attrs.b == (1, (2,)) and attrs["a"].c == 3
    assert attrs.get("z", 4) == 4
    with pytest.raises(AttributeError, match="no attribute named 'z'"):
        _ = attrs.z


def test_fresh_names_avoid_taken_ones():
    names = NameSupply(["x1"])
    assert [names.fresh("x") for _ in range(3)] == ["x", "x2", "x3"]


def test_merged_spans_name_each_origin_once():
    first, second = ir.Span("Add_0"), ir.Span("model.py", 7)
    assert merge_spans([None]) is None
    assert merge_spans([first, None, first]) is first
    merged = merge_spans([merge_spans([first, second]), second])
    assert merged.describe() == "node 'Add_0', model.py:7"


def identity(dtype="float32"):
    param = relax.Var("x", relax.TensorStructInfo([2], dtype))
    return relax.Function([param], param)


def test_a_module_names_its_functions_when_one_is_missing():
    with pytest.raises(ModelError, match="no function 'mian'; it has 'main'"):
        ir.IRModule({"main": identity()})["mian"]


def test_a_module_holds_only_functions():
    with pytest.raises(ModelError, match="holds functions, not Var"):
        ir.IRModule({"main": x})


def test_changing_a_clone_leaves_the_module_and_its_globals_alone():
    module = ir.IRModule({"main": identity(), "other": identity()})
    clone = module.clone()
    clone["main"] = identity("int32")
    del clone["other"]
    assert "other" in module
    assert module.get_global_var("main").struct_info.ret.dtype == "float32"
    assert clone.get_global_var("main").struct_info.ret.dtype == "int32"
