"""Runs code that was compiled for an NVIDIA GPU.

The host function is the same as for a CPU, but its allocations and launches only append commands
to a log (`recorder`), with `placeholders` for the addresses. The `player` makes a `plan` of each
new log, takes memory from the `device`, and starts the `launches`: directly, or as a CUDA graph if
the log has come before. `functions` has the driver compile the kernels, `code` is the call itself,
and `tensor` has the tensors that stay on the GPU.

Every call waits for its work before it returns, since only then is it known whether a kernel has
failed. So a result is ready on any stream, and no argument is in use afterwards.
"""
