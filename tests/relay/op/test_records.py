"""Attribute records are typed, validated and immutable, and they print and save."""

import copy
import pickle

import numpy as np
import pytest
from relay.op.harness import typed

from tensel import ir, relay, tir
from tensel.error import ModelError

X = relay.var("x", shape=(2, 1, 4))

RECORDS = {
    "Clip": (relay.clip(X, 0, 6), {"a_min": 0.0, "a_max": 6.0}),
    "Cast": (relay.cast(X, np.int8), {"dtype": "int8"}),
    "ExpandDims": (relay.expand_dims(X, -1), {"axis": -1, "num_newaxis": 1}),
    "Concatenate": (relay.concatenate([X, X], 2), {"axis": 2}),
    "Stack": (relay.stack([X, X], 1), {"axis": 1}),
    "Transpose": (relay.transpose(X), {"axes": None}),
    "Squeeze": (relay.squeeze(X, 1), {"axis": (1,)}),
    "Split": (relay.split(X, [1], 2).astuple(), {"indices_or_sections": (1,), "axis": 2}),
    "Reshape": (
        relay.reverse_reshape(X, np.array([-1, 0])),
        {"newshape": (-1, 0), "reverse": True, "allowzero": False},
    ),
    "Take": (relay.take(X, relay.const(0)), {"batch_dims": 0, "axis": None, "mode": "clip"}),
    "StridedSlice": (
        relay.strided_slice(X, relay.const([0]), [tir.const(1, "int32")]),
        {"begin": (0,), "end": (1,), "strides": (1,), "slice_mode": "end", "axes": None},
    ),
}


@pytest.mark.parametrize("name", RECORDS)
def test_a_call_holds_the_record_that_its_key_builds(name):
    (call, fields), key = RECORDS[name], f"relay.attrs.{name}Attrs"
    made = ir.make_node(key, **fields)
    assert (call.attrs.type_key, dict(call.attrs)) == (key, fields)
    assert made == call.attrs and hash(made) == hash(call.attrs)
    assert ir.load_json(ir.save_json(made)) == made
    assert pickle.loads(pickle.dumps(made)) == copy.deepcopy(made) == made
    rebuilt = relay.Call(call.op, call.args, made)
    ir.assert_structural_equal(typed([X], rebuilt), typed([X], call))
    assert relay.parse_expr(str(call)).attrs == made
    for field, value in fields.items():
        assert f"{field}={value!r}" in repr(made)
        with pytest.raises(AttributeError, match="immutable"):
            setattr(made, field, value)


def test_integers_read_as_numbers_and_as_immediates():
    attrs = relay.transpose(X, (2, 0, 1)).attrs
    assert [axis.value for axis in attrs.axes] == list(attrs.get_int_tuple("axes")) == [2, 0, 1]


@pytest.mark.parametrize(
    "name, fields, message",
    [
        ("Clip", {"a_min": 0}, "needs the field 'a_max'"),
        ("Clip", {"a_min": "0", "a_max": 1}, "a_min must be a number"),
        ("Cast", {"dtype": 3}, "must be a dtype"),
        ("Stack", {"axes": 0}, "no field 'axes', only axis"),
        ("Stack", {"axis": 1.5}, "axis must be an integer"),
        ("Stack", {"axis": 2**63}, "axis must be an integer"),
        ("Transpose", {"axes": "01"}, "each is an integer or None"),
        ("Reshape", {"newshape": [relay.Any()]}, "newshape must be"),
        ("Reshape", {"newshape": [1], "reverse": 2}, "must be a boolean"),
        ("Split", {"indices_or_sections": [2, 2]}, "increase"),
        ("StridedSlice", {"begin": [0], "end": [1], "slice_mode": "length"}, "slice_mode"),
        ("Nothing", {}, "no class of nodes"),
    ],
)
def test_bad_fields_are_refused(name, fields, message):
    with pytest.raises(ModelError, match=message):
        ir.make_node(f"relay.attrs.{name}Attrs", **fields)


def test_an_operator_refuses_another_record():
    with pytest.raises(ModelError, match="takes ClipAttrs, not CastAttrs"):
        typed([X], relay.Call(ir.Op.get("clip"), [X], RECORDS["Cast"][0].attrs))


def test_other_nodes_are_made_from_their_keys():
    ir.assert_structural_equal(ir.make_node("IntImm", dtype="int8", value=3), tir.const(3, "int8"))
    assert ir.make_node("DictAttrs", padding=[1, 2]).padding == (1, 2)
    with pytest.raises(ModelError, match="has the fields"):
        ir.make_node("IntImm", number=3)
