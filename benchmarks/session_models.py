"""Writes the ONNX files of `benchmarks.sessions`. It is imported only to do so."""

from pathlib import Path
from typing import Any

import numpy as np


def trees(path: Path, kind: str, features: int) -> None:
    """A pipeline that ends in 100 trees, as skl2onnx exports it by default."""
    import skl2onnx
    from sklearn import datasets, ensemble, impute, pipeline, preprocessing

    estimator = getattr(ensemble, kind)(n_estimators=100, random_state=0)
    settings = {"n_features": features, "n_informative": features // 2, "random_state": 0}
    if kind.endswith("Classifier"):
        x, y = datasets.make_classification(2000, n_classes=3, **settings)
    else:
        x, y = datasets.make_regression(2000, **settings)
    steps = impute.SimpleImputer(), preprocessing.StandardScaler(), estimator
    fitted = pipeline.make_pipeline(*steps).fit(x, y)
    path.write_bytes(skl2onnx.to_onnx(fitted, x[:1].astype(np.float32)).SerializeToString())


def decoder(path: Path, repository: str) -> None:
    """One step of a language model: tokens and a cache in, logits and the longer cache out."""
    import torch
    import transformers

    class Step(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            kind = transformers.AutoModelForCausalLM
            self.model = kind.from_pretrained(repository, dtype="float32")

        def forward(self, input_ids: Any, attention_mask: Any, past: list[Any]) -> list[Any]:
            cache = transformers.DynamicCache(zip(past[::2], past[1::2], strict=True))
            result = self.model(input_ids, attention_mask=attention_mask, past_key_values=cache)
            return [result.logits, *(x for each in cache.layers for x in (each.keys, each.values))]

    step, ids = Step().eval(), torch.ones(2, 8, dtype=torch.int64)
    with torch.no_grad():
        layers = step.model(ids[:, :5]).past_key_values.layers
    past = [x.contiguous() for each in layers for x in (each.keys, each.values)]
    names = [f"{layer}.{part}" for layer in range(len(layers)) for part in ("key", "value")]
    program = torch.onnx.export(
        step,
        (ids[:, 5:].contiguous(), ids, past),
        input_names=["input_ids", "attention_mask", *(f"past.{name}" for name in names)],
        output_names=["logits", *(f"present.{name}" for name in names)],
        dynamic_shapes=(
            {0: "batch", 1: "length"},
            {0: "batch", 1: "total"},
            [{0: "batch", 2: "past"}] * len(past),
        ),
        verbose=False,
    )
    path.write_bytes(program.model_proto.SerializeToString())
