"""Reads a checkpoint from either kind of source."""

from __future__ import annotations

import os
from pathlib import Path

from tensel.llm.checkpoint import Checkpoint
from tensel.llm.sources.gguf_checkpoint import read_gguf
from tensel.llm.sources.safetensors_checkpoint import read_folder


def read_checkpoint(path: str | os.PathLike[str]) -> Checkpoint:
    """Reads the configuration and lists the tensors of a folder of safetensors or a GGUF file."""
    path = Path(path).absolute()
    return read_folder(path) if path.is_dir() else read_gguf(path)
