"""Loop nests for the kernels that need more than the general schedule: matmul, attention, windows.

A template is a Python function that writes loop IR for the stages that it recognises. A convolution
needs no template of its own: it runs as an implicit GEMM, a matmul whose left operand is read from
the image through tables of offsets. Read `matmul` first, then `microkernel`.

Terms, for `result[M, N] = left[M, K] @ right[K, N]`:

- Register tile: the few rows and columns of sums that stay in vector registers while K runs.
- Micro-kernel: the loop over K that computes one register tile. It is a loop function of its own,
  which all matmuls of a module with the same tile share.
- K step: one iteration of that loop. It consumes one element of K, or a group of 2 or 4 where the
  target has a dot-product instruction.
- Panel: the columns of `right` under one register tile. A packed panel is a dense copy of it, in
  the order in which the micro-kernel reads it.
- K block: a range of K that is short enough for its part of a panel to stay in the cache.
- Filter tap: a position in a convolution's window. Positions that are adjacent in memory count as
  one tap with more K steps. A plain matmul has a single tap.
- Epilogue: the elementwise stage after the matmul, applied to each tile as soon as it is complete.
"""
