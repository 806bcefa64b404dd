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

To register a converter, add it to the `CONVERTERS` of any module in this package. The key is the
operator's name, prefixed by its domain unless that is ONNX's own, as in "ai.onnx.ml.Scaler".
"""

from tensel.frontend.building.converter_tables import converters_in

CONVERTERS = converters_in(__name__)
