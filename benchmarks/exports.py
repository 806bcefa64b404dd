"""Models of `transformers`, exported to ONNX on first use and kept in the user's cache folder."""

import multiprocessing
import os
import shutil
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "tensel", "benchmarks")


@dataclass(frozen=True)
class Export:
    """A repository of Hugging Face, the class that loads it, and its inputs. Calling gives a path.

    `settings` are where its configuration differs from the class's default one.
    """

    repository: str
    architecture: str
    inputs: tuple[str, ...]
    settings: dict[str, Any] = field(default_factory=dict)

    @property
    def _folder(self) -> Path:
        return cache_folder() / self.repository.replace("/", "--")

    @property
    def is_seeded(self) -> bool:
        """Whether the exported file has made-up weights, as the real ones could not be had."""
        return (self._folder / "seeded").exists()

    def __call__(self) -> str:
        if not self._folder.exists():
            require_pytorch(f"Exporting {self.repository}")
            click.echo(f"Exporting {self.repository} to {self._folder}", err=True)
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as apart:
                apart.submit(self._export).result()
        return str(self._folder / "model.onnx")

    def module(self, seeded: bool) -> Any:
        """The PyTorch module, which takes the inputs by position and gives the first output."""
        import torch
        import transformers

        kind, names = getattr(transformers, self.architecture), self.inputs

        class FirstOutput(torch.nn.Module):
            def __init__(self, model: Any) -> None:
                super().__init__()
                self.model, model.config.use_cache = model, False

            def forward(self, *inputs: Any) -> Any:
                return self.model(**dict(zip(names, inputs, strict=True)))[0]

        model = self._seeded(kind) if seeded else kind.from_pretrained(self.repository)
        return FirstOutput(model).eval()

    def _seeded(self, kind: Any) -> Any:
        """Batch norms get the statistics of random images, or the signal would die out."""
        import torch

        torch.manual_seed(0)
        model = kind(kind.config_class(**self.settings))
        norms = [each for each in model.modules() if isinstance(each, torch.nn.BatchNorm2d)]
        for norm in norms:
            norm.momentum = None  # a plain average
            torch.nn.init.uniform_(norm.weight, 0.5, 1.0)
            torch.nn.init.uniform_(norm.bias, 0.0, 1.0)
        if norms:
            with torch.no_grad():
                model.train()(torch.randn(8, 3, 224, 224))
        return model

    def _export(self) -> None:
        import torch

        try:
            module, seeded = self.module(seeded=False), False
        except OSError:
            module, seeded = self.module(seeded=True), True
        batch, length = torch.export.Dim("batch"), torch.export.Dim("length", max=512)
        if self.inputs == ("pixel_values",):
            examples, symbols = [torch.randn(2, 3, 224, 224)], {0: batch}
        else:
            examples = [torch.ones(2, 9, dtype=torch.int64) for _ in self.inputs]
            symbols = {0: batch, 1: length}
        cache_folder().mkdir(parents=True, exist_ok=True)
        unfinished = Path(tempfile.mkdtemp(dir=cache_folder()))
        try:
            torch.onnx.export(
                module,
                tuple(examples),
                unfinished / "model.onnx",
                input_names=self.inputs,
                dynamo=True,
                dynamic_shapes=((symbols,) * len(examples),),
                verbose=False,
            )
            if seeded:
                (unfinished / "seeded").touch()
            unfinished.rename(self._folder)
        finally:
            shutil.rmtree(unfinished, ignore_errors=True)


def require_pytorch(purpose: str) -> None:
    if missing := [name for name in ("torch", "transformers", "onnxscript") if not find_spec(name)]:
        raise click.ClickException(f"{purpose} needs {', '.join(missing)}: pip install '.[bench]'")
