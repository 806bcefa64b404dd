"""Calls of every operator in the table."""

import math

from relax.op.backward_cases import BACKWARD
from relax.op.case import NOT_EMPTY, SIZES, Case, T, m, n
from relax.op.decoding_cases import DECODING
from relax.op.layer_cases import LAYERS
from relax.op.vision_cases import VISION

from tensel import relax
from tensel.relax import op
from tensel.relax.op.definition import DOMAINS, OPERATORS
from tensel.relax.op.elementwise import Elementwise
from tensel.relax.op.internal.filter_importance import FilterImportance
from tensel.relax.op.internal.packed_weights import DecodePanels, UnpackPanels
from tensel.relax.op.internal.quantize_rows import QuantizeRows
from tensel.relax.op.internal.winograd import PackFilters, WinogradConvolution
from tensel.relax.op.linalg.elimination import (
    Cholesky,
    Determinant,
    LuFactor,
    PivotedRows,
    SolveTriangular,
)
from tensel.relax.op.linalg.fourier import Fourier
from tensel.relax.op.linalg.grouped_matmul import GroupedMatmul
from tensel.relax.op.linalg.householder import ApplyReflections, HouseholderQr
from tensel.relax.op.linalg.matrix_functions import MatrixExponential, OrthogonalizeRows
from tensel.relax.op.linalg.pairwise_coupling import CouplePairs
from tensel.relax.op.linalg.quantized_matmuls import BlockQuantizedLinear, IntegerMatmul
from tensel.relax.op.math.arithmetic import Reinterpret
from tensel.relax.op.math.scans import CumMax, LogCumSumExp
from tensel.relax.op.movement.indexing import CheckIndices, CheckNonNegative
from tensel.relax.op.nn.fused_attention import fused_attention
from tensel.relax.op.nn.kv_cache import ExtendCache, MaskOutside
from tensel.relax.op.nn.rotary_embedding import RotaryEmbedding
from tensel.relax.op.nn.softmax_matmul import SoftmaxMatmul
from tensel.relax.op.selection.dynamic_slices import ResolveSlices
from tensel.relax.op.selection.sorting import Extremes, SearchRows
from tensel.relax.op.selection.tree_ensemble import TreeScores
from tensel.relax.op.selection.unique_and_nonzero import FindNonzero, GroupEqual
from tensel.relax.op.special.operators import IteratedSpecial, Special

# Two inner nodes and three leaves of a decision tree.
_NODES = [
    [0, 0, 1, -1],
    [0, 2**31 - 1, 1, 0],
    [1, 5, 3, -1],
    *([0, 2**31 - 1, i, i - 2] for i in (3, 4)),
]


def _elementwise():
    """Those without attributes, in each kind of dtype that they take."""
    for name, kind in OPERATORS.items():
        if issubclass(kind, Elementwise) and kind.__name__ == "Defined":
            taken = [d for d in ("float32", "int32", "uint8", "bool") if DOMAINS[kind.domain](d)]
            values = "nonzero" if "div" in name or "mod" in name else "any"
            for dtype in taken:
                operands = [T((n, m), dtype), T((m,), dtype, values)][: len(kind.operands)]
                yield Case(kind().call, *operands)


def _reductions():
    for reduce in op.sum, op.mean, op.prod, op.max, op.min, op.variance, op.std:
        values = "any" if reduce in (op.max, op.min) else "finite"
        yield Case(lambda x, f=reduce: f(x, -1), T(values=values))
        yield Case(lambda x, f=reduce: f(x, [0, 2], True), T((n, m, 2), values=values))
        yield Case(lambda x, f=reduce: f(x, []), T())
        integers = T(dtype="int32", values=range(9) if reduce in (op.variance, op.std) else "any")
        yield Case(reduce, integers, sizes=NOT_EMPTY if reduce is op.mean else SIZES)
    yield Case(lambda x: op.max(x, 1), T(dtype="bool"))
    yield Case(lambda x: op.min(x, 0), T(dtype="bool"))
    yield Case(lambda x: op.sum(x, 1), T(dtype="float16", values="finite"))


def _slice(*bounds, **options):
    return Case(lambda x: op.strided_slice(x, *bounds, **options), T())


def _within_4(*shape):
    return T(shape, "int32", range(-4, 4))


def _vectors(*lists):
    return [T((len(values),), "int64", values) for values in lists]


F, ROW, END = T(values="finite"), T((m,), values="finite"), 2**63 - 1

