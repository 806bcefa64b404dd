"""Runs Windows' Python under Wine, on this checkout: `python -m wine -m tensel demo`.

The first run installs Python from conda-forge with micromamba, and the Windows wheels with pip.
"""

import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

from tensel.runtime.platform.files import user_cache_folder

ROOT = Path(__file__).parents[1]
HOME = user_cache_folder() / "tensel" / "windows"
PYTHON_VERSION = "3.12"
FOR_TESTS = ["colorama", "mpmath", "onnxruntime", "pytest", "huggingface_hub"]

# Python uses these where they exist, and Wine has only stubs of them, which end the process.
CUSTOMIZATION = """import _winapi, sys
del _winapi.CopyFile2
sys.modules["_wmi"] = None
"""


def _environment():
    return os.environ | {
        "WINEPREFIX": str(HOME / "prefix"),
        "WINEDEBUG": "-all",
        "WINEDLLOVERRIDES": "winedbg.exe=d",  # Or a crash would wait for a debugger for ever.
    }


def _install(requirements):
    shutil.rmtree(HOME, ignore_errors=True)
    python, packages = HOME / "python", HOME / "python/Lib/site-packages"
    conda = f"create --yes --quiet --platform win-64 --channel conda-forge python={PYTHON_VERSION}"
    subprocess.run(["micromamba", *conda.split(), "--prefix", python], check=True)
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--upgrade", "--no-compile"]
    pip += ["--no-warn-conflicts", "--only-binary=:all:", "--platform=win_amd64"]
    pip += [f"--python-version={PYTHON_VERSION}", "--target", packages]
    subprocess.run([*pip, *requirements], check=True)
    (packages / "sitecustomize.py").write_text(CUSTOMIZATION, "utf-8")
    configure = ["wine", "winecfg", "-v", "win10"]
    subprocess.run(configure, env=_environment(), input=b"", capture_output=True, check=True)


def main(arguments):
    for name in ("wine", "micromamba"):
        if not shutil.which(name):
            sys.exit(f"{name} is not on the PATH")
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    requirements, record = project["dependencies"] + FOR_TESTS, HOME / "installed.txt"
    wanted = "\n".join([PYTHON_VERSION, *requirements, CUSTOMIZATION])
    if not record.exists() or record.read_text("utf-8") != wanted:
        _install(requirements)
        record.write_text(wanted, "utf-8")
    environment = _environment() | {"PYTHONPATH": f"Z:{ROOT / 'src'};Z:{ROOT / 'tests'}"}
    # Microsoft's C library comes with Python. Wine's own lacks functions that NumPy calls.
    environment["WINEDLLOVERRIDES"] += ";ucrtbase=n"
    # A timeout that Linux's sockets take may be too long for those of Windows.
    environment["HF_HUB_ETAG_TIMEOUT"] = "600"
    environment["HF_HUB_DISABLE_SYMLINKS"] = "1"  # Wine reports success, and makes no link.
    # Under Wine, Python cannot start on a terminal or a file: each stream must be a pipe.
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    command = ["wine", HOME / "python/python.exe", *arguments]
    with subprocess.Popen(command, env=environment, bufsize=0, **pipes) as process:
        process.stdin.close()
        with open(sys.stdout.fileno(), "wb", buffering=0, closefd=False) as output:
            shutil.copyfileobj(process.stdout, output)
    return process.returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
