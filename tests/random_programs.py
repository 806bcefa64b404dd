"""Seeded random programs that use every kind of node. They are well formed, not meant to run."""

import random

import numpy as np

from tensel import ir, relax, tir
from tensel.error import ModelError
from tensel.ir import dtype as dtypes
from tensel.relax import op
from tensel.tir.expr import Shuffle
from tensel.tir.stmt import Allocate, sequence

NAMES = ["x", "x", "y", "n", "i", "_", "T", "R", "cls", "range", "input.1", "größe", "a b", "if"]
DTYPES = ["int32", "int64", "uint8", "float16", "float32", "float64", "bool"]


def random_prim_func(seed):
    return _Loops(random.Random(seed)).function()


def random_module(seed):
    """Graph functions that call each other, and a loop function."""
    choose = random.Random(seed)
    devices = {"vdevice": [ir.VDevice("llvm"), ir.VDevice("cuda", 1, "shared")]}
    builder = relax.BlockBuilder(
        ir.IRModule(None, choose.choice([None, _attrs(choose)]), choose.choice([None, devices]))
    )
    builder.add_func(random_prim_func(seed), choose.choice(NAMES))
    callees = []
    for name in choose.sample(["helper", "z.1", "class"], choose.randrange(3)):
        callees.append(_Graphs(choose, builder, callees).function(name))
    _Graphs(choose, builder, callees).function("main")
    return builder.finalize()


def _attrs(choose):
    values = [1, True, None, -0.5, "a'\n", [1, [2]], {"k": tir.const(3, "int64")}, np.arange(3)]
    return {choose.choice(NAMES): choose.choice(values) for _ in range(choose.randrange(3))}


def _variable(choose, dtype):
    return choose.choice([tir.Var, tir.Var, tir.SizeVar])(choose.choice(NAMES), dtype)


