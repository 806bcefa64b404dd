"""What `script.ir_builder` builds is what the same script parses to."""

import numpy as np
import pytest

import tensel
from tensel import ir, relax, topi
from tensel.error import ModelError
from tensel.script import from_source
from tensel.script import relax as R
from tensel.script import tir as T
from tensel.script.ir_builder import IRBuilder
from tensel.script.ir_builder import ir as build_ir
from tensel.script.ir_builder import relax as build_relax
from tensel.script.ir_builder import tir as build_tir

VECTOR = R.Tensor(("n",), "float32")


def check_same(built, parsed):
    ir.assert_structural_equal(built, parsed)
    ir.assert_structural_equal(from_source(built.script()), built)


def test_a_graph_function_with_a_dataflow_block():
    with IRBuilder() as builder, build_relax.function():
        R.func_name("main")
        x, y = R.arg("x", R.Tensor(("n",), "float32")), R.arg("y", VECTOR)
        R.func_attr({"num_input": 1})
        with R.dataflow() as block:
            R.output(IRBuilder.name("total", R.emit(R.emit(R.exp(x)) + y)))
        R.func_ret_value(block.output_vars[0])

    @R.function
    def main(x: VECTOR, y: VECTOR):
        R.func_attr({"num_input": 1})
        with R.dataflow():
            total = R.exp(x) + y
            R.output(total)
        return total

    check_same(builder.get(), main)
    assert builder.get().body.body.name_hint == "total"


def test_a_module_with_a_branch_a_kernel_and_a_call():
    @R.function(private=True)
    def negate(x: VECTOR):
        return -x

    with IRBuilder() as builder, build_ir.ir_module():
        build_ir.module_attrs({"origin": "generated"})
        callee = build_ir.decl_function("negate", negate)
        with build_relax.function():
            R.func_name("main")
            flag, x = R.arg("flag", R.Tensor((), "bool")), R.arg("x", VECTOR)
            with build_relax.If(flag) as choice:
                with build_relax.Then():
                    R.emit(R.emit_te(topi.add, x, x))
                with build_relax.Else():
                    R.emit(callee(x))
            result = relax.Var("result", x.struct_info)
            R.func_ret_value(build_relax.emit_var_binding(relax.VarBinding(result, choice.var)))
        build_ir.def_function("negate", negate)

    module = builder.get()
    assert relax.analysis.well_formed(module)
    assert module.attrs["origin"] == "generated"
    assert module["main"].body.body is result
    model, x = tensel.compile(module), np.float32([1, 2])
    assert [model(np.array(flag), x).tolist() for flag in (True, False)] == [[2, 4], [-1, -2]]


def test_a_loop_function_with_a_reduction():
    with IRBuilder() as builder, build_tir.prim_func():
        T.func_name("row_sums")
        x = build_tir.arg("x", T.Buffer((2, 3), "float32"))
        y = T.match_buffer(build_tir.arg("y", T.handle()), (2,), "float32")
        with T.grid(2, 3) as (i, k), T.block("sum"):
            vi, vk = T.axis.remap("SR", [i, k])
            with T.init():
                T.buffer_store(y, 0.0, [vi])
            T.buffer_store(y, y[vi] + x[vi, vk], [vi])

    @T.prim_func
    def row_sums(x: T.Buffer((2, 3), "float32"), y: T.Buffer((2,), "float32")):
        for i, k in T.grid(2, 3):
            with T.block("sum"):
                vi, vk = T.axis.remap("SR", [i, k])
                with T.init():
                    y[vi] = 0.0
                y[vi] = y[vi] + x[vi, vk]

    check_same(builder.get(), row_sums)
    sums = np.zeros(2, "float32")
    tensel.compile(builder.get())(np.float32([[1, 2, 3], [4, 5, 6]]), sums)
    assert sums.tolist() == [6, 15]


def test_branches_and_a_while_loop():
    with IRBuilder() as builder, build_tir.prim_func():
        x = build_tir.arg("x", T.Buffer((4,), "int32"))
        with T.parallel(4) as i, build_tir.While(x[i] > 9), build_tir.If(x[i] > 99):
            with build_tir.Then():
                T.buffer_store(x, x[i] // 2, [i])
            with build_tir.Else():
                T.buffer_store(x, x[i] - 1, [i])

    @T.prim_func(private=True)  # Without a name, it has no symbol.
    def shrink(x: T.Buffer((4,), "int32")):
        for i in T.parallel(4):
            while x[i] > 9:
                if x[i] > 99:
                    x[i] = x[i] // 2
                else:
                    x[i] = x[i] - 1

    check_same(builder.get(), shrink)


@pytest.mark.parametrize(
    ("frames", "message"),
    [
        ([build_relax.function], "must end with func_ret_value"),
        ([build_ir.ir_module, build_tir.prim_func], "needs a func_name"),
        ([build_tir.prim_func, build_tir.Then], "Then belongs in an If"),
        ([build_tir.prim_func, lambda: build_tir.If(True)], "needs a Then"),
        ([lambda: T.serial(4)], "a loop belongs in the body of a function"),
    ],
)
def test_frames_that_make_no_program_are_refused_and_leave_nothing_open(frames, message):
    def enter(frames):
        if frames:
            with frames[0]():
                enter(frames[1:])

    with pytest.raises(ModelError, match=message), IRBuilder():
        enter(frames)
    assert not IRBuilder.is_in_scope()
    with pytest.raises(ModelError, match="belongs in"):
        T.evaluate(0)
