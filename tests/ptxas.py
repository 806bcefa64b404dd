"""NVIDIA's assembler, `ptxas`, as a check that a module is valid PTX and fits in registers."""

import os
import re
import subprocess
import tempfile
from functools import cache
from importlib.metadata import files
from pathlib import Path


@cache
def _program():
    """The one from the package nvidia-cuda-nvcc."""
    return next(
        str(each.locate()) for each in files("nvidia-cuda-nvcc") or () if each.name == "ptxas"
    )


@cache
def assemble(ptx):
    """Returns the assembler's report of each kernel's registers and spills."""
    target = re.findall(r"^\.target (\w+)", ptx, re.M)[0]
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "module.ptx")).write_text(ptx)
        command = [_program(), "--verbose", f"-arch={target}", "-o", os.devnull, str(path)]
        done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stderr


def assert_no_spills(reports):
    """Nor may a kernel keep anything on its stack, or have its `wgmma` run one by one."""
    for report in reports:
        assert set(re.findall(r"(\d+) bytes (?:spill|stack)", report)) == {"0"}, report
        assert "serialized" not in report, report
