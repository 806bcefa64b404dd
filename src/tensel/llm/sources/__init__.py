"""Finds and reads a language model: a folder of safetensors or a GGUF file. Needs no compiler."""

from tensel.llm.sources.gguf_header import read_gguf_metadata
from tensel.llm.sources.location import locate
from tensel.llm.sources.reading import read_checkpoint

__all__ = ["locate", "read_checkpoint", "read_gguf_metadata"]
