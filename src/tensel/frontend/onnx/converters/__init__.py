"""The converters of ONNX's operators, and the table `CONVERTERS` of all of them.

A converter is a function that returns the node's output as an expression of graph operators, or a
list if there are several outputs:

    def _trilu(x: Expr, k: Expr | None = None, *, upper: int, node: Node) -> Expr:
        diagonal = 0 if k is None else node.single(k, "a diagonal")
        return (op.triu if upper else op.tril)(x, diagonal)

- The node's inputs come by position, with None for an omitted one. Their shapes and dtypes are
  known. For an expression that the converter builds, call `node.emit` before `shape_of` or
  `dtype_of`.
- Attributes come by name, with the defaults of the operator's schema filled in. A model that sets
  an attribute for which the converter has no parameter is refused. Convolutions and pools pass
  their other attributes to `nn.sliding_windows.Window`, which refuses those that it does not know.
- A parameter named `node` receives the `building.node.Node`, which has the opset, reads small
  tensors as integers, and takes conditions on sizes (`node.rules`).
- Raise `ModelError` for an invalid node, and `UnsupportedError` for a valid one that Tensel lacks.
  The importer adds the node's name.
- Wrap a converter of several arithmetic steps in `widening.rounded_once`, so that 16-bit floats are
  rounded only at the end.

To register a converter, add it to the `CONVERTERS` of its module, and a new module to the table
below. The key is the operator's name, prefixed by its domain unless that is ONNX's own, as in
"ai.onnx.ml.Scaler".
"""

from tensel.frontend.building.node import Converter
from tensel.frontend.onnx.converters.attention import group_query, microsoft, standard
from tensel.frontend.onnx.converters.classical import features, trees
from tensel.frontend.onnx.converters.nn import (
    channel_norms,
    convolutions,
    fused_layers,
    layers,
    losses,
    pools,
    recurrent,
)
from tensel.frontend.onnx.converters.quantized import (
    gguf,
    integer_matmuls,
    packed_weights,
    quantization,
)
from tensel.frontend.onnx.converters.tensors import (
    activations,
    casts,
    constants,
    control_flow,
    elementwise,
    linalg,
    movement,
    ordering,
    padding,
    random,
    reductions,
    reshaping,
    scans,
    scatters,
    sequences,
    signals,
)
from tensel.frontend.onnx.converters.vision import blocks, detection, grids, resizing

CONVERTERS: dict[str, Converter] = {
    **activations.CONVERTERS,
    **linalg.CONVERTERS,
    **standard.CONVERTERS,
    **casts.CONVERTERS,
    **blocks.CONVERTERS,
    **channel_norms.CONVERTERS,
    **constants.CONVERTERS,
    **control_flow.CONVERTERS,
    **convolutions.CONVERTERS,
    **random.CONVERTERS,
    **detection.CONVERTERS,
    **elementwise.CONVERTERS,
    **features.CONVERTERS,
    **microsoft.CONVERTERS,
    **fused_layers.CONVERTERS,
    **group_query.CONVERTERS,
    **gguf.CONVERTERS,
    **integer_matmuls.CONVERTERS,
    **grids.CONVERTERS,
    **layers.CONVERTERS,
    **losses.CONVERTERS,
    **movement.CONVERTERS,
    **ordering.CONVERTERS,
    **packed_weights.CONVERTERS,
    **padding.CONVERTERS,
    **pools.CONVERTERS,
    **recurrent.CONVERTERS,
    **quantization.CONVERTERS,
    **reductions.CONVERTERS,
    **reshaping.CONVERTERS,
    **resizing.CONVERTERS,
    **scans.CONVERTERS,
    **scatters.CONVERTERS,
    **sequences.CONVERTERS,
    **signals.CONVERTERS,
    **trees.CONVERTERS,
}
