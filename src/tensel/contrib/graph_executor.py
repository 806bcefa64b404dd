"""The path at which programs written for TVM find what runs the result of `relay.build`."""

from tensel.tvm_interface.relay_graph_executor import GraphModule, create

__all__ = ["GraphModule", "create"]
