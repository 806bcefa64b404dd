"""A simulated NVIDIA GPU behind the driver's calls, for tests on machines that have none.

`driver.py` answers the calls. A module's text goes through `parser.py` and `linker.py`, which
turns each instruction into a step by the table in `instructions/`. `scheduler.py` runs the steps
on many threads at once, whose registers and memory are in `threads.py`.
"""

from tensel.testing.cuda.driver import SimulatedGPU, simulated_cuda

__all__ = ["SimulatedGPU", "simulated_cuda"]
