import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest

from tensel.cli import main


def test_the_version_is_the_package_s(succeeds):
    assert succeeds("--version") == f"tensel {metadata.version('tensel')}\n"


@pytest.mark.parametrize("command", [[], *([name] for name in main.commands)])
def test_help_imports_nothing_of_the_compiler(command):
    arguments = [sys.executable, "-X", "importtime", "-m", "tensel", *command, "--help"]
    done = subprocess.run(arguments, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.stdout.startswith("Usage: tensel")
    assert "tensel.cli" in imported
    assert not imported & {"tensel.ir", "tensel.runtime", "llvmlite", "numpy", "onnx"}


@pytest.mark.parametrize("command", ["compile", "run", "bench", "show"])
class TestEveryCommandOnAModel:
    def test_names_a_missing_file(self, command, fails):
        assert "absent.onnx" in fails(command, "absent.onnx", status=2)

    def test_gives_one_line_for_a_file_that_is_not_onnx(self, command, fails):
        Path("[bold]notes[red].onnx").write_text("These are my notes.\n")
        message = fails(command, "[bold]notes[red].onnx")
        assert "[bold]notes[red].onnx" in message
        assert message.count("\n") == 1

    @pytest.mark.parametrize("size", ["n", "n=", "=3", "n=-1", "n=1.5", "n=²"])
    def test_refuses_a_malformed_size(self, command, size, fails, difference):
        assert "NAME=SIZE" in fails(command, difference(), "--shape", size, status=2)

    def test_refuses_two_sizes_for_a_symbol(self, command, fails, difference):
        assert "two sizes" in fails(command, difference(), "--shape=n=1", "--shape=n=2", status=2)

    def test_names_an_unknown_symbol(self, command, fails, difference):
        assert "bacth" in fails(command, difference(), "--shape", "bacth=1")


def test_no_threads_is_refused(fails):
    assert "--threads" in fails("demo", "--threads", "0", status=2)
