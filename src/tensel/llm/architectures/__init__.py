"""The decoders that Tensel knows. Each file says what differs from Llama."""

from tensel.llm.architectures.llama import Llama

# By the `model_type` of transformers.
ARCHITECTURES: dict[str, type[Llama]] = {"llama": Llama, "mistral": Llama}
