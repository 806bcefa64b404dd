"""What tests need from outside. Where it is missing they skip, but in CI they fail."""

import os
import shutil

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read when onnxruntime is imported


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
