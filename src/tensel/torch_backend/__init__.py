"""`torch.compile(model, backend="tensel")`. PyTorch finds `backend` by its entry point.

`entry_point` turns the graph that Dynamo captured into ATen operators, and falls back to eager
PyTorch where Tensel cannot run it. With gradients on, `training` makes a forward and a backward
graph of it. `compiled_graph` calls an ATen graph, in `parts` if PyTorch must run some of it, or if
`cuts` saves memory so. `plan` runs those in turn. `compiled_part` compiles and calls a model,
`outputs` takes its results back, and `gpu` has what differs for CUDA tensors.
"""

from tensel.ir.garbage_collection import collecting_rarely

with collecting_rarely():  # Importing makes enough objects for a walk through all of PyTorch's.
    from tensel.torch_backend.entry_point import backend as backend
