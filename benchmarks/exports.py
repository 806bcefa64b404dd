"""Models of `transformers`, exported to ONNX on first use and kept in the user's cache folder."""

import multiprocessing
import os
import shutil
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "tensel", "benchmarks")


# The shape of each input, with a name for each symbolic dimension.
_SHAPES: dict[str, tuple[int | str, ...]] = {
    "input_ids": ("batch", "length"),
    "attention_mask": ("batch", "length"),
    "token_type_ids": ("batch", "length"),
    "decoder_input_ids": ("batch", "steps"),
    "pixel_values": ("batch", 3, 224, 224),
}
# A symbol's size in the example that is traced, and its largest.
_SYMBOLS = {
    "batch": (2, None),
    "length": (9, 512),
    "steps": (5, 448),
    "height": (320, None),
    "width": (416, None),
}


@dataclass(frozen=True)
class Export:
    """A repository of Hugging Face, the class that loads it, and its inputs. Calling gives a path.

    `settings` are where its configuration differs from the class's default one, and `shapes` where
    its inputs differ from the usual. `part` names a submodule to export alone. Without `dynamo`,
    PyTorch's older exporter traces it. `attention` is for a model that does not export with the
    default implementation.
    """

    repository: str
    architecture: str
    inputs: tuple[str, ...]
    settings: dict[str, Any] = field(default_factory=dict)
    shapes: dict[str, tuple[int | str, ...]] = field(default_factory=dict)
    part: str = ""
    dynamo: bool = True
    attention: str | None = None

    @property
    def _folder(self) -> Path:
        words = [*self.repository.split("/"), self.part, "" if self.dynamo else "traced"]
        return cache_folder() / "--".join(filter(None, words))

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

        model = self._seeded(kind) if seeded else self._published(kind)
        return FirstOutput(model.get_submodule(self.part)).eval()

    def _published(self, kind: Any) -> Any:
        settings = {"dtype": "float32", "attn_implementation": self.attention}
        return kind.from_pretrained(self.repository, **settings)

    def examples(self) -> tuple[tuple[Any, ...], tuple[dict[int, Any], ...]]:
        """Inputs to trace with, and their symbolic dimensions as `torch.export` takes them."""
        import torch

        dims = {name: torch.export.Dim(name, max=most) for name, (_, most) in _SYMBOLS.items()}
        tensors, symbols = [], []
        for name in self.inputs:
            shape = (_SHAPES | self.shapes)[name]
            sizes = [_SYMBOLS[dim][0] if isinstance(dim, str) else dim for dim in shape]
            is_text = name.endswith(("ids", "mask"))
            tensors.append(torch.ones(sizes, dtype=torch.int64) if is_text else torch.randn(sizes))
            symbols.append({axis: dims[d] for axis, d in enumerate(shape) if isinstance(d, str)})
        return tuple(tensors), tuple(symbols)

    def program(self) -> Any:
        """What `torch.export` makes of the module, with the same symbolic sizes."""
        import torch

        examples, symbols = self.examples()
        return torch.export.export(self.module(self.is_seeded), examples, dynamic_shapes=(symbols,))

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
        examples, symbols = self.examples()
        names = ({axis: dim.__name__ for axis, dim in each.items()} for each in symbols)
        axes = {"dynamic_axes": dict(zip(self.inputs, names, strict=True))}
        cache_folder().mkdir(parents=True, exist_ok=True)
        unfinished = Path(tempfile.mkdtemp(dir=cache_folder()))
        try:
            torch.onnx.export(
                module,
                examples,
                unfinished / "model.onnx",
                input_names=list(self.inputs),
                dynamo=self.dynamo,
                verbose=False,
                **({"dynamic_shapes": (symbols,)} if self.dynamo else axes),
            )
            if seeded:
                (unfinished / "seeded").touch()
            unfinished.rename(self._folder)
        finally:
            shutil.rmtree(unfinished, ignore_errors=True)


def written_once(name: str, write: Callable[..., None], *arguments: Any) -> Callable[[], str]:
    """Gives the path of a model, which `write(path, *arguments)` makes in a process of its own."""

    def path() -> str:
        if not (file := cache_folder() / f"{name}.onnx").exists():
            require_pytorch(f"Exporting {name}")
            file.parent.mkdir(parents=True, exist_ok=True)
            unfinished = file.with_suffix(".part")
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as apart:
                apart.submit(write, unfinished, *arguments).result()
            unfinished.rename(file)
        return str(file)

    return path


def require_pytorch(purpose: str) -> None:
    if missing := [name for name in ("torch", "transformers", "onnxscript") if not find_spec(name)]:
        raise click.ClickException(f"{purpose} needs {', '.join(missing)}: pip install '.[bench]'")
