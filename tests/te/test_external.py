import numpy as np
import pytest

import tensel
from tensel import te, tir
from tensel.error import ModelError
from tensel.script import tir as T


def running_maximum(inputs, outputs):
    ib = tir.ir_builder.create()
    x, peak, rises = map(ib.buffer_ptr, [*inputs, *outputs])
    best = ib.allocate("float32", (1,), "best", scope="local")
    best[0] = 0
    with ib.for_range(0, inputs[0].shape[0] * 2) as i:
        with ib.if_scope(x[i] > best[0]):
            best[0], rises[i] = x[i], 1
        with ib.else_scope():
            rises[i] = 0
        peak[i] = best[0]
    return ib.get()


def test_a_statement_of_the_builder_defines_tensors():
    x = te.placeholder((te.var("n"), 2))
    peak, rises = te.extern([x.shape] * 2, [x * 2], running_maximum, dtype=["float32", "int32"])
    results = np.zeros((2, 2), "float32"), np.zeros((2, 2), "int32")
    tensel.compile(te.create_prim_func([x, peak + 1, rises]))(
        np.float32([[1, 3], [2, 4]]), *results
    )
    assert [each.ravel().tolist() for each in results] == [[3, 7, 7, 9], [1, 1, 0, 1]]


def test_an_extern_may_not_write_its_inputs():
    with pytest.raises(ModelError, match="may not write to its inputs"):
        te.extern(1, [te.placeholder(1)], lambda ins, outs: tir.BufferStore(ins[0], 0, [0]))


@T.prim_func
def doubled_twice(a: T.handle, b: T.handle):
    n = T.int64()
    A, B = T.match_buffer(a, (n, 2)), T.match_buffer(b, (n,))
    middle = T.alloc_buffer((n,))
    for i in range(n):
        with T.block("middle"):
            v = T.axis.spatial(n, i)
            middle[v] = A[v, 1] * 2
    for i in range(n):
        B[i] = middle[i] * 2


def test_a_loop_function_defines_tensors():
    x, result = te.placeholder((3, 2)), np.zeros(3, "float32")
    function = te.create_prim_func([x, te.extern_primfunc([x], doubled_twice)])
    tensel.compile(function)(np.arange(6, dtype="float32").reshape(3, 2), result)
    assert result.tolist() == [4, 12, 20]
    with pytest.raises(ModelError, match="needs a dimension of 2, but got 1"):
        te.extern_primfunc([te.placeholder((3, 1))], doubled_twice)