class _Loops:
    def __init__(self, choose):
        self.choose, self.variables, self.buffers = choose, [], []

    def function(self):
        choose = self.choose
        scalars = [_variable(choose, choose.choice(DTYPES)) for _ in range(choose.randrange(3))]
        dims = [_variable(choose, choose.choice(["int32", "int64"])) for _ in range(2)]
        self.variables = [*scalars, *dims]
        first = tir.Buffer(dims, choose.choice(DTYPES), choose.choice(NAMES))
        self.buffers = [first, *(self.buffer() for _ in range(choose.randrange(3)))]
        return tir.PrimFunc([*self.buffers, *scalars], self.statement(4), attrs=_attrs(choose))

    def buffer(self):
        choose = self.choose
        dims = [*(v for v in self.variables if v.dtype in ("int32", "int64")), 1, 8]
        shape = choose.choices(dims, k=choose.randrange(3))
        strides = choose.choices(dims, k=len(shape)) if choose.random() < 0.2 else ()
        scope = choose.choice(["global", "global", "local"])
        return tir.Buffer(shape, choose.choice(DTYPES), choose.choice(NAMES), strides, scope)

    def index(self, depth=1):
        return self.expr(self.choose.choice(["int32", "int64"]), depth)

    def within(self, make, variables=(), buffers=()):
        outer = self.variables, self.buffers
        self.variables, self.buffers = [*outer[0], *variables], [*outer[1], *buffers]
        made = make()
        self.variables, self.buffers = outer
        return made

    def expr(self, dtype, depth):
        choose = self.choose
        if depth == 0:
            numbers = [0, 1] if dtype == "bool" else [0, 1, 7]
            numbers += [-0.0, 0.1, np.nan, -np.inf] * dtypes.is_float(dtype)
            known = [var for var in self.variables if var.dtype == dtype]
            return choose.choice([*known, *known, tir.const(choose.choice(numbers), dtype)])

        def some(dtype=dtype):
            return self.expr(dtype, choose.randrange(depth))

        def load():
            buffer = choose.choice(self.buffers)
            return buffer[[self.index(depth - 1) for _ in buffer.shape]].astype(dtype)

        def let():
            var = _variable(choose, choose.choice(DTYPES))
            return tir.Let(var, some(var.dtype), self.within(some, [var]))

        def comparison():
            compared = choose.choice(DTYPES)
            return choose.choice([tir.EQ, tir.NE, tir.LT, tir.GE])(some(compared), some(compared))

        forms = [
            load,
            let,
            lambda: tir.Cast(dtype, some(choose.choice(DTYPES))),
            lambda: choose.choice([tir.Select, tir.if_then_else])(some("bool"), some(), some()),
            lambda: Shuffle(tir.Broadcast(some(), 4), [2]),
        ]
        if dtype == "bool":
            forms += [comparison] * 4 + [lambda: tir.Not(some())]
            forms += [lambda: choose.choice([tir.And, tir.Or])(some(), some())] * 2
        else:
            kinds = [tir.Add, tir.Sub, tir.Mul, tir.Div, tir.Mod, tir.FloorDiv, tir.Min, tir.pow]
            forms += [lambda: choose.choice(kinds)(some(), some())] * 6
            forms += [lambda: tir.exp(some()) if dtypes.is_float(dtype) else some() << some()]
        return choose.choice(forms)()

    def statement(self, depth):
        choose = self.choose

        def body(variables=(), buffers=()):
            return self.within(lambda: self.statement(depth - 1), variables, buffers)

        def store():
            buffer = choose.choice(self.buffers)
            indices, predicate = [self.index() for _ in buffer.shape], None
            if indices and choose.random() < 0.2:
                indices[-1] = tir.Ramp(indices[-1], 1, 4)
                predicate = choose.choice([None, indices[-1] < 8])
            return tir.BufferStore(buffer, self.expr(buffer.dtype, 3), indices, predicate)

        def loop():
            var = _variable(choose, choose.choice(["int32", "int64"]))
            kind = choose.choice([*tir.ForKind, *[tir.ForKind.SERIAL] * 4])
            thread = "blockIdx.x" if kind == tir.ForKind.THREAD_BINDING else None
            start, notes = choose.choice([0, 0, self.index()]), choose.choice([{}, _attrs(choose)])
            return tir.For(var, start, self.index(), kind, body([var]), thread, notes)

        def let():
            var = _variable(choose, choose.choice(DTYPES))
            return tir.LetStmt(var, self.expr(var.dtype, 2), body([var]))

        def allocation():
            buffer = self.buffer()
            return Allocate(buffer, body(buffers=[buffer]))

        def block():
            axes = []
            for _ in range(choose.randrange(3)):
                dom = tir.Range.from_min_extent(choose.choice([0, self.index()]), self.index())
                var = _variable(choose, choose.choice([dom.extent.dtype, "int64"]))
                axes.append(tir.IterVar(dom, var, choose.choice([0, 0, 2, 3, 4])))
            own = [axis.var for axis in axes], [self.buffer() for _ in range(choose.randrange(2))]
            name, init = choose.choice([*NAMES, "root"]), choose.choice([None, body(*own)])
            made = tir.Block(
                axes, [], [], name, body(*own), init, own[1], annotations=_attrs(choose)
            )
            predicate = choose.choice([True, self.expr("bool", 1)])
            return tir.BlockRealize([self.index() for _ in axes], predicate, made)

        def condition():
            return self.expr("bool", 2)

        if depth == 0:
            simple = [lambda: tir.Evaluate(self.index(2)), lambda: tir.SeqStmt([])]
            return choose.choice([store] * 6 + simple)()
        forms = [
            *[store, loop, loop, loop, let, allocation, block, block],
            lambda: sequence(body(), body()),
            lambda: tir.SeqStmt([body() for _ in range(choose.randrange(4))]),
            lambda: tir.While(condition(), body()),
            lambda: tir.IfThenElse(condition(), body(), choose.choice([None, body()])),
            lambda: tir.AssertStmt(
                condition(), "{0}", body(), [self.index()][: choose.randrange(2)]
            ),
        ]
        return choose.choice(forms)()


