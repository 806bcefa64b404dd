"""The CPU back end: schedules, templates and code generation for kernels.

Read `scheduler` first. It gives matmuls, convolutions, attention and windows to `templates/`, and
every other stage to `row_schedule`. `kernel_codegen` then lowers the scheduled loops and writes
LLVM IR, with each parallel loop as a task for the runtime's thread pool. `backend` ties these to
the `Backend` interface.
"""
