"""The instructions of PTX, by their definitions in its manual. Each file adds to one table."""

from tensel.testing.cuda.instructions import (  # noqa: F401
    async_copy,
    control,
    data_movement,
    floating,
    integer,
    mbarrier,
    synchronization,
    tensor_core,
)
from tensel.testing.cuda.instructions.operands import Operands, literal
from tensel.testing.cuda.instructions.table import EXIT, Step, decode

__all__ = ["EXIT", "Operands", "Step", "decode", "literal"]
