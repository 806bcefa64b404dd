import copy
import json
import pickle
import random
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from programs import graph, n, normal, tensor
from random_programs import random_module

import tensel
from tensel import ir, relax, tir
from tensel.error import ArgumentError, ModelError, UnsupportedError
from tensel.ir import assert_structural_equal, load_json, save_json
from tensel.ir.dtype import to_numpy
from tensel.ir.serialization.storage import MAX_NODE_DEPTH
from tensel.ir.traversal import walk
from tensel.relax import op
from tensel.relax.analysis import well_formed

# Written by a release, and never to be written again.
VERSION_1 = Path(__file__).parent / "stored" / "version_1.json"
VERSION_2 = VERSION_1.with_name("version_2.json")


def reloaded(node):
    return load_json(save_json(node))


@pytest.mark.parametrize("seed", range(30))
def test_save_then_load_is_the_identity(seed):
    module = random_module(seed)
    loaded = reloaded(module)
    assert_structural_equal(loaded, module)
    assert loaded.script(show_meta=True) == module.script(show_meta=True)
    assert well_formed(loaded)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_nodes_pickle_and_copy(duplicate):
    module = random_module(0)
    assert_structural_equal(duplicate(module), module)
    assert well_formed(duplicate(module))
    assert not duplicate(relax.const([1])).array.flags.writeable
    assert copy.copy(n) is n


def test_sharing_identity_spans_and_struct_info_are_kept():
    x, twin = (relax.Var("x", tensor(n), ir.Span("a.py", 1, 2, 3, 4)) for _ in range(2))
    call = relax.BlockBuilder().normalize(op.add(x, twin))
    first, second, fresh = reloaded([call, call, op.exp(x)])
    assert first is second and first.args[0] is fresh.args[0] is not first.args[1]
    assert first.struct_info.shape[0] is first.args[1].struct_info.shape[0]
    assert fresh.struct_info_ is None
    assert_structural_equal(first.args[0].span, x.span)


@pytest.mark.parametrize("bits", ["8000000000000000", "7ff8000000000123", "0000000000000001"])
def test_floats_keep_their_bits(bits):
    (value,) = struct.unpack(">d", bytes.fromhex(bits))
    assert struct.pack(">d", reloaded(tir.FloatImm("float64", value)).value).hex() == bits


DTYPES = ["bool", "int8", "uint16", "int32", "uint64", "float16", "bfloat16", "float32", "float64"]


@pytest.mark.parametrize("dtype", DTYPES)
def test_arrays_keep_their_bits(dtype):
    raw = np.random.default_rng(0).integers(0, 2 if dtype == "bool" else 256, 48, np.uint8)
    matrix = raw.view(to_numpy(dtype)).reshape(2, -1)
    for array in matrix, matrix.T, matrix[:0], matrix[0, :1].reshape(()):
        loaded = reloaded(relax.Constant(array)).array
        assert (loaded.dtype, loaded.shape) == (array.dtype, array.shape)
        assert loaded.tobytes() == array.tobytes()


def test_a_long_function_needs_no_recursion():
    def chain(x):
        for _ in range(1500):
            x = -x
        return x

    module = graph(chain, x=tensor(n))
    assert_structural_equal(reloaded(module), module)
    assert_structural_equal(pickle.loads(pickle.dumps(module)), module)


def test_version_1_opens_whole():
    runnable, others = load_json(VERSION_1.read_text())
    x = normal(3, 2)
    expected = np.tanh(x @ np.array([[1, 2], [3, 4]], np.float32))
    np.testing.assert_allclose(tensel.compile(runnable)(x), expected, 1e-5)
    stored = {row["type"] for row in json.loads(VERSION_1.read_text())["nodes"]}
    assert {node.type_key for node in walk([runnable, others])} == stored
    assert all(well_formed(each) for each in others if isinstance(each, ir.IRModule))


def test_version_2_opens_whole():
    module = load_json(VERSION_2.read_text())
    stored = {row["type"] for row in json.loads(VERSION_2.read_text())["nodes"]}
    assert {node.type_key for node in walk(module)} <= stored
    assert tensel.compile(module)(np.float32([1, 2])).tolist() == [3, 6]


def test_a_new_process_needs_only_the_file():
    code = "import sys, tensel.ir; tensel.ir.load_json(open(sys.argv[1]).read())"
    subprocess.run([sys.executable, "-c", code, VERSION_1], check=True)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_compiles(encoding, tmp_path):
    path = tmp_path / "model.json"
    path.write_text(save_json(graph(op.negative, x=tensor(n))), encoding, newline="\r\n")
    assert (tensel.compile(path)(normal(3)) == -normal(3)).all()


