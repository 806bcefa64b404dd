"""The import path at which programs written for TVM find Relay's run-time values and options."""

from tensel.importing import lazy
from tensel.relay.backend import interpreter, te_compiler
from tensel.relay.backend.options import Executor, Runtime

__all__ = ["Executor", "Runtime", "interpreter", "te_compiler"]

lazy.explain_missing(__name__)
