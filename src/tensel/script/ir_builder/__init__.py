"""The script as ordinary Python calls, for programs that generate programs.

    with IRBuilder() as builder:
        with R.function():
            x = R.arg("x", R.Tensor((4,), "float32"))
            R.func_ret_value(R.emit(R.exp(x)))
    function = builder.get()

Python runs these lines, so nothing is parsed. A function's frame starts the script's parser on no
source, and `R.emit`, `T.block` and the like reach it as they do from a script. `base.py` has what
the frames share. `ir.py`, `relax.py` and `tir.py` add frames to the namespaces `I`, `R` and `T`.
"""

from tensel.script.ir_builder import ir, relax, tir
from tensel.script.ir_builder.base import IRBuilder
from tensel.script.ir_builder.ir import ir_module

__all__ = ["IRBuilder", "ir", "ir_module", "relax", "tir"]
