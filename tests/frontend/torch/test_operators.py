"""Each of ATen's operators against eager PyTorch, at several sizes from one compilation."""

import inspect
import operator
from functools import cache

import pytest
import torch
import torch.nn.functional as F
from frontend.torch.operator_cases import DRAWS, FAMILIES, INPUTS
from frontend.torch.tensors import as_tensor

import tensel
from tensel.error import ArgumentError, UnsupportedError
from tensel.frontend.torch.converters import CONVERTERS, linear_algebra, special
from tensel.frontend.torch.converters.nn import experts, resizing
from tensel.frontend.torch.exported import functionalize
from tensel.frontend.torch.graph import Input, Output, import_graph, placeholders, results
from tensel.frontend.torch.schemas import name_of
from tensel.runtime.values.torch_tensors import as_array

pytestmark = pytest.mark.slow

TRACED = 5, 7
CASES = {name: cases for name, (cases, _) in FAMILIES.items()} | {"draws": DRAWS}


class Family(torch.nn.Module):
    def __init__(self, cases):
        super().__init__()
        self.cases = [(case, list(inspect.signature(case).parameters)) for case in cases]
        self.names = list(dict.fromkeys(name for _, names in self.cases for name in names))

    def forward(self, *inputs):
        return list(self.labelled(*inputs).values())

    def labelled(self, *inputs):
        given, found = dict(zip(self.names, inputs, strict=True)), {}
        for case, names in self.cases:
            results = case(*map(given.get, names))
            for place, each in enumerate([results] if torch.is_tensor(results) else results):
                found[f"line {case.__code__.co_firstlineno}, result {place}"] = each
        return found

    def inputs(self, n, m):
        torch.manual_seed(100 * n + m)
        return tuple(INPUTS[name](n, m) for name in self.names)

    def exported(self):
        """The axes that follow `n` and `m` are symbolic."""
        inputs = self.inputs(*TRACED)
        shapes = tuple(
            {a: torch.export.Dim.DYNAMIC for a, size in enumerate(x.shape) if size in TRACED}
            for x in inputs
        )
        return torch.export.export(self, inputs, dynamic_shapes=(shapes,))


def targets(program):
    graphs = (m.graph for m in program.graph_module.modules() if hasattr(m, "graph"))
    return {node.target for graph in graphs for node in graph.nodes if node.op == "call_function"}


def traced(cases):
    """The program that has only operators with converters, and all that were met on the way."""
    program = Family(cases).exported()
    lowered = functionalize(program).program
    return lowered, targets(program) | targets(lowered)


@cache
def family(name):
    return traced(CASES[name])


def compiled(lowered):
    """Without PyTorch's guards and ranges, which would bar the sizes 0 and 1 for its own ends."""
    graph, specs = lowered.graph_module, lowered.graph_signature.input_specs
    given = {
        node: lowered.constants.get(spec.target, Input(node.name))
        for node, spec in zip(placeholders(graph), specs, strict=True)
    }
    return compiled_graph(graph, given)


def compiled_graph(graph, given):
    outputs = [Output(f"result_{place}", node) for place, node in enumerate(results(graph))]
    model = tensel.compile(import_graph(graph, given, outputs), threads=1)
    return lambda *inputs: map(as_tensor, model(*map(as_array, inputs)))


def differences(cases, lowered, sizes):
    module, model = Family(cases), compiled(lowered)
    for size in [TRACED, *sizes]:
        inputs = module.inputs(*size)
        expected = module.labelled(*inputs)
        for (label, wanted), found in zip(expected.items(), model(*inputs), strict=True):
            close = {"rtol": 1e-4, "atol": 1e-4} if wanted.dtype == torch.float32 else {}
            try:
                torch.testing.assert_close(found, wanted, equal_nan=True, **close)
            except AssertionError as error:
                yield f"{label}, at {size}: {error}"


@pytest.mark.filterwarnings("ignore:.*degrees of freedom")
@pytest.mark.parametrize("name", FAMILIES)
def test_operators_match_eager_at_every_size(name):
    cases, sizes = FAMILIES[name]
    assert not list(differences(cases, family(name)[0], sizes))


def test_the_index_of_a_pooled_nan_is_that_of_the_last():
    module = torch.nn.MaxPool2d(3, 2, 1, return_indices=True)
    x = torch.randn(2, 3, 9, 9, generator=torch.Generator().manual_seed(0)).round()
    x[x == 1] = torch.nan
    _, indices = tensel.compile(torch.export.export(module, (x,)))(x)
    assert as_tensor(indices).equal(module(x)[1])


def test_draws_have_the_distributions_of_pytorch():
    module = Family(DRAWS)
    inputs = module.inputs(100, 200)
    drawn = compiled(family("draws")[0])(*inputs)
    for (label, wanted), found in zip(module.labelled(*inputs).items(), drawn, strict=True):
        assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype), label
        # Kolmogorov and Smirnov's distance. By chance it passes 0.04 once in 10**13 times.
        a, b = (each.flatten().double().sort()[0] for each in (found, wanted))
        below = [torch.searchsorted(each, torch.cat([a, b])) for each in (a, b)]
        assert (below[0] - below[1]).abs().max() < 0.04 * len(a), label


