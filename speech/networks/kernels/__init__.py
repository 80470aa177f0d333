"""Fast implementations of a recurrent layer's loop over time.

The layers call only `run_recurrence`. To change a network, you do not need to read this folder.

A *cell* is the computation of one time step. A *backend* is an implementation of the loop. A
*kernel* here is a compiled function: numba compiles those for the CPU, and Triton those for a GPU.

    operands.py      the cell's equations, and the tensors that every backend reads and writes
    backends.py      `run_recurrence` and its gradient, on one of the three backends:
      portable.py      torch operations, for any device. It is the easiest one to read.
      cpu.py           loops that numba compiles, in cpu_kernels.py and cpu_product.py
      gpu.py           launches the Triton kernels, which are in gpu_kernels.py
    selftest.py      checks the Triton kernels in a child process, before their first use
"""

from speech.networks.kernels.backends import BackendName, run_recurrence
from speech.networks.kernels.operands import Cell

__all__ = ["BackendName", "Cell", "run_recurrence"]
