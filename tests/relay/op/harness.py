"""Typing and running Relay calls, with constant, symbolic or unknown sizes."""

from itertools import cycle
from typing import Any, NamedTuple

import numpy as np

import tensel
from tensel import relay, tir
from tensel.ir import TupleType


class Case(NamedTuple):
    """A call, its NumPy meaning, and operands. Those at `fixed` keep constant sizes."""

    build: Any
    meaning: Any
    arrays: list
    fixed: tuple = ()

    def expected(self):
        result = self.meaning(*self.arrays)
        return list(map(np.asarray, result if isinstance(result, list) else [result]))

    def program(self, sizes):
        """The parameters and the call. `sizes` is "static", "symbolic" or "any"."""
        widths = cycle(["int32", "int64"])
        dims = {
            "static": int,
            "symbolic": lambda _: tir.SizeVar("n", next(widths)),
            "any": lambda _: relay.Any(),
        }
        params = [
            relay.var(
                "x", shape=map(int if i in self.fixed else dims[sizes], a.shape), dtype=a.dtype
            )
            for i, a in enumerate(self.arrays)
        ]
        call = self.build(*params)
        return params, call.astuple() if isinstance(call, relay.TupleWrapper) else call


def typed(params, body):
    module = tensel.IRModule.from_expr(relay.Function(params, body))
    return relay.transform.InferType()(module)["main"]


def result_types(case, sizes):
    kind = typed(*case.program(sizes)).body.checked_type
    return list(kind.fields) if isinstance(kind, TupleType) else [kind]


def check_type(case, sizes):
    """The dtype and rank are NumPy's, and so is each dimension that is a number."""
    for kind, array in zip(result_types(case, sizes), case.expected(), strict=True):
        assert kind.dtype == array.dtype.name
        for dim, size in zip(kind.shape, array.shape, strict=True):
            assert not isinstance(dim, tir.IntImm) or dim.value == size


def run(cases, sizes):
    """The results of each case, from one compiled function."""
    programs = [case.program(sizes) for case in cases]
    params = [param for own, _ in programs for param in own]
    main = relay.Function(params, relay.Tuple([call for _, call in programs]))
    results = relay.create_executor().evaluate(main)(*(a for case in cases for a in case.arrays))
    return [[x.numpy() for x in ([r] if hasattr(r, "numpy") else r)] for r in results]


def check_values(cases, sizes, tolerance=0):
    for case, results in zip(cases, run(cases, sizes), strict=True):
        call = repr(case.program("static")[1])
        for result, array in zip(results, case.expected(), strict=True):
            np.testing.assert_allclose(result, array, tolerance, tolerance, True, call, strict=True)
