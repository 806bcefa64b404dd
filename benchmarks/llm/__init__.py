"""Language models in GGUF files, raced against llama.cpp."""
