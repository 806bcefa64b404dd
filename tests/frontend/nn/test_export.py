"""Modules, their exported functions, and their state."""

import numpy as np
import pytest
import torch
from programs import assert_close, normal
from tensel.relax.frontend.nn.spec import Object, Tensor

import tensel
from tensel import relax, te, tir
from tensel.error import ArgumentError, ModelError
from tensel.ir import assert_structural_equal
from tensel.relax.frontend import nn
from tensel.script import ir as I
from tensel.script import relax as R
from tensel.script import tir as T

ROWS = {"x": Tensor(["n", 4], "float32")}


def exported(module, methods, **options):
    mod, _ = module.export_tvm(methods, **options)
    assert relax.analysis.well_formed(mod)
    return mod


def test_a_function_takes_inputs_then_effects_then_weights():
    @I.ir_module
    class Expected:
        @R.function
        def _initialize_effect():
            with R.dataflow():
                io = R.null_value()
                state = (io,)
                output = state
                R.output(output)
            return output

        @R.function
        def forward(
            x: R.Tensor(("n", 4), "float32"),
            io: R.Object,
            weights: R.Tuple(R.Tensor(("width", 4), "float32"), R.Tensor(("width",), "float32")),
        ):
            R.func_attr({"num_input": 2})
            with R.dataflow():
                weight, bias = weights
                y = R.matmul(x, R.permute_dims(weight)) + bias
                output = y, (io,)
                R.output(output)
            return output

    methods = {"forward": {**ROWS, "$": {"param_mode": "packed"}}}
    assert_structural_equal(exported(nn.Linear(4, "width"), methods, debug=True), Expected)


def test_methods_share_weights_but_no_symbols():
    class Head(nn.Module):
        def __init__(self):
            self.width = tir.Var("width", "int64")
            self.weight = nn.Parameter([tir.Var("width", "int64"), 4])
            self.bias = nn.Parameter([self.width])

        def first(self, x, unused=None, scale=1):
            return (x @ self.weight.permute_dims() + self.bias).reshape(self.width, -1) * scale

        second = first

    methods = {"first": ROWS, "second": {**ROWS, "scale": int}}
    model = tensel.compile(exported(Head(), methods))
    x, weight, bias = normal(2, 4), normal(3, 4, seed=1), normal(3)
    wanted = (x @ weight.T + bias).reshape(3, 2)
    assert_close(model["first"](x, weight, bias), wanted)
    assert_close(model["second"](x, tensel.runtime.ShapeTuple([5]), weight, bias), wanted * 5)


def test_jit_takes_nested_arguments_and_gives_narrow_floats():
    class Scale(nn.Module):
        def forward(self, pair):
            assert isinstance(pair, list) and isinstance(pair[1], tuple)
            return pair[0] * pair[1][0]

    compiled = Scale().jit({"forward": {"pair": [Tensor(["n"], "bfloat16"), (int,)]}})["forward"]
    for x in torch.arange(3, dtype=torch.bfloat16), torch.zeros(0, dtype=torch.bfloat16):
        torch.testing.assert_close(compiled([x, (3,)]), x * 3)


def test_a_weight_that_no_function_takes_is_refused():
    class Hidden(nn.Module):
        def __init__(self):
            self.layers = [nn.Linear(4, 4)]

        def forward(self, x):
            return self.layers[0](x)

    with pytest.raises(ModelError, match="ModuleList"):
        Hidden().export_tvm({"forward": ROWS})
    with pytest.raises(ModelError, match="reads 'weight'"):
        nn.Linear(4, 4).export_tvm({"forward": {**ROWS, "$": {"param_mode": "none"}}})
    with pytest.raises(ArgumentError, match="no data: weight, bias"):
        nn.Linear(4, 4).jit({"forward": ROWS})
    with pytest.raises(ArgumentError, match="the spec names 'y'"):
        nn.ReLU().export_tvm({"forward": {"y": int}})


def test_loading_shares_memory_and_is_all_or_nothing():
    layer, weight = nn.Linear(4, 2), normal(2, 4)
    with pytest.raises(ArgumentError, match=r"bias: expected Tensor\(\[2\]"):
        layer.load_state_dict({"weight": weight, "bias": normal(3)})
    with pytest.raises(KeyError, match="bias"):
        layer.load_state_dict({"weight": weight})
    assert layer.weight.data is None
    keys = layer.load_state_dict({"weight": weight, "other": weight}, strict=False)
    assert keys == (["bias"], ["other"]) and np.shares_memory(layer.weight.data, weight)
    with pytest.raises(ArgumentError, match="has data"):
        layer.to("float16")


