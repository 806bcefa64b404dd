"""The simulator finds the race if a barrier of a template is left out."""

import itertools

import numpy as np
import pytest
from programs import graph, normal, tensor

import tensel
from tensel.error import TenselError
from tensel.ir.dtype import to_numpy
from tensel.relax import op
from tensel.testing import simulated_cuda
from tensel.tir.gpu import GpuNest


def attention(q, key, v):
    return op.matmul(op.nn.softmax(op.matmul(q, op.permute_dims(key))), v)


@pytest.mark.parametrize(
    ("architecture", "body", "dtype", "shapes", "barriers"),
    [
        ("sm_80", op.matmul, "float32", [(20, 96), (96, 16)], [0]),
        ("sm_80", op.matmul, "bfloat16", [(20, 384), (384, 16)], [0, 1, 2]),
        ("sm_90a", op.matmul, "bfloat16", [(20, 384), (384, 17)], [0, 1, 4]),
        ("sm_80", attention, "float16", [(64, 16), (140, 16), (140, 16)], [0, 1, 4]),
        ("sm_80", op.permute_dims, "float32", [(32, 32)], [0]),
    ],
)
def test_a_missing_barrier_fails(architecture, body, dtype, shapes, barriers, monkeypatch):
    """`barriers` counts them as they are written. The others matter only at other sizes."""
    module = graph(body, **{f"x{i}": tensor(*s, dtype=dtype) for i, s in enumerate(shapes)})
    arrays = [normal(*shape).astype(to_numpy(dtype)) for shape in shapes]
    barrier = GpuNest.barrier

    def run_without(missing):
        numbers = itertools.count()
        monkeypatch.setattr(
            GpuNest, "barrier", lambda nest: next(numbers) == missing or barrier(nest)
        )
        with simulated_cuda(architecture, seed=1):
            assert np.isfinite(tensel.compile(module, "cuda")(*arrays).astype(float)).all()

    run_without(None)
    for missing in barriers:
        with pytest.raises(TenselError, match=r"race|barrier"):
            run_without(missing)
