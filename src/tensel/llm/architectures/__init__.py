"""The decoders that Tensel knows. Each file says what differs from Llama."""

from tensel.llm.architectures.gemma3 import Gemma3
from tensel.llm.architectures.llama import Llama
from tensel.llm.architectures.mixtral import Mixtral
from tensel.llm.architectures.phi3 import Phi3
from tensel.llm.architectures.qwen3 import Qwen3, Qwen3Mixture

# By the `model_type` of transformers.
ARCHITECTURES: dict[str, type[Llama]] = {
    "llama": Llama,
    # Its sliding window is in the `Config`.
    "mistral": Llama,
    "mixtral": Mixtral,
    # Its biases are among the weights, and any `Linear` that has one adds it.
    "qwen2": Llama,
    "qwen3": Qwen3,
    "qwen3_moe": Qwen3Mixture,
    "gemma3_text": Gemma3,
    "phi3": Phi3,
}
