"""The functions of NVIDIA's driver, for a simulated GPU. All work is done before a call returns."""

from __future__ import annotations

import copy
import ctypes
import itertools
import math
import re
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from tensel.error import ArgumentError
from tensel.runtime.platform import cuda
from tensel.testing.cuda import linker, parser, scheduler, tensor_map
from tensel.testing.cuda.fault import Array, Fault, Status, require
from tensel.testing.cuda.memory import GlobalMemory, poisoned
from tensel.testing.cuda.threads import Launch

_Object = TypeVar("_Object")

# The most shared memory that a block can have, by compute capability.
_MAX_SHARED_BYTES = {80: 163 * 1024, 86: 99 * 1024, 89: 99 * 1024, 90: 227 * 1024}
_MAX_THREADS, _MAX_BLOCK, _MAX_GRID = 1024, (1024, 1024, 64), (2**31 - 1, 65535, 65535)
_NEED_NO_CONTEXT = ("cuInit", "cuGetErrorString", "cuDevice", "cuCtx")
# Null, the legacy stream and the per-thread stream.
_DEFAULT_STREAMS = (None, 1, 2)
# One count for all simulated GPUs, so that each refuses the handles of another.
_next_handle = itertools.count(0x1000, 16)


class _Stream:
    pass


class _Event:
    pass


@dataclass
class _Module:
    addresses: dict[parser.Variable, int] = field(default_factory=dict)
    functions: dict[str, int] = field(default_factory=dict)


@dataclass
class _KernelCall:
    function: int
    grid: tuple[int, ...]
    block: tuple[int, ...]
    shared_bytes: int
    params: Array


@dataclass
class _Graph:
    calls: dict[int, _KernelCall] = field(default_factory=dict)
    dependencies: dict[int, list[int]] = field(default_factory=dict)


@dataclass
class _ExecutableGraph:
    graph: _Graph
    origin: int


class _ContextStack(threading.local):
    depth = 0


