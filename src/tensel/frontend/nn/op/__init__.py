"""The operators on `nn.Tensor`. Each emits graph operators, and `name` names the result."""

from tensel.frontend.nn.op.arithmetic import *  # noqa: F403
from tensel.frontend.nn.op.calls import *  # noqa: F403
from tensel.frontend.nn.op.layers import *  # noqa: F403
from tensel.frontend.nn.op.movement import *  # noqa: F403
from tensel.frontend.nn.op.sampling import *  # noqa: F403
from tensel.frontend.nn.tensor import Tensor as Tensor, wrap_nested as wrap_nested
from tensel.importing import facades, lazy

facades.export_imported(__name__)
lazy.explain_missing(__name__)
