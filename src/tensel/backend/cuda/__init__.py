"""The back end for NVIDIA GPUs: loop IR to LLVM IR to PTX, which the driver compiles.

1. `scheduler` binds a loop function's loops to blocks and threads. It uses `templates` for matmuls
   and attention, `general_schedule` for other stages, and `parallel_loops` for any other nest.
   `operator_templates` has the operators whose portable form would be slow or sequential, and
   `decoding` those of language models.
2. `launcher` splits the lowered function. What lies outside the bound loops stays on the host, and
   records launches. Each region of bound loops becomes a kernel, which `device_function` writes.
   `synchronization` adds the barriers of a user's kernel, and `on_host` takes sequential work.

`tir.gpu` has the intrinsics, and `runtime.cuda` carries out the launches.
"""
