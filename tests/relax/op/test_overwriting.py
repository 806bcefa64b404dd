"""An operator that overwrites an operand keeps its meaning through the passes."""

import numpy as np
import pytest
from programs import graph, tensor

import tensel
from tensel import ir, relax
from tensel.error import ModelError
from tensel.relax import op, transform
from tensel.relax.op.nn.paged_attention import StoreInPages
from tensel.script import from_source
from tensel.weights.pages import PAGE

CACHE = 2, 1, 2, 4 * PAGE
HEADS = np.arange(1, 25, dtype=np.float32).reshape(2, 3, 4)
OPERANDS = HEADS, np.int64([[0, 3], [0, PAGE]]), np.int64([[1, 0]])
STORED = StoreInPages().evaluate(*OPERANDS, np.zeros(CACHE, np.float32))


def module(body):
    """`body` takes a function that stores the heads in a cache, and the cache."""

    def main(heads, cache):
        known = [relax.Constant(each) for each in OPERANDS[1:]]
        return body(lambda into: StoreInPages().call(heads, *known, into), cache)

    return graph(main, heads=tensor(*HEADS.shape), cache=tensor(*CACHE))


def optimized(mod):
    steps = "LegalizeOps FoldConstant EliminateCommonSubexpr AnnotateTIROpPattern FuseOps FuseTIR"
    for name in [*steps.split(), "DeadCodeElimination"]:
        mod = getattr(transform, name)()(mod)
    return mod


@pytest.mark.parametrize(
    "change",
    [
        lambda mod: mod,
        optimized,
        lambda mod: from_source(optimized(mod).script()),
        lambda mod: ir.load_json(ir.save_json(mod)),
        lambda mod: ir.load_json(ir.save_json(optimized(mod))),
    ],
    ids=["as it is", "optimised", "printed", "saved", "optimised and saved"],
)
def test_the_parameter_changes_and_the_result_is_its_new_value(change):
    model = tensel.compile(change(module(lambda store, cache: op.negative(store(cache)))))
    np.testing.assert_array_equal(model(HEADS, cache := np.zeros_like(STORED)), -STORED)
    np.testing.assert_array_equal(cache, STORED)


def test_the_call_stays_if_its_result_is_unused():
    def body(store, cache):
        relax.BlockBuilder.current().emit(store(cache))
        return relax.const(0)

    tensel.compile(module(body))(HEADS, cache := np.zeros_like(STORED))
    np.testing.assert_array_equal(cache, STORED)


@pytest.mark.parametrize(
    "body",
    [
        lambda store, cache: store(relax.Constant(np.zeros_like(STORED))),
        lambda store, cache: store(op.zeros(CACHE, "float32")),
        lambda store, cache: op.add(op.negative(cache), store(cache)),
    ],
    ids=["a constant", "a value that may be shared", "a parameter with another reader"],
)
def test_memory_that_others_may_read_is_refused(body):
    with pytest.raises(ModelError, match="must be a parameter that nothing else reads"):
        tensel.compile(module(body))
