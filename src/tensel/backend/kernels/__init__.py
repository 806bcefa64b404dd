"""The kernel as the unit of compilation.

- `job`: all that decides one kernel's code, and the function that compiles it.
- `table`: the distinct kernels that a module's host functions launch.
- `queue`: finds each kernel in the cache, or has this process or a worker compile it.
- `workers`: the processes that compile kernels on the other cores.
"""
