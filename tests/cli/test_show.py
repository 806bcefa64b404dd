import contextlib
import os
import pty
import re
import subprocess
import sys

import pytest

from tensel import driver
from tensel.cli.show import LANGUAGES

SHOW = [sys.executable, "-m", "tensel", "show"]


def test_every_stage_of_the_driver_is_offered():
    assert tuple(LANGUAGES) == driver.STAGES


@pytest.mark.parametrize(
    ("stage", "mark"),
    [
        ("graph", "subtract"),
        ("fused", "R.function"),
        ("loops", "T.prim_func"),
        ("llvm", "fsub"),
        ("asm", ".text"),
    ],
)
def test_a_piped_stage_is_plain_text(stage, mark, succeeds, difference, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    printed = succeeds("show", difference(), "--stage", stage)
    assert mark in printed
    assert printed == driver.show("model.onnx", stage).rstrip("\n") + "\n"


def test_a_pinned_size_shows(succeeds, difference):
    assert "77" in succeeds("show", difference(), "--shape", "n=77")


def test_a_terminal_gets_the_same_text_in_colour(difference, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "30")
    monkeypatch.delenv("NO_COLOR", raising=False)
    model = difference(shape=["[bold]n[/red]", 3])
    screen, terminal = pty.openpty()
    shown = b""
    with subprocess.Popen([*SHOW, model], stdout=terminal), contextlib.suppress(OSError):
        os.close(terminal)
        while chunk := os.read(screen, 4096):  # Linux ends a terminal with an error
            shown += chunk
    os.close(screen)
    plain, colours = re.subn("\x1b\\[[0-9;]*m", "", shown.decode())
    assert colours
    assert plain.splitlines() == driver.show(model, "graph").rstrip("\n").splitlines()


def test_a_closed_pipe_is_quiet(difference):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*SHOW, difference()], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert done.stderr == b""