CASES = [
    *_elementwise(),
    *_reductions(),
    Case(op.add, T((n, 1)), T((1, m))),
    Case(op.subtract, T((n,)), T((m,)), sizes=[(3, 3), (1, 4), (4, 1), (0, 1), (1, 0)]),
    Case(op.multiply, T(dtype="float16"), T((), "float16")),
    Case(op.multiply, T(dtype="bfloat16"), T((), "bfloat16")),
    Case(op.divide, T(dtype="int64"), T((m,), "int64", "nonzero")),
    Case(op.exp, T(dtype="float64")),
    Case(op.where, T((n, 1), "bool"), T(), T((m,))),
    *(Case(lambda x, d=d: op.astype(x, d), T()) for d in ("int8", "uint32", "bool", "float16")),
    Case(lambda x: op.astype(x, "float32"), T(dtype="int64")),
    Case(Reinterpret("int32").call, T()),
    Case(Reinterpret("bool").call, T(dtype="int8")),
    Case(op.quantize, T(), T((m,), values="positive"), T((), "int8")),
    Case(
        lambda x, s, z: op.quantize(x, s, z, 1, "uint4", 4),
        T(dtype="float16"),
        T((n, (m + 3) // 4), "float16", "positive"),
        T((n, (m + 3) // 4), "uint4"),
    ),
    Case(lambda x, s, z: op.dequantize(x, s, z, 0), T(dtype="uint8"), T((n,)), T((n,), "uint8")),
    Case(
        lambda x, s, z: op.dequantize(x, s, z, 0, "float16", 2),
        T(dtype="int4"),
        T(((n + 1) // 2, 1), "float16"),
        T((), "int4"),
    ),
    Case(lambda x: op.clip(x, -1, 1.5), T()),
    Case(lambda x: op.clip(x, 2, 1), T()),
    Case(lambda x: op.clip(x, -1000, m), T(dtype="int8")),
    Case(lambda x: op.clip(x, 2.5, math.inf), T(dtype="uint8")),
    Case(lambda x: op.nn.leakyrelu(x, 0.2), T()),
    Case(op.nn.softplus, T()),
    Case(lambda x: op.nn.softplus(x, 2, 3), T()),
    Case(op.nn.softmax, F),
    Case(lambda x: op.nn.softmax(x, 0), T()),
    Case(op.nn.log_softmax, F),
    Case(lambda x: op.nn.log_softmax(x, 0), T()),
    Case(lambda x, g, b: op.nn.layer_norm(x, g, b, -1), F, ROW, ROW),
    Case(lambda x, g: op.nn.layer_norm(x, g, g, [2, 0], 0.1, False), T((n, 2, m)), T((m, n))),
    Case(lambda x, b: op.nn.layer_norm(x, b, b, 1, scale=False), F, ROW),
    Case(op.nn.rms_norm, F, ROW),
    Case(op.matmul, F, T((m, 7), values="finite")),
    Case(op.matmul, T((n, 1, 2, m), values="finite"), T((3, m, n), values="finite")),
    Case(op.matmul, ROW, ROW),
    Case(lambda a, b: op.matmul(a, b, "int32"), T(dtype="int8"), T((m,), "int8")),
    Case(UnpackPanels(20, 0).call, T((2, n, 16))),
    Case(UnpackPanels(3, 1).call, T((m, 1, n, 4))),
    Case(UnpackPanels(7, 0, True).call, T((2, n, 4, 2))),
    Case(
        DecodePanels(5, 7, 4, 2, "float32").call,
        T((2, 3, 4), "uint8"),
        T((2, 3, 4)),
        T((2, 3, 4), "uint8"),
    ),
    Case(
        WinogradConvolution((1, 0, 2, 1), 5).call,
        T((n, 5, m + 2, 3), values="finite"),
        T((2, 46, 3, 3), values="finite"),
    ),
    Case(PackFilters(4).call, T((3, 3, n, 6), values="finite"), T((n,))),
    Case(FilterImportance().call, T((3, 3, n + 1, 6), values="finite")),
    Case(QuantizeRows(2, "uint8").call, T((n, 2, 48), values="finite")),
    Case(QuantizeRows(0, "int16").call, T((n, m), values="finite")),
    Case(SoftmaxMatmul(False).call, T((2, n, m), values="finite"), T((m, 3), values="finite")),
    Case(SoftmaxMatmul(True).call, T((n, m)), T((m, 3), values="finite")),
    Case(
        lambda q, k, v, bias: fused_attention(q, k, v, lambda s: op.clip(s * bias, -2.0, 3.0) + s),
        T((2, n, 3), values="finite"),
        T((2, 3, m), values="finite"),
        T((m, 4), values="finite"),
        T((n, 1), values="finite"),
    ),
    Case(RotaryEmbedding(False).call, T((2, 2, n, 4)), T((1, n, 2)), T((1, n, 2))),
    Case(RotaryEmbedding(True).call, T((m, 2, n, 5)), T((m, n, 2)), T((m, n, 2))),
    Case(
        IntegerMatmul().call,
        T((n, m), "uint8"),
        T((n, 1), "uint8"),
        T((m, 3), "int8"),
        T((), "int8"),
    ),
    Case(
        BlockQuantizedLinear(2).call,
        T((n, 4), values="finite"),
        T((3, 4), "uint8"),
        T((3, 2), values="finite"),
        T((3, 2), "uint8"),
    ),
    Case(MaskOutside().call, T((2, n, m)), T((n, 1), "int64"), T((2, 1, 1), "int32")),
    Case(
        lambda past, new, kept: ExtendCache().call(past, new, kept, m + 1),
        T((n, 2, m, 3)),
        T((n, 2, 2, 3)),
        T((n,), "int32"),
    ),
    Case(lambda i: CheckIndices().call(i, m + 3), T((n,), "int32", range(-3, 3))),
    Case(CheckNonNegative("an index").call, T((n, 2), "int32", range(3))),
    Case(lambda x, i: op.take(x, i, 0), T((4, m)), T((n, 2), "int64", range(-4, 4))),
    Case(lambda x, i: op.take(x, i, 1, "clip"), T((n, 4)), T((m,), "int32")),
    Case(lambda x, i: op.take(x, i, 1, "wrap"), T(), T((), "int64"), sizes=NOT_EMPTY),
    Case(lambda x: op.reshape(x, [m, 2, n]), T((n, m, 2))),
    Case(lambda x: op.reshape(x, [0, -1]), T((n, m, 2)), sizes=NOT_EMPTY),
    Case(op.flatten, T()),
    Case(op.flatten, T(())),
    Case(lambda x: op.expand_dims(x, [0, -1]), T()),
    Case(lambda x: op.squeeze(x, 1), T((n, 1, m))),
    Case(op.squeeze, T((1, 3, 1))),
    Case(op.permute_dims, T()),
    Case(lambda x: op.permute_dims(x, [1, -1, 0]), T((n, m, 2), "int16")),
    Case(lambda x: op.broadcast_to(x, [2, n, m]), T((n, 1))),
    Case(lambda x: op.broadcast_to(x, [n]), T((m,)), sizes=[(3, 3), (3, 1), (0, 1), (0, 0)]),
    Case(lambda *xs: op.concat(xs), T(), T((2, m)), T((0, m)), T()),
    Case(lambda *xs: op.concat(xs, -1), T(), T((n, n)), T((n, 1))),
    Case(lambda x: op.concat([x], None), T((m,), "bool")),
    Case(lambda x: op.tile(x, 2), T()),
    Case(lambda x: op.tile(x, [2, 3, 1]), T()),
    Case(lambda x: op.tile(x, [0, 1]), T()),
    Case(op.tril, T()),
    Case(lambda x: op.tril(x, m - n), T((2, n, m), "bool")),
    Case(lambda x: op.triu(x, 1), T()),
    _slice([1], [1], [END]),
    _slice([0, -1], [-2, 0], [END, -1]),
    _slice([1], [END], [-END - 1], [-1]),
    _slice([1, 0], [-2, 1], [0, 100], [-3, 2]),
    _slice([1], [-100], [-200], [-1]),
    _slice([1], [1], [END], [END]),
    _slice([1], [n - 2], [2 * n - 3]),
    _slice([1], [n], [1 - n], [2 * n - 3]),
    _slice([1], [m // 2], [m], assume_inbound=True),
    _slice([1], [m - 1], [-1], [-2], assume_inbound=True),
    Case(lambda x: op.split(x, 3, 1), T()),
    Case(lambda x: op.split(x, [1, 3], -1), T()),
    Case(lambda x: op.full([n, m], x), T(())),
    Case(lambda x: op.full([m], x, "int8"), T(())),
    Case(lambda: op.zeros([n, m], "int32")),
    Case(lambda: op.ones([n, 2], "bool")),
    Case(op.zeros_like, T()),
    Case(lambda x: op.ones_like(x, "int64"), T()),
    Case(lambda: op.arange(m)),
    Case(lambda: op.arange(m, n, -2, "int32")),
    Case(lambda: op.arange(n, m, 2 * n - 3)),
    Case(lambda: op.arange(0.5, 3, 0.75)),
    Case(lambda: op.arange(n, m, 0.5)),
    Case(lambda: op.arange(2**60 + 1, 2**60 + 4)),
    Case(lambda: op.from_scalars([n, 7, n * m, m - 2], [2, 2], "int64")),
    Case(lambda: op.from_scalars([n + m], [], "float32")),
    Case(lambda: op.from_scalars([], [0], "int32")),
    Case(op.ewise_fma, F, F, F),
    Case(lambda x: op.wrap_param(x, "float16"), T()),
    Case(op.full_like, T(dtype="int16"), T(())),
    Case(lambda: op.shape_to_tensor([n, 3, m * 2])),
    Case(lambda: op.eye(n, m, 1)),
    Case(lambda x: op.eye_like(x, n - 3, "bool"), T()),
    Case(lambda: op.hamming_window(m)),
    Case(lambda: op.hamming_window(m, False, 0.5, 0.5, "float64")),
    Case(lambda i: op.one_hot(i, 2.5, -1.0, 4, 1), T(dtype="int8")),
    Case(lambda *xs: op.meshgrid(xs), T((n,))),
    Case(lambda *xs: op.meshgrid(xs, "xy"), T((n,)), T((m,)), T((2,))),
    Case(lambda *xs: op.stack(xs, -2), T(), T(), T()),
    Case(lambda x: op.flip(x, -1), T()),
    Case(lambda x: op.repeat(x, 3, 0), T()),
    Case(lambda x: op.repeat(x, 2), T()),
    Case(lambda x: op.collapse_sum_to(x, [n, 1]), T((2, n, m), values="finite")),
    Case(op.collapse_sum_like, T((2, n), "int8"), T((m,)), sizes=[(3, 1), (3, 3), (0, 1), (0, 0)]),
    Case(lambda x: op.layout_transform(x, lambda i, j: (j // 4, i, j % 4), 7), T()),
    Case(lambda x: op.layout_transform(x, lambda i, j: (j, i)), T(dtype="bool")),
    Case(lambda x: op.to_vdevice(x, "llvm:1"), T()),
    Case(lambda x: op.hint_on_device(x, "llvm"), T()),
    Case(op.builtin.stop_lift_params, T()),
    Case(lambda x, *i: op.index_tensor(x, i), T((4, 5, m)), _within_4(n, 1), _within_4(2)),
    Case(lambda x, i: op.gather_elements(x, i, -2), T((n, 4, m + 1)), _within_4(n, 2, m)),
    Case(op.gather_nd, T((4, 5, m)), _within_4(n, 2)),
    Case(lambda x, i: op.gather_nd(x, i, 1), T((n, 4), "bool"), _within_4(n, m, 1)),
    Case(lambda *xs: op.scatter_elements(*xs, 1), T((n + 1, 4)), _within_4(n, m), T()),
    *(
        Case(lambda *xs, r=r: op.scatter_nd(*xs, r), T((4, m), d), _within_4(n, 1), T(dtype=d))
        for r, d in [("mul", "int8"), ("mean", "int32"), ("min", "float32"), ("max", "bool")]
    ),
    Case(op.scatter_nd, T((4, 5)), _within_4(n, m, 2), T()),
    Case(lambda x, i, v: op.index_put(x, i, v, True), T((4, m)), _within_4(n, 2), T((m,))),
    Case(lambda x, v, *i: op.index_put(x, i, v), T((4, 5)), T(), _within_4(n, 1), _within_4(m)),
    Case(lambda x, y: op.slice_scatter(x, y, 1, END, 2, 1), T(), T((n, m // 2))),
    Case(lambda x, y: op.slice_scatter(x, y, -n - 1, -1, 1), T((n + 2, m)), T()),
    Case(op.dynamic_strided_slice, T(), *_vectors([1, -2], [END, -END - 1], [1, -2])),
    Case(op.dynamic_strided_slice, T(), *_vectors([END, -9], [0, 4], [-END - 1, 3])),
    Case(lambda *xs: ResolveSlices().call(relax.ShapeExpr([m]), *xs), *_vectors([-1], [0], [-2])),
    Case(op.cumsum, T(dtype="int8")),
    Case(lambda x: op.cumsum(x, 1, "int64", True), T(dtype="bool")),
    Case(lambda x: op.cumsum(x, 1), T(dtype="float16", values="finite")),
    Case(lambda x: op.cumprod(x, 0, exclusive=True), T()),
    Case(CumMax(0, "", False).call, T()),
    Case(LogCumSumExp(1, "", False).call, T()),
    Case(SearchRows(False, True).call, T((n, 3)), T(values="ascending")),
    Case(op.argmax, T(), sizes=NOT_EMPTY),
    Case(lambda x: op.argmax(x, 0), T(dtype="bool"), sizes=NOT_EMPTY),
    Case(lambda x: op.argmin(x, -1, True), T(), sizes=NOT_EMPTY),
    Case(op.sort, T()),
    Case(lambda x: op.argsort(x, 0, True), T((m * 5, n), "float16")),
    Case(lambda x: op.topk(x, 2), T((n, m + 2), "uint8")),
    Case(lambda x: op.topk(x, 0, 0, "indices", False, "int64"), T()),
    Case(lambda x: Extremes(0, False).call(x, m), T((m * 3 + n, 2), "float16")),
    Case(op.bucketize, T(), T((m,), values="ascending")),
    Case(lambda x, b: op.bucketize(x, b, True, True), T(), T((m,), "int8", "ascending")),
    Case(op.unique, T()),
    Case(lambda x: op.unique(x, False, True, True, True), T()),
    Case(lambda x: op.unique(x, True, False, True, axis=-1), T(dtype="bool")),
    Case(lambda x: GroupEqual(0).call(x, 0), T((m * 3, n), values=range(2))),
    Case(op.nonzero, T()),
    Case(op.nonzero, T((), "bool")),
    Case(FindNonzero().call, T(dtype="bool")),
    Case(Determinant().call, T((n, m, m), "float64", "finite")),
    Case(LuFactor().call, T((2, n, m), values="finite")),
    Case(lambda x: PivotedRows().call(x, m + 2), T((n, m), "int32", range(-1, 7))),
    Case(Cholesky().call, T((n, m, m), values="positive")),
    *(
        Case(SolveTriangular(flag, flag).call, *[T((2, n, k), values="positive") for k in (n, m)])
        for flag in (False, True)
    ),
    Case(HouseholderQr().call, T((2, n, m), "float64", "finite")),
    Case(
        ApplyReflections(False).call,
        *(T(shape, values="finite") for shape in [(2, n + 1, n), (2, n), (2, n + 1, m)]),
    ),
    Case(OrthogonalizeRows().call, T((2, n, m + 4), values="finite")),
    Case(Special("lgamma").call, T()),
    Case(IteratedSpecial("zeta").call, T(), T()),
    Case(MatrixExponential().call, T((m, n, n), values="finite")),
    Case(lambda x: Fourier(1, False, True).call(x, n + 5), T((n, m, 1), values="finite")),
    Case(lambda x: Fourier(0, True, False).call(x, 12), T((m, n, 2), "float64", "finite")),
    *(
        Case(
            TreeScores(3, combiner).call,
            T((n * 30, 2)),
            T((2,), "int64", [0, 3]),
            T((1, 9), "int64", [[1, 0, 4, 1, 2, 3, 0, 2, 2]]),
            T((5, 4), "int32", _NODES),
            T((3, 2), "float64", "finite"),
        )
        for combiner in ("add", "max")
    ),
    Case(CouplePairs(3).call, T((2, 3), values=[[0.2, 0.9, 0.5], [0.99, 0.6, 0.01]])),
    Case(op.outer, T((n,)), T((m,))),
    *(
        Case(
            GroupedMatmul(*transposes).call,
            *(T(shape, values="finite") for shape in shapes),
            T((3,), "int32", [1, 1, 3]),
        )
        for transposes, shapes in [
            ((False, True), [(n, m), (3, 5, m)]),
            ((True, False), [(3, m, 5), (m, n)]),
            ((True, False), [(n, m), (n, 5)]),
        ]
    ),
    Case(lambda *xs: op.einsum(xs, "ij,kj"), F, T((4, m), values="finite")),
    Case(lambda x: op.einsum(x, "i...i->...i"), T((n, m, n))),
    Case(lambda x: op.einsum(x, "iji->j"), T((n, m, n))),
    Case(
        lambda *xs: op.einsum(xs, "...j, ...j, ->..."),
        *(T(s, "int8") for s in [(2, n, m), (1, m), ()]),
    ),
    *LAYERS,
    *VISION,
    *BACKWARD,
    *DECODING,
]
