"""TVM's import path for the base classes."""

from tensel.frontend.nn.effects import Effect as Effect
from tensel.frontend.nn.module import Module as Module
from tensel.frontend.nn.module import ModuleDict as ModuleDict
from tensel.frontend.nn.module import ModuleList as ModuleList
from tensel.frontend.nn.tensor import Object as Object
from tensel.frontend.nn.tensor import Parameter as Parameter
from tensel.frontend.nn.tensor import Tensor as Tensor
from tensel.frontend.nn.tensor import get_default_dtype as get_default_dtype
from tensel.frontend.nn.tensor import set_default_dtype as set_default_dtype
from tensel.frontend.nn.tensor import wrap_nested as wrap_nested
from tensel.importing import facades

facades.export_imported(__name__)
