"""Has the driver compile a model's modules of PTX, each when a call first needs it."""

from __future__ import annotations

import re
from collections.abc import Iterable

from tensel.runtime.artifact import Artifact
from tensel.runtime.background import Background
from tensel.runtime.cuda.device import Gpu
from tensel.runtime.cuda.recorder import is_ptx
from tensel.runtime.platform import cuda
from tensel.runtime.thread_count import thread_count

# A kernel's name ends in its number.
_ENTRY = re.compile(rb"\.entry (\w+_(\d+))\(")
# The shared memory that a kernel may have without asking.
_PLAIN_SHARED_BYTES = 48 * 1024


class Functions:
    """The driver's handles of a model's kernels. Its methods need the GPU's `turn`."""

    def __init__(self, gpu: Gpu, artifact: Artifact) -> None:
        self._gpu = gpu
        self._libraries: list[int] = []
        self._handles: dict[int, int] = {}
        self._shared_limits: dict[int, int] = {}
        self._sources = {
            int(number): code
            for code in filter(is_ptx, artifact.objects)
            for _, number in _ENTRY.findall(code)
        }

    def load(self, numbers: Iterable[int]) -> None:
        """The driver compiles libraries on several threads at once, but modules only in turn."""
        missing = dict.fromkeys(self._sources[n] for n in numbers if n not in self._handles)
        with Background(thread_count(None)) as threads:
            for loading in [threads.submit(self._load, code) for code in missing]:
                loading.result()

    def _load(self, code: bytes) -> None:
        driver = self._gpu.driver
        with self._gpu.helping():
            library = driver.get("cuLibraryLoadData", code, *(None, None, 0) * 2)
            self._libraries.append(library)
            module = driver.get("cuLibraryGetModule", library)
            for name, number in _ENTRY.findall(code):
                self._handles[int(number)] = driver.get("cuModuleGetFunction", module, name)

    def get(self, number: int, shared_bytes: int) -> int:
        """A loaded kernel, which may then have so much shared memory."""
        handle, driver = self._handles[number], self._gpu.driver
        if shared_bytes > self._shared_limits.get(number, _PLAIN_SHARED_BYTES):
            driver.call("cuFuncSetAttribute", handle, cuda.MAX_DYNAMIC_SHARED_BYTES, shared_bytes)
            self._shared_limits[number] = shared_bytes
        return handle

    def unload(self) -> None:
        for library in self._libraries:
            self._gpu.driver.call("cuLibraryUnload", library)
