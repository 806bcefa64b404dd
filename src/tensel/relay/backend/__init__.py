"""Where TVM's programs look for the values of Relay."""

from tensel.relay.backend import interpreter

__all__ = ["interpreter"]
