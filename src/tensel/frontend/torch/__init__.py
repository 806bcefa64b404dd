"""The PyTorch importer. Importing this package imports torch.

Models arrive as FX graphs by two routes: a program of `torch.export` (`exported`), or a graph that
`torch.compile` captured (`tensel.torch_backend`). Both go through these steps:

1. The graph still has views and in-place writes. `retracing` and `storage` rewrite it, so that it
   keeps the meaning it has in eager PyTorch through the next step. `aliases` is their analysis.
2. PyTorch functionalises the graph, which removes the writes, and decomposes every ATen operator
   that has no converter (`schemas.decompositions`). For training it also traces the backward
   pass, in which `whole_gradients` restates some operators.
3. `graph.import_graph` declares the parameters, maps PyTorch's symbolic sizes to symbolic
   dimensions (`symbols`), and calls each node's converter with a `site.Site`. What an export
   assumed of the sizes becomes run-time checks (`guards`, `assumptions`).

At run time, `arguments` and `results` pass the tensors of `torch.compile` with the strides and
aliasing of eager PyTorch, and `compile_exported` gives an exported program its original signature.

The `converters` package explains how to add an operator.
"""

import torch

from tensel.error import UnsupportedError

# This comes first, since the modules below import names that older versions lack.
if tuple(map(int, torch.__version__.split(".")[:2])) < (2, 13):
    raise UnsupportedError(f"Tensel needs PyTorch 2.13 or later, and this is {torch.__version__}")

from tensel.frontend.torch.exported import from_exported_program

__all__ = ["from_exported_program"]