class SimulatedGPU:
    """The methods named as in `cuda.h` are the driver's functions, and raise a `Fault` to fail.

    `launches` has the names of the kernels that ran, in order, and `calls` counts driver calls.
    """

    def __init__(self, architecture: str, seed: int, multiprocessors: int, memory_bytes: int):
        found = re.fullmatch(r"sm_(80|86|89|90)a?", architecture)
        if not found:
            raise ArgumentError(f"cannot simulate {architecture!r}: try 'sm_80' or 'sm_90a'")
        self.architecture, self._capability = architecture, int(found[1])
        self.launches: list[str] = []
        self.calls: Counter[str] = Counter()
        self._multiprocessors, self._memory = multiprocessors, GlobalMemory(memory_bytes)
        self._random, self._cohorts = np.random.default_rng(seed), 3 if seed else 1
        self._objects: dict[int, object] = {}
        self._context, self._stack = next(_next_handle), _ContextStack()
        # The last message of each host thread and status. The caller borrows its bytes.
        self._messages: dict[tuple[int, int], bytes] = {}
        # The garbage collector may free device memory in the middle of another call.
        self._lock = threading.RLock()
        self.driver = cuda.Driver(
            {
                name: ctypes.CFUNCTYPE(ctypes.c_int, *params)(self._callback(name))
                for name, params in cuda.PROTOTYPES.items()
            }
        )

    @property
    def allocated_bytes(self) -> int:
        return self._memory.allocated_bytes

    def _callback(self, name: str) -> Callable[..., int]:
        function, needs_context = getattr(self, name), not name.startswith(_NEED_NO_CONTEXT)

        def callback(*args: Any) -> int:
            try:
                with self._lock:
                    self.calls[name] += 1
                    if needs_context:
                        require(self._stack.depth, "no context is current", Status.INVALID_CONTEXT)
                    function(*args)
                return 0
            except Fault as fault:
                status, message = fault.status, str(fault)
            except BaseException as error:  # ctypes would print it, and return any status.
                status, message = Status.UNKNOWN, f"the simulator stopped with {error!r}"
            self._messages[threading.get_ident(), status] = message.encode(errors="replace")
            return int(status)

        return callback

    def _register(self, value: object) -> int:
        self._objects[handle := next(_next_handle)] = value
        return handle

    def _find(self, handle: int, kind: type[_Object]) -> _Object:
        if isinstance(value := self._objects.get(handle), kind):
            return value
        what = kind.__name__.lstrip("_")
        raise Fault(f"{handle or 0:#x} is not the handle of a live {what}", Status.INVALID_HANDLE)

    def _destroy(self, handle: int, kind: type) -> None:
        self._find(handle, kind)
        del self._objects[handle]

    def _check_stream(self, stream: int) -> None:
        if stream not in _DEFAULT_STREAMS:
            self._find(stream, _Stream)

    # The device and its context.

    def cuInit(self, flags: int) -> None:
        require(flags == 0, "the flags must be 0")

    def cuGetErrorString(self, status: int, text: Any) -> None:
        text[0] = self._messages.get((threading.get_ident(), status))

    def cuDeviceGet(self, device: Any, ordinal: int) -> None:
        require(ordinal == 0, f"there is no device {ordinal}", Status.INVALID_DEVICE)
        device[0] = 0

    def cuDeviceGetAttribute(self, value: Any, attribute: int, device: int) -> None:
        require(device == 0, f"there is no device {device}", Status.INVALID_DEVICE)
        attributes = {
            cuda.MULTIPROCESSORS: self._multiprocessors,
            cuda.CAPABILITY_MAJOR: self._capability // 10,
            cuda.CAPABILITY_MINOR: self._capability % 10,
        }
        require(attribute in attributes, f"the attribute {attribute} is not simulated")
        value[0] = attributes[attribute]

    def cuDevicePrimaryCtxRetain(self, context: Any, device: int) -> None:
        require(device == 0, f"there is no device {device}", Status.INVALID_DEVICE)
        context[0] = self._context

    def cuCtxPushCurrent_v2(self, context: int) -> None:
        require(context == self._context, "that is not the context", Status.INVALID_CONTEXT)
        self._stack.depth += 1

    def cuCtxPopCurrent_v2(self, context: Any) -> None:
        require(self._stack.depth, "no context is current", Status.INVALID_CONTEXT)
        self._stack.depth -= 1
        if context:
            context[0] = self._context

    def cuCtxSynchronize(self) -> None:
        require(self._stack.depth, "no context is current", Status.INVALID_CONTEXT)

    # Modules.

    def cuLibraryLoadData(self, handle: Any, text: bytes, *options: Any) -> None:
        """A library is its one module here."""
        require(not any(options), "options are not simulated")
        module = _Module()
        loaded = self._register(module)
        try:
            parsed = parser.parse(text.decode())
            self._check_target(parsed.header.get("target", "none"))
            linker.allocate_globals(parsed, self._memory, module.addresses)
            for name, function in parsed.functions.items():
                if function.is_kernel:
                    kernel = linker.link(parsed, function, module.addresses)
                    module.functions[name] = self._register(kernel)
        except Fault as fault:
            self.cuLibraryUnload(loaded)
            if fault.status != Status.OUT_OF_MEMORY:
                fault.status = Status.INVALID_PTX
            raise
        handle[0] = loaded

    def _check_target(self, target: str) -> None:
        """PTX runs on later GPUs too, unless its target ends in `a`."""
        found = re.fullmatch(r"sm_(\d+)(a?)", target)
        ahead = self._capability - int(found[1]) if found else -1
        runs = ahead == 0 if target.endswith("a") else ahead >= 0
        require(runs, f"a module for the target {target} cannot run on {self.architecture}")

    def cuLibraryGetModule(self, module: Any, library: int) -> None:
        self._find(library, _Module)
        module[0] = library

    def cuLibraryUnload(self, handle: int) -> None:
        module = self._find(handle, _Module)
        for address in module.addresses.values():
            self._memory.free(address)
        for each in (handle, *module.functions.values()):
            del self._objects[each]

    def cuModuleGetFunction(self, function: Any, module: int, name: bytes) -> None:
        found = self._find(module, _Module).functions.get(name.decode())
        require(found, f"the module has no kernel {name.decode()}", Status.NOT_FOUND)
        function[0] = found

    def cuFuncSetAttribute(self, function: int, attribute: int, value: int) -> None:
        kernel = self._find(function, linker.Kernel)
        require(attribute == cuda.MAX_DYNAMIC_SHARED_BYTES, f"{attribute} is not simulated")
        limit = _MAX_SHARED_BYTES[self._capability] - kernel.layouts["shared"].used_bytes
        require(0 <= value <= limit, f"{value} bytes of shared memory are over the limit {limit}")
        kernel.max_dynamic_shared_bytes = value

    # Memory.

    def cuMemAlloc_v2(self, address: Any, size: int) -> None:
        require(size, "cannot allocate 0 bytes")
        address[0] = self._memory.allocate(size)

    def cuMemFree_v2(self, address: int) -> None:
        if address:
            self._memory.free(address)

    def cuMemcpyHtoDAsync_v2(self, target: int, source: int, size: int, stream: int) -> None:
        self._check_stream(stream)
        if size:
            require(source, "the host address is null")
            ctypes.memmove(self._memory.bytes_at(target, size).ctypes.data, source, size)

    def cuMemcpyDtoHAsync_v2(self, target: int, source: int, size: int, stream: int) -> None:
        self._check_stream(stream)
        if size:
            require(target, "the host address is null")
            ctypes.memmove(target, self._memory.bytes_at(source, size).ctypes.data, size)

    def cuMemcpyDtoDAsync_v2(self, target: int, source: int, size: int, stream: int) -> None:
        self._check_stream(stream)
        if size:
            require(not 0 < abs(target - source) < size, "the source and the target overlap")
            self._memory.bytes_at(target, size)[:] = self._memory.bytes_at(source, size)

    def cuTensorMapEncodeTiled(
        self,
        target: int,
        dtype: int,
        rank: int,
        address: int,
        dims: Any,
        strides: Any,
        box: Any,
        element_strides: Any,
        interleave: int,
        swizzle: int,
        promotion: int,
        fill: int,
    ) -> None:
        require(self._capability >= 90, "tensor maps need sm_90", Status.NOT_SUPPORTED)
        require(target and target % tensor_map.ALIGNMENT == 0, "the map must be aligned to 64")
        require(address and 1 <= rank <= 5, "a tensor map needs an address and a rank of 1 to 5")
        require(0 <= dtype < len(tensor_map.ELEMENT_BYTES), f"the dtype {dtype} is not simulated")
        require(0 <= swizzle < 4 and 0 <= promotion < 4, "no such swizzle or L2 promotion")
        plain = not interleave and not fill and element_strides[:rank] == [1] * rank
        require(plain, "interleaving, NaN fill and element strides are not simulated")
        all_strides = (tensor_map.ELEMENT_BYTES[dtype], *strides[: rank - 1])
        span = tensor_map.SWIZZLE_SPANS[swizzle]
        made = tensor_map.TensorMap(address, span, (*dims[:rank],), all_strides, (*box[:rank],))
        made.check()
        ctypes.memmove(target, made.encode(), tensor_map.SIZE)

    # Streams and events.

    def cuStreamCreate(self, stream: Any, flags: int) -> None:
        stream[0] = self._register(_Stream())

    def cuStreamDestroy_v2(self, stream: int) -> None:
        self._destroy(stream, _Stream)

    def cuStreamSynchronize(self, stream: int) -> None:
        self._check_stream(stream)

    def cuStreamWaitEvent(self, stream: int, event: int, flags: int) -> None:
        self._check_stream(stream)
        self._find(event, _Event)

    def cuEventCreate(self, event: Any, flags: int) -> None:
        event[0] = self._register(_Event())

    def cuEventRecord(self, event: int, stream: int) -> None:
        self._check_stream(stream)
        self._find(event, _Event)

    def cuEventDestroy_v2(self, event: int) -> None:
        self._destroy(event, _Event)

    # Launches.

    def cuLaunchKernel(self, function: int, *args: Any) -> None:
        shared_bytes, stream, params, extra = args[6:]
        self._check_stream(stream)
        self._run(self._prepare(function, args[:3], args[3:6], shared_bytes, params, extra))

    def _prepare(
        self, function: int, grid: Any, block: Any, shared_bytes: int, params: Any, extra: int
    ) -> _KernelCall:
        """Checks a launch against the hardware's limits, and copies its parameters."""
        kernel, grid, block = self._find(function, linker.Kernel), tuple(grid), tuple(block)
        name, directives = kernel.function.name, kernel.function.directives
        require(not extra, "parameters in `extra` are not simulated")
        for what, extents, limits in ("grid", grid, _MAX_GRID), ("block", block, _MAX_BLOCK):
            fits = all(0 < each <= limit for each, limit in zip(extents, limits, strict=True))
            require(fits, f"the {what} {extents} of {name} is empty or over the limit {limits}")
        most = min(_MAX_THREADS, math.prod(directives.get("maxntid", [_MAX_THREADS])))
        require(math.prod(block) <= most, f"{name} allows {most} threads, not a block of {block}")
        required = (*directives.get("reqntid", block), 1, 1)[:3]
        require(block == required, f"{name} requires a block of {required}, not {block}")
        most = kernel.max_dynamic_shared_bytes
        require(shared_bytes <= most, f"{name} allows {most} shared bytes, not {shared_bytes}")
        data = poisoned(kernel.layouts["param"].size)
        for i, param in enumerate(kernel.function.params):
            require(params and params[i], f"{name} is given no value for {param.name}")
            ctypes.memmove(data.ctypes.data + kernel.param_offsets[i], params[i], param.size)
        return _KernelCall(function, grid, block, shared_bytes, data)

    def _run(self, call: _KernelCall) -> None:
        kernel = self._find(call.function, linker.Kernel)
        shared = copy.copy(kernel.layouts["shared"])
        shared.ends = [*shared.ends[:-1], shared.starts[-1] + call.shared_bytes]
        layouts = kernel.layouts | {"shared": shared}
        self.launches.append(kernel.function.name)
        launch = Launch(call.grid, call.block, call.params, layouts, self._memory, self._random)
        scheduler.run(kernel, launch, self._cohorts)

    # Graphs.

    def _prepare_node(self, node: cuda.KernelNode) -> _KernelCall:
        return self._prepare(
            node.function, node.grid, node.block, node.shared_bytes, node.params, node.extra
        )

    def cuGraphCreate(self, graph: Any, flags: int) -> None:
        graph[0] = self._register(_Graph())

    def cuGraphDestroy(self, graph: int) -> None:
        self._destroy(graph, _Graph)

    def cuGraphAddKernelNode_v2(
        self, node: Any, handle: int, dependencies: Any, count: int, params: Any
    ) -> None:
        graph, before = self._find(handle, _Graph), [dependencies[i] for i in range(count)]
        require(all(each in graph.calls for each in before), "a dependency is not in the graph")
        require(len(set(before)) == count, "a dependency is listed twice")
        call, added = self._prepare_node(params[0]), next(_next_handle)
        graph.calls[added], graph.dependencies[added], node[0] = call, before, added

    def cuGraphInstantiateWithFlags(self, executable: Any, handle: int, flags: int) -> None:
        graph = self._find(handle, _Graph)
        snapshot = _Graph(dict(graph.calls), dict(graph.dependencies))
        executable[0] = self._register(_ExecutableGraph(snapshot, handle))

    def cuGraphExecKernelNodeSetParams_v2(self, executable: int, node: int, params: Any) -> None:
        found = self._find(executable, _ExecutableGraph)
        require(node in found.graph.calls, "the node is not in the graph")
        require(found.origin in self._objects, "the node was destroyed with its graph")
        found.graph.calls[node] = self._prepare_node(params[0])

    def cuGraphLaunch(self, executable: int, stream: int) -> None:
        """Runs the nodes in a random order among those that their dependencies allow."""
        self._check_stream(stream)
        graph = self._find(executable, _ExecutableGraph).graph
        times: dict[int, float] = {}
        for node, before in graph.dependencies.items():
            times[node] = max((times[each] for each in before), default=0) + self._random.random()
        for node in sorted(times, key=times.__getitem__):
            self._run(graph.calls[node])

    def cuGraphExecDestroy(self, executable: int) -> None:
        self._destroy(executable, _ExecutableGraph)


@contextmanager
def simulated_cuda(
    architecture: str = "sm_90a",
    *,
    seed: int = 0,
    multiprocessors: int = 4,
    memory_bytes: int = 2**31,
) -> Iterator[SimulatedGPU]:
    """Stands in for NVIDIA's driver, and interprets the PTX that is launched through it.

    Fresh memory is poisoned. A bad address, a race on shared memory or a deadlock fails the launch
    with a message that names the instruction and the thread. `seed` sets the order of blocks, of
    atomic operations and of a graph's independent nodes. With a seed of 0, which is fastest, the
    warps of a block keep in step; any other seed lets some run ahead of the rest.
    """
    gpu = SimulatedGPU(architecture, seed, multiprocessors, memory_bytes)
    cuda.DRIVERS.append(gpu.driver)
    try:
        yield gpu
    finally:
        cuda.DRIVERS.remove(gpu.driver)
