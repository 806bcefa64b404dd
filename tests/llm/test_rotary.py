"""Rotary angles against those of transformers."""

import numpy as np
import pytest
import torch
from language_models import LLAMA3, ORIGINAL, longrope, rope, save_folder, tiny_model

from tensel.llm.sources import read_checkpoint

SCALINGS = {
    "default": rope("default"),
    "linear": rope("linear", factor=3.0),
    "llama3": LLAMA3,
    "yarn": rope("yarn", factor=4.0, **ORIGINAL),
    "yarn-options": rope(
        "yarn", factor=6.0, beta_fast=16, truncate=False, mscale=2.0, mscale_all_dim=1.0, **ORIGINAL
    ),
    "yarn-amplitude": rope("yarn", factor=4.0, attention_factor=1.5, **ORIGINAL),
    "longrope": longrope(64),
    "dynamic": {**rope("dynamic", factor=3.0), "max_position_embeddings": 24},
}


@pytest.mark.parametrize("name", SCALINGS)
def test_angles_round_as_in_transformers(name, tmp_path):
    model = tiny_model("llama", head_dim=128, **SCALINGS[name])
    [rotation] = read_checkpoint(save_folder(model, tmp_path)).rotations
    for length in 24, 25, 3000:
        positions = np.arange(length)
        expected = model.model.rotary_emb(torch.zeros(1), torch.from_numpy(positions)[None])
        for ours, theirs in zip(
            rotation(positions, np.full(length, length)), expected, strict=True
        ):
            assert ours.dtype == np.float32
            # Exact angles would be 1e-4 away. For a few pairs of some other bases, the power of
            # PyTorch's vector library is not correctly rounded, and is that far from ours.
            np.testing.assert_allclose(ours, theirs[0, :, :64], rtol=0, atol=2e-5)


@pytest.mark.parametrize("name", ["longrope", "dynamic"])
def test_each_sequence_of_a_batch_is_scaled_for_its_own_length(name, tmp_path):
    model = tiny_model("llama", head_dim=128, **SCALINGS[name])
    [rotation] = read_checkpoint(save_folder(model, tmp_path)).rotations
    positions, lengths = np.array([9, 9, 9]), np.array([10, 40, 60])
    alone = [rotation(positions[:1], lengths[at : at + 1]) for at in range(3)]
    np.testing.assert_array_equal(rotation(positions, lengths), np.concatenate(alone, axis=1))


@pytest.mark.parametrize(
    ("scaling", "context"),
    [(rope("yarn", factor=4.0, **ORIGINAL), 4096), (rope("dynamic", factor=2.0), 2048)],
)
def test_a_scaling_extends_the_stated_context(scaling, context, tmp_path):
    model = tiny_model("llama", max_position_embeddings=1024, **scaling)
    assert read_checkpoint(save_folder(model, tmp_path)).context == context