def test_a_file_that_is_no_program_is_refused(tmp_path):
    with pytest.raises(ArgumentError, match=r"cannot read .*model\.json"):
        tensel.compile(path := tmp_path / "model.json")
    path.write_text(save_json(n))
    with pytest.raises(ModelError, match="holds a SizeVar, not a module"):
        tensel.compile(path)


def document(*nodes, arrays=(), **changes):
    parts = {"format": "tensel.ir", "version": 1, "root": None, "nodes": nodes, "arrays": arrays}
    return json.dumps(parts | changes)


def row(kind, **fields):
    return {"type": kind, "fields": fields}


def doubling(kind, field):
    rows = (row(kind, **{field: [{"node": index}] * 2}) for index in range(1, 90))
    return row("tir.Var", name="a", dtype="int32"), row(kind, **{field: []}), *rows


VAR = row("tir.Var", name="a", dtype="bool")
NEGATIONS = [row("tir.Not", a={"node": index}) for index in range(MAX_NODE_DEPTH)]
REFUSED = [
    ("not JSON", '{"format": '),
    ("not JSON", b"\xff\xfe\xfd"),
    ("nests more than", "[" * 200_000),
    ("not stored IR", "[]"),
    ("no valid version", document(version="1")),
    ("'nodes' is missing, or has the wrong type", document(nodes={})),
    ("lists nest more than 32", document(root=json.loads("[" * 33 + "]" * 33))),
    ("nodes nest more than 10000", document(VAR, *NEGATIONS)),
    ("more than 1000000 parts", document(*doubling("relax.TupleStructInfo", "fields"))),
    ("more than 1000000 parts", document(*doubling("relax.expr.Tuple", "fields"))),
    ("unknown class 'os.system'", document(row("os.system"))),
    ("unknown operator", document(row("ir.Op", name="eval"))),
    ("no function is registered", document(row("ir.EnvFunc", name="print"))),
    ("'dtype' is missing", document(row("tir.Var", name="a"))),
    ("'more' is unknown", document(row("tir.Var", name="a", dtype="bool", more=1))),
    ("name of a tir.Var has the wrong type", document(row("tir.Var", name=1, dtype="bool"))),
    ("span of a tir.Var has the wrong type", document(VAR, VAR | {"span": {"node": 0}})),
    ("does not come before", document(row("tir.Not", a={"node": 0}))),
    ("at node 0: 300 does not fit", document(row("ir.IntImm", dtype="int8", value=300))),
    ("at array 0", document(arrays=[{"dtype": "int8", "shape": [2**40], "data": "AA=="}])),
    ("unknown dtype", document(arrays=[{"dtype": "object", "shape": [], "data": ""}])),
    ("neither 0 nor 1", document(arrays=[{"dtype": "bool", "shape": [], "data": "Ag=="}])),
]


@pytest.mark.parametrize(("message", "text"), REFUSED, ids=[message for message, _ in REFUSED])
def test_bad_input_is_refused(message, text):
    with pytest.raises(ModelError, match=message):
        load_json(text)


def test_a_newer_version_is_refused():
    with pytest.raises(UnsupportedError, match="version 3, and this Tensel reads up to 2"):
        load_json(document(version=3))


def test_what_would_not_load_is_not_saved():
    deep = tir.Var("a", "bool")
    for _ in range(MAX_NODE_DEPTH):
        deep = tir.Not(deep)
    with pytest.raises(ModelError, match="nest more than"):
        save_json(deep)
    with pytest.raises(UnsupportedError, match="value of type object"):
        save_json(ir.DictAttrs({"a": object()}))


def test_a_damaged_row_loads_or_is_refused():
    rng, stored = random.Random(0), json.loads(VERSION_1.read_text())
    rows, refusals = stored["nodes"], 0
    for _ in range(60):
        index = rng.choice([i for i, each in enumerate(rows) if each["fields"]])
        donor = {"node": rng.randrange(index + 1)}
        value = rng.choice([None, -1, 2**70, "", "int8", [], [donor], donor, donor, {"array": 0}])
        fields = rows[index]["fields"] | {rng.choice(list(rows[index]["fields"])): value}
        damaged = [*rows[:index], rows[index] | {"fields": fields}, *rows[index + 1 :]]
        try:
            load_json(json.dumps(stored | {"nodes": damaged}))
        except ModelError:
            refusals += 1
    assert refusals > 30


def test_lists_deeper_than_the_stack_are_refused_by_the_limit():
    nested = tir.const(1, "int32")
    for _ in range(5000):
        nested = [nested]
    with pytest.raises(ModelError, match="lists nest more than 32"):
        ir.save_json(nested)
