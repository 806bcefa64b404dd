"""Language models: load a checkpoint or a GGUF file, and generate text."""