def test_to_leaves_the_bias_of_a_layer_with_an_output_dtype():
    model = nn.ModuleDict({"head": nn.Linear(4, 2, out_dtype="float32"), "k": nn.KVCache(1, [4])})
    model.to("float16")
    dtypes = {name: param.dtype for name, param in model.state_dict(prefix="m.").items()}
    assert dtypes == {"m.head.weight": "float16", "m.head.bias": "float32"}
    assert model["k"].dtype == "float16"


def test_a_mutator_replaces_layers_by_path():
    class WithoutBias(nn.Mutator):
        def visit_module(self, name, node):
            return nn.Linear(4, 4, bias=False) if name == "1.inner" else self.visit(name, node)

    model = nn.ModuleList([nn.Linear(4, 4), nn.ModuleDict({"inner": nn.Linear(4, 4)})])
    assert [*WithoutBias().visit("", model).state_dict()] == [
        "0.weight",
        "0.bias",
        "1.inner.weight",
    ]


class Recorder(nn.Module):
    """Two caches that are made alike, and must not become one."""

    def __init__(self):
        self.keys, self.values = nn.KVCache(2, [4]), nn.KVCache(2, [4])

    def forward(self, x, total):
        self.keys.append(x)
        self.values.append(x * 2)
        return self.keys.view(total), self.values.view(total) + 1


@pytest.mark.parametrize(("mode", "is_subroutine"), [("plain", False), ("packed", True)])
def test_caches_grow_and_survive_a_failed_call(mode, is_subroutine):
    (model := Recorder()).define_subroutine = is_subroutine
    methods = {"forward": {**ROWS, "total": int, "$": {"effect_mode": mode}}}
    step, rows = model.jit(methods, out_format="numpy")["forward"], normal(8, 4)
    for start, end in (0, 1), (1, 6), (6, 6), (6, 8):
        with pytest.raises(ArgumentError, match="the cache has shape"):
            step(rows, 99)
        keys, values = step(rows[start:end], end)
        assert np.array_equal(keys, rows[:end]) and np.array_equal(values, rows[:end] * 2 + 1)
        keys[:] = 0


def test_the_virtual_machine_passes_the_state_by_hand():
    mod = exported(Recorder(), {"forward": {**ROWS, "total": int}})
    vm, rows = relax.VirtualMachine(relax.build(mod), tensel.cpu()), normal(3, 4)
    for _ in range(2):
        state = vm["_initialize_effect"]()
        for end in 1, 2, 3:
            total = tensel.runtime.ShapeTuple([end])
            (keys, _), state = vm["forward"](rows[end - 1 : end], total, *state)
        assert np.array_equal(keys.numpy(), rows)


def test_a_windowed_cache_keeps_its_sinks_and_the_latest_rows():
    def builtin(name):
        return tensel.get_global_func(f"vm.builtin.attention_kv_cache_{name}")

    cache = builtin("create")(np.zeros(1, "int64"), [1], 0)
    for rows in np.split(np.arange(12), [2, 4, 7, 9]):
        builtin("window_override_with_sinks")(cache, rows, 5, 2)
    assert builtin("view")(cache).tolist() == [0, 1, 11, 9, 10]
    builtin("array_popn")([cache], 2)
    assert builtin("view")(cache).tolist() == [0, 1, 11]


def test_equal_layers_share_a_subroutine_and_others_do_not():
    class ScaledLayer(nn.Module):
        define_subroutine = True

        def __init__(self, factor):
            self.factor, self.linear = factor, nn.Linear(4, 4, bias=False)

        def forward(self, x):
            return self.linear(x) * self.factor

    class Model(nn.Module):
        def __init__(self):
            self.layers = nn.ModuleList(map(ScaledLayer, [2, 2, 3]))

        def forward(self, x):
            return self.layers(nn.concat([x, x], 0))  # No argument has the bare size `n`.

    mod = exported(Model(), {"forward": ROWS})
    assert sorted(var.name_hint for var in mod.functions) == [
        "forward",
        "scaled_layer",
        "scaled_layer1",
    ]
    x, (a, b, c) = normal(3, 4), normal(3, 4, 4, seed=1)
    found = tensel.compile(mod)["forward"](x, a, b, c)
    assert_close(found, np.concatenate([x, x]) @ a.T @ b.T @ c.T * 12)


