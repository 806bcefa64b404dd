"""Back ends: from fused kernels and graph functions to machine code.

A compiled model is kernels, which do the arithmetic, and host functions, which check shapes,
allocate memory and launch the kernels. Only the kernels depend on the kind of processor.

- `interface`: `Backend`, all that the compiler asks of a processor. Read it first.
- `kernels/`: takes each kernel through scheduling, lowering and code generation, or from the cache.
- `cpu/`: the schedules, templates and kernel code generation for CPUs.
- `lowering/`: from a scheduled loop function to plain loops over flat buffers.
- `host/`: the host functions, and the driver that compiles a whole module.
- `llvm/`: writes LLVM IR as text, and compiles it.
"""
