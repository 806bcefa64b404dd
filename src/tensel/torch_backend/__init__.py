"""`torch.compile(model, backend="tensel")`. PyTorch finds `backend` by its entry point.

`entry_point` turns the graph that Dynamo captured into ATen operators, and falls back to eager
PyTorch where Tensel cannot run it. `compiled_graph` compiles and calls the ATen graph, and
`gpu` has what differs for CUDA tensors.
"""

from tensel.torch_backend.entry_point import backend as backend