@T.prim_func(private=True)
def shift(a: T.handle, b: T.handle, amount: T.int64):
    n = T.int64()
    source, target = T.match_buffer(a, (n, 4), "float32"), T.match_buffer(b, (n, 4), "float32")
    for i, j in T.grid(n, 4):
        target[i, j] = source[i, j] + T.Cast("float32", amount)


def test_kernels_and_registered_functions(capsys):
    seen = []
    tensel.register_global_func("nn.times", lambda x, k, out: out.copyfrom(x * k), override=True)
    tensel.register_global_func("nn.note", lambda *args: seen.append(args), override=True)

    class Custom(nn.Module):
        def forward(self, x, amount):
            like = nn.Tensor.placeholder(["n", 4], "float32")
            y = nn.tensor_expr_op(lambda a: te.compute(a.shape, lambda i, j: -a[i, j]), "neg", [x])
            y = nn.tensor_ir_op(shift, "shift", [y, amount], like)
            y = nn.extern("nn.times", [y, 2], like)
            nn.debug_func("nn.note", amount, "text")
            nn.print_(y)
            return nn.tensor_ir_inplace_op(shift, "shift", [y, nn.empty(x.shape), 1], 1, like)

    methods, x = {"forward": {**ROWS, "amount": int}}, normal(2, 4)
    found = Custom().jit(methods, out_format="numpy", debug=True)["forward"](x, 3)
    assert_close(found, (3 - x) * 2 + 1)
    ((place, *values),) = seen
    assert "test_export.py:" in place and values == [3, "text"]
    assert "shape = (2, 4), dtype = float32" in capsys.readouterr().out
    with pytest.raises(ModelError, match="debug=True"):
        Custom().export_tvm(methods)


def test_an_object_passes_through_as_its_own_class():
    class Handle(nn.Object):
        pass

    class Keep(nn.Module):
        def forward(self, handle):
            assert isinstance(handle, Handle)
            return handle

    token = object()
    assert Keep().jit({"forward": {"handle": Object(Handle)}})["forward"](token) is token


def test_the_older_interface_builds_with_subroutines():
    from tensel.relax.testing import nn as older

    builder, (w, b) = relax.BlockBuilder(), (normal(4, 3), normal(3, seed=1))
    with builder.function("main"):
        model = older.Sequential(older.Linear(4, 3), older.ReLU())
        model.define_subroutine = True
        data = older.Placeholder((tir.Var("n", "int64"), 4))
        builder.emit_func_output(model(data), [data, *model.parameters()])
    mod, x = builder.get(), normal(2, 4, seed=2)
    assert "sequential" in mod
    assert [each.shape for each in older.init_params(mod)] == [(4, 3), (3,)]
    assert_close(tensel.compile(mod)(x, w, b), np.maximum(x @ w + b, 0))


def test_the_older_interface_checkpoints_all_segments_but_the_last():
    from tensel.relax.testing import nn as older

    builder, x = relax.BlockBuilder(), older.Placeholder((2,))
    with builder.function("main", [x]):
        y = older.emit_checkpoint_sequential([R.exp, R.sin, R.cos, R.tan], 2, x)
        builder.emit_func_output(older.checkpoint(R.abs, y))
    calls = (binding.value.op.name for binding in builder.get()["main"].body.bindings)
    start, end = "start_checkpoint", "end_checkpoint"
    wanted = [start, "exp", "sin", end, "cos", "tan", start, "abs", end]
    assert [name.rpartition(".")[2] for name in calls] == wanted


def test_comparisons_are_elementwise_and_have_no_truth_value():
    def run(function):
        module = type("Module", (nn.Module,), {"forward": lambda self, x: function(x)})()
        compiled = module.jit(
            {"forward": {"x": nn.spec.Tensor([2], "float32")}}, out_format="numpy"
        )
        return compiled["forward"](np.float32([1, 2])).tolist()

    assert run(lambda x: nn.where(x == 1, 10, x) * (x != 2).astype("float32")) == [10, 0]
    with pytest.raises(tensel.error.ModelError, match="no truth value"):
        run(lambda x: x if nn.sum(x) > 0 else -x)
