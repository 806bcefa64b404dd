"""TVM's conveniences for pytest, which run a test on each target. They need no plugin."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tensel.runtime.module import enabled
from tensel.runtime.values.tensor import Device, device
from tensel.target import Target

Test = Callable[..., Any]

_TARGETS = "llvm", "cuda"


def device_enabled(target: str | Target) -> bool:
    """Whether this machine can run code for the target."""
    return enabled(str(target))


def enabled_targets() -> list[tuple[str, Device]]:
    """Each target that this machine can run, with its device."""
    return [(target, device(target)) for target in _TARGETS if device_enabled(target)]


def parametrize_targets(*targets: Any) -> Any:
    """Runs a test with each target as `target`, and its device as `dev`. Others are skipped.

    As a bare decorator, it takes every target that this machine can run.
    """
    import pytest

    def decorate(test: Test, chosen: Sequence[str]) -> Test:
        names = [name for name in ("target", "dev") if name in inspect.signature(test).parameters]

        def case(target: str) -> Any:
            is_here = device_enabled(target)
            values = {"target": target, "dev": device(target) if is_here else None}
            skip = pytest.mark.skipif(not is_here, reason=f"{target} cannot run here")
            return pytest.param(*(values[name] for name in names), marks=skip, id=str(target))

        return pytest.mark.parametrize(names, [case(target) for target in chosen])(test)

    is_bare = len(targets) == 1 and callable(targets[0])
    chosen = targets if targets and not is_bare else [name for name, _ in enabled_targets()]
    return decorate(targets[0], chosen) if is_bare else lambda test: decorate(test, chosen)


def parameter(*values: Any, ids: Any = None, by_dict: Mapping[str, Any] | None = None) -> Any:
    """A fixture that takes each of the values in turn. `by_dict` gives them by their ids."""
    import pytest

    if by_dict is not None:
        values, ids = tuple(by_dict.values()), list(by_dict)

    def value(*_instance: object, request: Any) -> Any:
        return request.param

    return pytest.fixture(value, params=values, ids=ids)


def fixture(func: Test | None = None, *, cache_return_value: bool = False) -> Any:
    """`pytest.fixture`. Nothing is cached, so each test gets a value of its own."""
    import pytest

    return pytest.fixture if func is None else pytest.fixture(func)


def requires_cuda(test: Test) -> Test:
    """Skips the test where there is no NVIDIA GPU."""
    import pytest

    return pytest.mark.skipif(not device_enabled("cuda"), reason="it needs an NVIDIA GPU")(test)


def requires_llvm(test: Test) -> Test:
    """The test itself: Tensel always has LLVM."""
    return test


def uses_gpu(test: Test) -> Test:
    """The test itself, which is to use a GPU only if there is one."""
    return test


requires_gpu = requires_cuda
