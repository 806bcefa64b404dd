import pytest
from programs import graph, m, n, normal, tensor

import tensel
from tensel import relax
from tensel.error import ArgumentError
from tensel.ir import IRModule, assert_structural_equal
from tensel.ir.instrument import PrintAfterAll, PrintBeforeAll, pass_instrument
from tensel.relax import op
from tensel.relax.transform import FunctionPass, dataflowblock_pass, function_pass
from tensel.transform import ModulePass, PassContext, PrintIR, Sequential, module_pass


def marking(name, **options):
    def mark(mod, ctx):
        return mod.with_attr("ran", mod.attrs.get("ran", "") + name)

    return module_pass(mark, name=name, **options)


@pytest.mark.parametrize(
    ("options", "ran"),
    [
        ({}, "ab"),
        ({"opt_level": 0}, "a"),
        ({"opt_level": 3}, "abac"),
        ({"required_pass": ["c"], "disabled_pass": ["b"]}, "aac"),
        ({"required_pass": ["b"], "disabled_pass": ["b"]}, "a"),
    ],
)
def test_the_context_chooses_the_passes_of_a_sequence(options, ran):
    steps = [marking("a"), marking("b", opt_level=2), marking("c", opt_level=3, required=["a"])]
    with PassContext(**options) as context:
        assert PassContext.current() is context
        assert Sequential(steps)(IRModule()).attrs["ran"] == ran
        assert steps[2](IRModule()).attrs["ran"] == "c"
    assert PassContext.current() is not context


@pass_instrument
class Recorder:
    def __init__(self, events, vetoed=()):
        self.events, self.vetoed = events, vetoed

    def enter_pass_ctx(self):
        self.events.append("enter")

    def exit_pass_ctx(self):
        self.events.append("exit")

    def should_run(self, mod, info):
        return info.name not in self.vetoed

    def run_after_pass(self, mod, info):
        self.events.append(info.name)


def test_instruments_watch_and_veto():
    events, later = [], []
    with PassContext(instruments=[Recorder(events, "bc")], required_pass=["c"]) as context:
        Sequential(map(marking, "abc"))(IRModule())
        context.override_instruments([Recorder(later)])
        marking("b")(IRModule())
    assert events == ["enter", "a", "c", "sequential", "exit"]
    assert later == ["enter", "b", "exit"]


def test_an_instrument_that_fails_to_enter_leaves_those_before_it():
    events = []
    with pytest.raises(AttributeError), PassContext(instruments=[Recorder(events), Recorder(None)]):
        pass
    assert events == ["enter", "exit"]
    assert PassContext.current().instruments == []


def test_modules_are_printed(capsys):
    with PassContext(instruments=[PrintBeforeAll(), PrintAfterAll()]):
        PrintIR("here")(graph(op.exp, x=tensor(n)))
    assert capsys.readouterr().out.count("R.exp(x)") == 3


def test_no_context_switches_off_the_compiler():
    names = ["Normalize", "LegalizeOps", "FuseOps", "FuseTIR", "ScheduleKernels"]
    with PassContext(0, disabled_pass=names, instruments=[Recorder([], names)]):
        model = tensel.compile(graph(op.negative, x=tensor(n)))
    assert (model(normal(3)) == -normal(3)).all()


def test_a_class_makes_passes_that_show_its_attributes():
    @module_pass(opt_level=1)
    class Tag:
        def __init__(self, tag):
            self.tag = tag

        def transform_module(self, mod, ctx):
            return mod.with_attr("tag", self.tag + ctx.config["suffix"])

    step = Tag("x")
    assert isinstance(step, ModulePass)
    assert (step.info.name, step.info.opt_level, step.tag) == ("Tag", 1, "x")
    with PassContext(config={"suffix": "y"}):
        assert step(IRModule()).attrs["tag"] == "xy"


class Halves(relax.PyExprMutator):
    def visit_call_(self, call):
        call = self.visit_expr_post_order(call)
        return call.args[0].astype("float16") if call.op.name == "relax.exp" else call


def two_blocks(step):
    def body(builder):
        with builder.dataflow():
            y = builder.emit_output(step(x))
        return -y

    builder, x = relax.BlockBuilder(), relax.Var("x", tensor(n))
    with builder.function("main", [x]):
        builder.emit_func_output(body(builder))
    return builder.get()


def test_function_and_block_passes_carry_a_change_to_its_users():
    whole = function_pass(lambda function, mod, ctx: Halves(mod).visit_expr(function))
    blocks = dataflowblock_pass(lambda block, mod, ctx: Halves(mod).visit_binding_block(block))
    assert isinstance(whole, FunctionPass)
    for step in whole, blocks:
        assert_structural_equal(step(two_blocks(op.exp)), two_blocks(lambda x: x.astype("float16")))


def without_casts(block, mod, ctx):
    kept = (each for each in block.bindings if not isinstance(each, relax.MatchCast))
    return relax.DataflowBlock(kept)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: module_pass(lambda mod, ctx: None), "returned NoneType, not IRModule"),
        (lambda: function_pass(lambda f, mod, ctx: mod), "returned IRModule, not Function"),
        (lambda: dataflowblock_pass(lambda *_: relax.DataflowBlock([])), "drops the output gv"),
        (lambda: dataflowblock_pass(without_casts), "drops the symbol m"),
        (lambda: Sequential([relax.transform.FuseOps]), "a class of passes must be called"),
        (lambda: Sequential([marking("z", required=["Missing"])]), "unknown pass, 'Missing'"),
        (lambda: PassContext(disabled_pass="FuseOps"), "a list of names"),
        (lambda: relax.get_pipeline("tuned"), "unknown pipeline"),
    ],
)
def test_misuse_is_refused(make, message):
    def body(x):
        relax.BlockBuilder.current().match_cast(x, tensor(m))
        return -x

    with pytest.raises(ArgumentError, match=message):
        make()(graph(body, x=tensor(n)))