class _Graphs:
    def __init__(self, choose, builder, callees):
        self.choose, self.builder, self.callees = choose, builder, list(callees)
        self.symbol = _variable(choose, "int64")
        self.flag = relax.Var(choose.choice(NAMES), relax.PrimStructInfo("bool"))
        self.tensors = [self.parameter()]
        self.is_pure = choose.random() < 0.5

    def parameter(self):
        return relax.Var(self.choose.choice(NAMES), relax.TensorStructInfo([self.symbol, 4]))

    def function(self, name):
        choose, builder = self.choose, self.builder
        params, private = [self.tensors[0], self.flag], choose.random() < 0.3
        with builder.function(name, params, _attrs(choose), self.is_pure, private):
            for _ in range(choose.randint(0, 3)):
                if choose.random() < 0.5:
                    self.bindings(2)
                    continue
                with builder.dataflow():
                    outer = list(self.tensors)
                    self.bindings(1)
                    self.tensors = [*outer, builder.emit_output(self.tensors[-1])]
            return builder.emit_func_output(choose.choice([self.tensor(), self.tensors[-2:]]))

    def tensor(self):
        return self.choose.choice(self.tensors[-3:])

    def bindings(self, depth):
        for _ in range(self.choose.randint(1, 5)):
            try:
                var = self.choose.choice(self.forms(depth))()
            except ModelError:  # Inference refuses what does not fit.
                continue
            if isinstance(var.struct_info, relax.TensorStructInfo):
                self.tensors.append(var)

    def nested(self, depth, params=()):
        """A sequence with a scope of its own."""
        outer, self.tensors = self.tensors, [*self.tensors, *params]
        self.builder.begin_scope(params)
        self.builder._begin_binding_block()
        self.bindings(depth - 1)
        block, result, self.tensors = self.builder._end_block(), self.tensor(), outer
        self.builder.end_scope()
        return relax.SeqExpr([block], result)

    def forms(self, depth):
        choose, builder, x, n = self.choose, self.builder, self.tensor(), self.symbol

        def emit(value):
            return builder.emit(value, choose.choice(["", *NAMES]))

        def loosened():
            value = builder.normalize(choose.choice([x, op.exp(x), relax.Tuple([x])[0], (x, n)]))
            var = relax.Var(choose.choice(NAMES), relax.ObjectStructInfo())
            builder.emit_normalized(relax.VarBinding(var, value))
            return var

        def local():
            param = self.parameter()
            function = relax.Function([param], self.nested(depth, [param]), None, self.is_pure)
            var = emit(function)
            return emit(var(x)) if may_have_effects else var

        def call():
            callee = choose.choice(self.callees)
            return emit(callee(x, self.flag) if callee.struct_info.purity else callee)

        def by_shape():
            shape = emit(op.shape_of(x))
            return builder.match_cast(x, relax.TensorStructInfo(shape))

        weights = np.arange(4 * choose.choice([1, 9]), dtype="float32").reshape(4, -1) / 3
        result = relax.TensorStructInfo([n * 2 + 1, tir.max(n, 3)])
        in_dataflow = builder.current_block_is_dataflow()
        may_have_effects = not self.is_pure and not in_dataflow
        forms = [
            loosened,
            lambda: emit(op.exp(x) * self.tensor()),
            lambda: emit(op.matmul(x, relax.const(weights))),
            lambda: emit(op.sum(x, choose.choice([None, 0, [0, -1]]), choose.random() < 0.5)),
            lambda: emit(op.nn.leakyrelu(x, choose.random())),
            lambda: emit(op.reshape(x, [-1, 2])),
            lambda: emit(op.strided_slice(x, [0], [1], [n - 1])),
            lambda: emit(op.concat([x, self.tensor()])),
            lambda: emit(emit(op.split(x, 2))[1]),
            lambda: emit((x, (), 1.5, n, "a\n", relax.DataTypeImm("int8"), relax.ShapeExpr([n]))),
            lambda: emit(relax.const(choose.choice([1, [0.1, np.inf], [[True]], weights]))),
            lambda: emit(op.call_dps_packed("lib.f", [x], [result] * choose.randint(1, 2))),
            lambda: emit(op.call_pure_packed("lib.g", x, 1, sinfo_args=result)),
            lambda: builder.match_cast(x, relax.TensorStructInfo([_variable(choose, "int64"), 4])),
        ]
        forms += (
            [call] * bool(self.callees) + [local] * (depth > 0) + [by_shape] * (not in_dataflow)
        )
        if depth > 0 and not in_dataflow:
            forms += [lambda: emit(relax.If(self.flag, self.nested(depth), self.nested(depth)))] * 3
        if may_have_effects:
            forms += [
                lambda: emit(op.print(x, n, format="{} {}")),
                lambda: emit(op.assert_op(self.flag, [x] * choose.randrange(3), "no")),
                lambda: emit(op.call_packed("lib.h", x, sinfo_args=result, **_attrs(choose))),
            ]
        return forms
