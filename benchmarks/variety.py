"""Models of other kinds than the suite's: speech, translation, detection, and the classics."""

import re
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from benchmarks import light
from benchmarks.exports import Export
from benchmarks.suite import Arrays, Entry, normal, on_hub, tokens


class _Detr(Export):
    """The published backbone needs `timm`, so its weights go into the ResNet of `transformers`."""

    _RENAMES = (
        (r"model\.conv1\.", "model.embedder.embedder.convolution."),
        (r"model\.bn1\.", "model.embedder.embedder.normalization."),
        (r"model\.layer(\d)\.", lambda m: f"model.encoder.stages.{int(m[1]) - 1}.layers."),
        (r"\.conv(\d)\.", lambda m: f".layer.{int(m[1]) - 1}.convolution."),
        (r"\.bn(\d)\.", lambda m: f".layer.{int(m[1]) - 1}.normalization."),
        (r"\.downsample\.0\.", ".shortcut.convolution."),
        (r"\.downsample\.1\.", ".shortcut.normalization."),
    )

    def _published(self, kind: Any) -> Any:
        from safetensors.torch import load_file
        from transformers import ResNetConfig

        weights = {}
        for name, tensor in load_file(on_hub(self.repository, "model.safetensors")()).items():
            for old, new in self._RENAMES if ".backbone." in name else ():
                name = re.sub(old, new, name)
            weights[name] = tensor
        backbone = ResNetConfig(out_features=["stage4"])
        config = kind.config_class(backbone_config=backbone, **self.settings)
        model, report = kind.from_pretrained(
            None, config=config, state_dict=weights, output_loading_info=True
        )
        assert not report["missing_keys"], report
        return model


def _ids(vocabulary: int, *size: int) -> np.ndarray:
    return np.random.default_rng(0).integers(1, vocabulary, size=size)


def _transcribing(batch: int, steps: int) -> Arrays:
    heard = normal(["encoder_hidden_states"], (batch, 1500, 384))
    ids = _ids(50257, batch, steps)
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), **heard}


def _translating(batch: int, length: int, steps: int) -> Arrays:
    mask = np.ones((batch, length), np.int64)
    mask[1:, length // 2 :] = 0
    ids, written = _ids(32000, batch, length), _ids(32000, batch, steps)
    return {"input_ids": ids, "attention_mask": mask, "decoder_input_ids": written}


def _speaking(length: int) -> Arrays:
    """The scales are of the sound's noise, of the durations, and of the durations' noise."""
    scales = np.array([0, 1, 0], np.float32)
    return {"input": _ids(130, 1, length), "input_lengths": np.array([length]), "scales": scales}


def _image(model: str, *shape: int) -> Arrays:
    return normal([light.input_name(model)], shape)


def _cases(make: Any, *sizes: tuple[int, ...]) -> dict[str, Any]:
    return {"x".join(map(str, size)): partial(make, *size) for size in sizes}


_WHISPER = partial(Export, "openai/whisper-tiny", "WhisperModel")
_EXPORTS = {
    "Whisper-encoder": (
        _WHISPER(
            ("input_features",), shapes={"input_features": ("batch", 80, 3000)}, part="encoder"
        ),
        _cases(
            lambda *shape: normal(["input_features"], shape), *((n, 80, 3000) for n in (1, 2, 3))
        ),
    ),
    "Whisper-decoder": (
        _WHISPER(
            ("input_ids", "attention_mask", "encoder_hidden_states"),
            shapes={
                "input_ids": ("batch", "steps"),
                "attention_mask": ("batch", "steps"),
                "encoder_hidden_states": ("batch", 1500, 384),
            },
            part="decoder",
        ),
        _cases(_transcribing, (1, 1), (1, 37), (3, 10)),
    ),
    "T5": (
        Export(
            "google-t5/t5-small",
            "T5ForConditionalGeneration",
            ("input_ids", "attention_mask", "decoder_input_ids"),
            attention="eager",
        ),
        _cases(_translating, (1, 16, 1), (1, 128, 32), (4, 50, 21)),
    ),
    "DETR": (
        _Detr(
            "facebook/detr-resnet-50",
            "DetrForObjectDetection",
            ("pixel_values",),
            {"num_labels": 91},
            {"pixel_values": ("batch", 3, "height", "width")},
        ),
        _cases(
            lambda *shape: normal(["pixel_values"], shape),
            (1, 3, 224, 224),
            (1, 3, 480, 640),
            (2, 3, 250, 333),
        ),
    ),
}

GPT2 = Entry(
    Export("openai-community/gpt2", "GPT2LMHeadModel", ("input_ids", "attention_mask")),
    tokens(("input_ids", "attention_mask"), 50257, (1, 64)),
)

VARIETY = (
    {
        name + ("" if dynamo else "-traced"): Entry(replace(export, dynamo=dynamo), cases)
        for name, (export, cases) in _EXPORTS.items()
        for dynamo in (True, False)
    }
    | {
        "Piper": Entry(
            on_hub("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
            _cases(_speaking, (11,), (40,), (125,)),
        )
    }
    | {
        label: Entry(
            partial(light.seeded_path, name), _cases(partial(_image, name), (1, 3, 224, 224))
        )
        for label, name in light.NAMES.items()
    }
)
