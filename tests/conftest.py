"""Which tests are slow, and what tests need from outside.

Where that is missing they skip, but in CI they fail.
"""

import gc
import os
import shutil
import sys
from collections import Counter
from unittest import mock

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read when onnxruntime is imported
os.environ["TENSEL_CACHE_MB"] = "0"  # the tests of the cache give it a folder of their own


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    is_here = {"linux": sys.platform == "linux", "windows": sys.platform == "win32"}
    is_here["hardware"] = bool(os.environ.get("TENSEL_TEST_GPU"))
    for mark in (name for name, holds in is_here.items() if not holds):
        config.hook.pytest_deselected(items=[x for x in items if x.get_closest_marker(mark)])
        items[:] = [x for x in items if not x.get_closest_marker(mark)]
    seen = Counter()
    for item in items:
        if item.get_closest_marker("sampled"):
            if seen[item.function] % 4:
                item.add_marker("slow")
            seen[item.function] += 1
    gc.freeze()  # Or each collection of garbage would walk through all of PyTorch.


@pytest.fixture(scope="session")
def missing():
    """`missing(reason)` ends a test that cannot run on this machine."""

    def end(reason):
        if os.environ.get("CI"):
            pytest.fail(f"{reason} (CI skips nothing)", pytrace=False)
        pytest.skip(reason)

    return end


@pytest.fixture(scope="session")
def program(missing):
    """`program(name)` is the path of an outside program."""
    return lambda name: shutil.which(name) or missing(f"{name} is not on the PATH")


@pytest.fixture(scope="session")
def download(missing):
    """`download(repository, file)` is the path of a file from Hugging Face."""

    def fetch(repository, file):
        from huggingface_hub import hf_hub_download

        try:
            return hf_hub_download(repository, file)
        except Exception as error:  # the hub passes on the errors of its HTTP client too
            return missing(f"cannot download {file} of {repository}: {error}")

    return fetch


@pytest.fixture(scope="session")
def minilm_path(download):
    return download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


@pytest.fixture
def own_converters():
    """Forgets the converters and the operators that a test registers."""
    from tensel.frontend.onnx.converters import CONVERTERS
    from tensel.relax.op.definition import OPERATORS

    with mock.patch.dict(CONVERTERS), mock.patch.dict(OPERATORS):
        yield
