"""Presents the experts of a layer as three stacks, however a file stores them."""

from __future__ import annotations

import re
from pathlib import Path

from tensel.error import ModelError
from tensel.llm.checkpoint import StoredTensor
from tensel.llm.sources.stored_tensors import half_of_each, stack

_OF_ONE_EXPERT = re.compile(r"(.*\.experts)\.\d+\.(\w+\.weight)")


def stack_experts(tensors: dict[str, StoredTensor], experts: int, origin: Path) -> None:
    """Leaves in `tensors` the weights of experts.gate_proj, up_proj and down_proj."""
    for name in list(tensors):
        one = _OF_ONE_EXPERT.fullmatch(name)
        if one and f"{one[1]}.{one[2]}" not in tensors:
            names = [f"{one[1]}.{expert}.{one[2]}" for expert in range(experts)]
            for each in names:
                if each not in tensors:
                    raise ModelError(f"{origin} lacks the tensor {each}")
                if tensors[each][:2] != tensors[name][:2]:
                    raise ModelError(f"{origin}: {each} and {name} differ in type or shape")
            tensors[f"{one[1]}.{one[2]}"] = stack([tensors.pop(each) for each in names])
        elif name.endswith(".experts.gate_up_proj.weight"):
            fused = tensors.pop(name)
            if len(fused.shape) != 3 or fused.shape[1] % 2:
                raise ModelError(f"{origin}: the tensor {name} has the invalid shape {fused.shape}")
            for half, projection in enumerate(("gate_proj", "up_proj")):
                tensors[name.replace("gate_up_proj", projection)] = half_of_each(fused, half)