@cache
def written_graph():
    """The calls that `torch.export` works out or rewrites, and so leaves in no graph of ours."""
    graph, aten = torch.fx.Graph(), torch.ops.aten
    x = graph.placeholder("x")
    x.meta["val"] = placeholders(Family([lambda x: -x]).exported().graph_module)[0].meta["val"]

    def call(target, *args):
        node = graph.call_function(target, args)
        with x.meta["val"].fake_mode:
            node.meta["val"] = target(*torch.fx.map_arg(args, lambda each: each.meta["val"]))
        return node

    n, m = call(aten.sym_size.int, x, 0), call(aten.sym_stride.int, x, 0)
    call(aten.sym_constrain_range.default, n)
    call(aten.sym_constrain_range_for_size.default, n)
    is_tall = call(torch.sym_not, call(operator.le, n, m))
    numbers = [
        call(aten.sym_storage_offset.default, call(aten.select.int, x, 0, 1)),
        call(operator.rshift, call(operator.lshift, call(operator.pos, n), 3), 1),
        call(torch.sym_int, call(operator.truediv, n, 2)),
        call(torch.sym_ite, is_tall, n, m),
    ]
    ids = call(aten.arange.start_step, 0, 2)
    tensors = [
        call(torch.ops.prims.convert_element_type.default, x, torch.float64),
        call(aten.resize.default, ids, [1, 1]),
        call(aten.true_divide.Tensor, x, 3.0),
        call(operator.getitem, call(aten._embedding_bag.default, x, ids, ids), 0),
    ]
    graph.output([*(call(aten.scalar_tensor.default, each) for each in numbers), *tensors])
    return torch.fx.GraphModule(torch.nn.Module(), graph)


def test_calls_that_export_leaves_out_match_eager():
    graph = written_graph()
    model = compiled_graph(graph, {node: Input("x") for node in placeholders(graph)})
    for size in (5, 7), (9, 4):
        (x,) = Family([lambda x: x]).inputs(*size)
        torch.testing.assert_close(list(model(x)), list(graph(x)))


def reached():
    met = {target for name in CASES for target in family(name)[1]}
    return set(map(name_of, met | {node.target for node in written_graph().graph.nodes}))


def test_every_core_operator_has_a_case():
    names = (each for each in torch._C._dispatch_get_all_op_names() if each.startswith("aten::"))
    parts = (name.removeprefix("aten::").partition(".") for name in names)
    overloads = (getattr(getattr(torch.ops.aten, a), b or "default") for a, _, b in parts)
    core = {name_of(each) for each in overloads if torch.Tag.core in each.tags}
    assert len(core) > 150
    assert sorted(core - reached()) == []


# The converters whose cases are in other files, by the file.
_TESTED_ELSEWHERE = {
    "../../backend/cuda/test_torch.py": [
        f"_scaled_dot_product_{kind}_attention" for kind in ("cudnn", "efficient", "flash")
    ],
    "test_complex.py": ["_neg_view", "fft_fftfreq", "fft_rfftfreq", "prims.conj_physical"],
    "test_experts.py": experts.CONVERTERS,
    "test_images.py": [x for x in resizing.CONVERTERS if "backward" in x or "lanczos" in x],
    "test_linear_algebra.py": linear_algebra.CONVERTERS,
    "test_special.py": special.CONVERTERS,
    "test_training.py": ["_weight_norm_interface_backward", "operator.backward_of", "prims.fma"],
    "test_transforms.py": ["associative_scan"],
}


def test_every_converter_has_a_case():
    names = reached().union(*_TESTED_ELSEWHERE.values())
    assert sorted(CONVERTERS.keys() - names - {name.rpartition(".")[0] for name in names}) == []


def test_a_group_norm_of_empty_images_has_statistics_for_each_group():
    graph, x = torch.fx.Graph(), torch.zeros(2, 4, 3, 0)
    given = graph.placeholder("x")
    args = None, None, 2, 4, 0, 2, 1e-5
    norm = graph.call_function(torch.ops.aten.native_group_norm.default, (given, *args))
    mean = graph.call_function(operator.getitem, (norm, 1))
    graph.output([mean])
    given.meta["val"], norm.meta["val"] = x, torch.ops.aten.native_group_norm(x, *args)
    mean.meta["val"] = norm.meta["val"][1]
    model = compiled_graph(torch.fx.GraphModule(torch.nn.Module(), graph), {given: Input("x")})
    assert [each.shape for each in model(x)] == [(2, 2)]


def test_a_bad_index_is_an_error():
    def reads(x, at, table):
        rows = F.embedding(at[2], table)
        return [x.gather(1, at[:1]), x.scatter(1, at[1:2], 1), rows, x.index_select(1, at[3])]

    model = compiled(traced([reads])[0])
    x, at, table = Family([reads]).inputs(*TRACED)
    for row in range(4):
        for index in -1, 9:
            with pytest.raises(ArgumentError, match=f"index .*{index}"):
                model(x, at.index_fill(0, torch.tensor(row), index), table)


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        (lambda table: table[1:].as_strided((99,), (1,)), "beyond its tensor"),
    ],
)
def test_a_refusal_names_its_cause(case, cause):
    with pytest.raises(UnsupportedError, match=cause):
        compiled(traced([case])[0])
