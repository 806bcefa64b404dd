"""TVM's operator inventory: functions from `te.Tensor` to `te.Tensor`.

    y = topi.nn.softmax(topi.matmul(x, w) + b)
    function = te.create_prim_func([x, w, b, y])

No operator is defined here. Each function translates TVM's arguments into calls of graph operators,
and `tracing.py` runs the operator table's definitions of those on the tensors.
"""

from tensel.importing import facades
from tensel.topi import nn as nn
from tensel.topi.elementwise import *  # noqa: F403
from tensel.topi.reduction import *  # noqa: F403
from tensel.topi.transform import *  # noqa: F403

facades.export_imported(__name__, "nn")
