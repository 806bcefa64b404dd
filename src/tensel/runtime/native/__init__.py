"""Linking and calling generated machine code.

The "support code" is the run-time library of generated code, written in LLVM IR and compiled once
in each process: the memory manager (blocks.ll, memory.ll, reserve.ll), the thread pool (pool.ll)
and the rollback of state (undo.ll). Exported libraries contain it too. The "bridge" (bridge.ll,
signals.ll) connects generated code to Python. abi.py states the calling convention.
"""
