from tensel import ir, relax, tir
from tensel.ir.traversal import substitute
from tensel.relax import TensorStructInfo as Tensor
from tensel.relax import op
from tensel.relax.analysis import all_global_vars, well_formed
from tensel.relax.analysis.variables import used_vars

n, m = tir.Var("n", "int64"), tir.Var("m", "int64")


def program(step=op.exp, size=n):
    """A dataflow block, a `match_cast` and a branch, with `step` in the first and the last."""
    x, flag = relax.Var("x", Tensor([size])), relax.Var("flag", Tensor([], "bool"))
    builder = relax.BlockBuilder()
    with builder.function("main", [x, flag]):
        with builder.dataflow():
            y = builder.emit_output(-builder.emit(step(x), "inner"), "y")
        z = builder.match_cast(y, Tensor([m], ""), "z")
        builder.emit_func_output(builder.emit(relax.If(flag, step(y), z), "result"))
    return builder.get()["main"]


class ReplaceExp(relax.PyExprMutator):
    def __init__(self, step):
        super().__init__()
        self.step = step

    def visit_call_(self, call):
        call = self.visit_expr_post_order(call)
        return self.step(call.args[0]) if call.op is ir.Op.get("relax.exp") else call


def test_a_visitor_sees_uses_and_definitions_in_the_order_they_run():
    events = []

    @relax.expr_functor.visitor
    class Recorder(relax.PyExprVisitor):
        def visit_var_(self, var):
            events.append(var.name_hint)

        def visit_var_def_(self, var):
            events.append(f"{var.name_hint}=")

    Recorder().visit_expr(program())
    assert " ".join(events) == "x= flag= x inner= inner y= y z= flag y gv= gv z result= result"


def test_dataflow_variables_have_hooks_of_their_own():
    found = []

    class Recorder(relax.PyExprVisitor):
        def visit_dataflow_var_def_(self, var):
            found.append(var.name_hint)

    Recorder().visit_expr(program())
    assert found == ["inner"]


def test_a_mutator_that_changes_nothing_returns_the_same_function():
    function = program()
    assert relax.PyExprMutator().visit_expr(function) is function


def test_a_replacement_may_nest_calls():
    def step(x):
        return op.log(op.sqrt(x))

    result = ReplaceExp(step).visit_expr(program())
    assert well_formed(result)
    ir.assert_structural_equal(result, program(step))


def test_struct_info_follows_a_change():
    def step(x):
        return x.astype("float16")

    result = ReplaceExp(step).visit_expr(program())
    assert well_formed(result)
    ir.assert_structural_equal(result, program(step))


def test_the_return_follows_a_change_of_dtype():
    x = relax.Var("x", Tensor([n]))
    function = relax.BlockBuilder().normalize(relax.Function([x], op.exp(x)))
    result = ReplaceExp(lambda x: x.astype("int32")).visit_expr(function)
    assert result.ret_struct_info == Tensor([n], "int32")


def test_a_symbol_is_replaced_inside_struct_info_too():
    class Pin(relax.PyExprMutator):
        def visit_prim_expr(self, expr):
            return substitute(expr, {n: tir.const(8, "int64")})

    ir.assert_structural_equal(Pin().visit_expr(program()), program(size=8))


def test_a_dropped_binding_is_remapped():
    class DropExp(relax.PyExprMutator):
        def visit_var_binding_(self, binding):
            if isinstance(binding.value, relax.Call) and binding.value.op.name == "relax.exp":
                self.set_var_remap(binding.var.vid, self.visit_expr(binding.value.args[0]))
            else:
                super().visit_var_binding_(binding)

    result = DropExp().visit_expr(program())
    assert well_formed(result)
    assert "R.exp" not in result.script() and "R.negative(x)" in result.script()


def test_a_local_function_that_calls_itself_is_rewritten():
    x, y = relax.Var("x", Tensor([2])), relax.Var("y", Tensor([2]))
    again = relax.Var("again", relax.FuncStructInfo([y.struct_info], y.struct_info))
    local = relax.VarBinding(again, relax.Function([y], again(op.exp(y)), y.struct_info))
    body = relax.SeqExpr([relax.BindingBlock([local])], again(x))
    result = ReplaceExp(op.log).visit_expr(
        relax.BlockBuilder().normalize(relax.Function([x], body))
    )
    assert well_formed(result)
    assert "R.log(y)" in result.script()


def test_uses_include_shapes_but_not_definitions():
    shape = relax.Var("shape", relax.ShapeStructInfo(ndim=1))
    x, y = relax.Var("x", Tensor()), relax.Var("y", Tensor(shape))
    binding = relax.VarBinding(y, relax.GlobalVar("f")(x, x))
    assert used_vars(binding) == [shape, x, x]
    assert all_global_vars(binding) == [relax.GlobalVar("f")]
