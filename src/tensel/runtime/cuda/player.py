"""Carries out the logs of one model's calls on the GPU."""

from __future__ import annotations

import ctypes
from collections import OrderedDict
from collections.abc import Sequence

import numpy as np

from tensel.runtime.artifact import Artifact
from tensel.runtime.cuda.device import Gpu
from tensel.runtime.cuda.functions import Functions
from tensel.runtime.cuda.launches import Graph, Launch, launch_now, tensor_map
from tensel.runtime.cuda.placeholders import Placeholders
from tensel.runtime.cuda.plan import Kernel, Plan, Transfer
from tensel.runtime.cuda.recorder import PLACEHOLDER_BYTES
from tensel.runtime.native.abi import COPY, READ, DeviceError

# How many different logs are remembered, each with its graphs once it has come twice.
_REMEMBERED_LOGS = 64
# Room for the error record, which keeps the weights as aligned as any allocation.
_WEIGHTS_OFFSET = 256


class _Replay:
    """Kernels that have become a graph, and the addresses that the graph has now."""

    def __init__(self, graph: Graph, kernels: Sequence[Kernel], addresses: dict[int, int]) -> None:
        self.graph = graph
        # The positions of the kernels that use each placeholder.
        self.users: dict[int, set[int]] = {}
        for position, kernel in enumerate(kernels):
            for placeholder in kernel.addresses:
                self.users.setdefault(placeholder // PLACEHOLDER_BYTES, set()).add(position)
        self.addresses: dict[int, int | None] = {n: addresses[n] for n in self.users}


class Player:
    """A model's kernels and weights on the GPU. Its methods need the GPU's `turn`."""

    def __init__(self, gpu: Gpu, artifact: Artifact) -> None:
        self._gpu, self._functions = gpu, Functions(gpu, artifact)
        # For each log, its plan, and the replay of each of its steps that has one.
        self._logs: OrderedDict[bytes, tuple[Plan, dict[int, _Replay]]] = OrderedDict()
        # One allocation holds the error record and then the weights.
        self._no_error = np.zeros(ctypes.sizeof(DeviceError), np.uint8)
        self._error = gpu.allocate(_WEIGHTS_OFFSET + artifact.weights.nbytes)
        self.weights = self._error + _WEIGHTS_OFFSET
        try:
            gpu.write_array(self._error, self._no_error)
            gpu.write_array(self.weights, artifact.weights)
            gpu.synchronize()
        except BaseException:
            gpu.free(self._error)
            raise

    def close(self) -> None:
        self._gpu.free(self._error)
        while self._logs:
            self._forget_oldest_log()
        self._functions.unload()

    def _forget_oldest_log(self) -> None:
        _, (_, replays) = self._logs.popitem(last=False)
        for replay in replays.values():
            replay.graph.destroy()

    def _launch(self, kernel: Kernel, identity: int, memory: Placeholders) -> Launch:
        addresses = list(map(memory.resolve, kernel.addresses))
        tensors = addresses[len(addresses) - len(kernel.maps) :]
        maps = [tensor_map(self._gpu, *pair) for pair in zip(tensors, kernel.maps, strict=True)]
        arguments = [self._error, identity, kernel.site, *addresses, *kernel.scalars]
        return Launch(
            self._functions.get(kernel.number, kernel.sizes[-1]), kernel.sizes, arguments, maps
        )

    def play(self, log: bytes, memory: Placeholders) -> None:
        """A log that comes again, as the same sizes give it, launches its kernels as graphs."""
        if not (is_known := log in self._logs):
            plan = Plan(log)
            runs = (step for step in plan.steps if not isinstance(step, Transfer))
            self._functions.load(kernel.number for run in runs for kernel in run)
            self._logs[log] = plan, {}
            if len(self._logs) > _REMEMBERED_LOGS:
                self._forget_oldest_log()
        self._logs.move_to_end(log)
        plan, replays = self._logs[log]
        for number, size in plan.allocated.items():
            memory.allocate(number, size)
        launched = 0
        for index, step in enumerate(plan.steps):
            if isinstance(step, Transfer):
                self._transfer(step, memory)
                continue
            if is_known:
                self._replay(replays, index, step, launched + 1, memory)
            else:
                for identity, kernel in enumerate(step, launched + 1):
                    launch_now(self._gpu, self._launch(kernel, identity, memory))
            launched += len(step)
        for number in plan.freed:
            memory.free(number)

    def _transfer(self, transfer: Transfer, memory: Placeholders) -> None:
        kind, target, source, size = transfer
        if kind == COPY:
            self._gpu.copy(memory.resolve(target), memory.resolve(source), size)
        elif kind == READ:
            self._gpu.read(target, memory.resolve(source), size)
        else:
            self._gpu.write(memory.resolve(target), source, size)

    def _replay(
        self,
        replays: dict[int, _Replay],
        index: int,
        kernels: list[Kernel],
        first_identity: int,
        memory: Placeholders,
    ) -> None:
        def launch_at(position: int) -> Launch:
            return self._launch(kernels[position], first_identity + position, memory)

        if index not in replays:
            graph = Graph(self._gpu, list(map(launch_at, range(len(kernels)))))
            replays[index] = _Replay(graph, kernels, memory.addresses)
        replay, now = replays[index], memory.addresses
        if moved := [number for number, old in replay.addresses.items() if old != now[number]]:
            replay.addresses |= dict.fromkeys(moved)  # In case this update is interrupted.
            for position in set().union(*(replay.users[number] for number in moved)):
                replay.graph.update(position, launch_at(position))
            replay.addresses |= {number: now[number] for number in moved}
        replay.graph.launch()

    def take_error(self) -> DeviceError | None:
        """Waits for all kernels, and returns and clears the record of one that has failed."""
        record = DeviceError()
        self._gpu.read(ctypes.addressof(record), self._error, ctypes.sizeof(record))
        if not record.launch:
            return None
        self._gpu.write_array(self._error, self._no_error)
        return record
