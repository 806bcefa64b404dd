"""The command that races Tensel against PyTorch on a GPU. Nothing is downloaded."""

import os
import tempfile
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from typing import Any

import click
import numpy as np

from benchmarks import options, report
from benchmarks.engines import LOSSY, TENSEL, Engine
from benchmarks.exports import Export
from benchmarks.race import Result, race
from benchmarks.suite import ENCODER, SUITE, Arrays, Entry, normal, tokens

_DEVICE = "cuda:0"
_MINILM = Export(
    "sentence-transformers/all-MiniLM-L6-v2",
    "BertModel",
    ENCODER,
    {"hidden_size": 384, "intermediate_size": 1536, "num_hidden_layers": 6},
)


@dataclass(frozen=True)
class Case:
    """A network with seeded weights, or with none a matmul, and what makes its inputs."""

    network: Export | None
    inputs: Callable[[], Arrays]

    def module(self) -> Any:
        import torch

        class Matmul(torch.nn.Module):
            def forward(self, a: Any, b: Any) -> Any:
                return torch.mm(a, b)

        return self.network.module(seeded=True) if self.network else Matmul().eval()


def _text(network: Any, batch: int) -> Case:
    return Case(network, partial(_token_ids, batch))


def _token_ids(batch: int) -> Arrays:
    (make,) = tokens(ENCODER, 30522, (batch, 128)).values()
    return make()


def _images(network: Any, batch: int) -> Case:
    return Case(network, partial(normal, network.inputs, (batch, 3, 224, 224)))


CASES = {
    "MiniLM-1": _text(_MINILM, 1),
    "BERT-1": _text(SUITE["BERT"].path, 1),
    "ResNet-50-1": _images(SUITE["ResNet-50"].path, 1),
    "BERT-32": _text(SUITE["BERT"].path, 32),
    "ResNet-50-32": _images(SUITE["ResNet-50"].path, 32),
    "ViT-32": _images(SUITE["ViT"].path, 32),
    **{f"matmul-{n}": Case(None, partial(normal, ("a", "b"), (n, n))) for n in (4096, 8192)},
}


@dataclass(frozen=True)
class _Resident:
    """An engine's call on inputs that are on the GPU already. It ends when the GPU has finished."""

    run: Callable[[], Any]

    def __call__(self, _inputs: Arrays) -> list[np.ndarray]:
        import torch

        result = self.run()
        on_host = result.cpu().float() if isinstance(result, torch.Tensor) else result
        return [np.asarray(on_host.numpy(), np.float32)]

    def times(self, _inputs: Arrays, seconds: float, at_least: int) -> list[float]:
        times: list[float] = []
        deadline = time.perf_counter() + seconds
        while len(times) < at_least or time.perf_counter() < deadline:
            start = time.perf_counter()
            self.run()
            times.append(time.perf_counter() - start)
        return times


def _prepare(case: Case, dtype_name: str, folder: str) -> tuple[Any, tuple[Any, ...]]:
    """The module and its inputs on the GPU, in a process that has no cached code of any engine."""
    os.environ["TORCHINDUCTOR_FORCE_DISABLE_CACHES"] = os.environ["CUDA_CACHE_DISABLE"] = "1"
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = os.environ["TRITON_CACHE_DIR"] = folder
    os.environ["TENSEL_CACHE_MB"] = "0"
    import torch

    torch.set_grad_enabled(False)
    torch.backends.cudnn.allow_tf32 = False  # Or the reference would not be float32.
    warnings.filterwarnings("error", "Tensel leaves")  # Or PyTorch would run under Tensel's name.
    dtype = getattr(torch, dtype_name)
    tensors = map(torch.from_numpy, case.inputs().values())
    inputs = tuple((x.to(dtype) if x.is_floating_point() else x).to(_DEVICE) for x in tensors)
    module = case.module().to(dtype).to(_DEVICE)
    torch.cuda.synchronize()
    return module, inputs


def _prepare_onnx(case: Case, dtype_name: str, folder: str) -> tuple[str, tuple[Any, ...]]:
    """Opset 22 is the first whose convolution takes bfloat16."""
    import torch

    module, inputs = _prepare(case, dtype_name, folder)
    path, examples = f"{folder}/model.onnx", tuple(x.cpu() for x in inputs)
    torch.onnx.export(module.cpu(), examples, path, opset_version=22, verbose=False)
    return path, inputs


def _after_first_result(run: Callable[[], Any]) -> _Resident:
    """A load ends with one call, so its time is the time to the first result."""
    run()
    return _Resident(run)


def _pytorch(prepared: Any, _threads: int, **compiling: Any) -> _Resident:
    import torch

    module, inputs = prepared
    function = torch.compile(module, **compiling) if compiling else module

    def run() -> Any:
        result = function(*inputs)
        torch.cuda.synchronize()
        return result

    return _after_first_result(run)


def _tensel(prepared: Any, _threads: int) -> _Resident:
    """For a module, which is exported first, or for an ONNX file."""
    import torch

    import tensel
    from tensel.runtime.cuda.tensor import to_gpu
    from tensel.runtime.values.torch_tensors import on_host

    source, inputs = prepared
    if not isinstance(source, str):
        source = torch.export.export(source, inputs)
    model, resident = tensel.compile(source, "cuda"), [to_gpu(on_host(x)) for x in inputs]
    by_name = {spec.name: each for spec, each in zip(model.inputs, resident, strict=True)}
    return _after_first_result(lambda: next(iter(model.run(by_name).values())))


# The ways into Tensel, each with the functions that load and prepare.
ROUTES = {
    "export": (_tensel, _prepare),
    "backend": (partial(_pytorch, backend="tensel", options={"freezing": True}), _prepare),
    "onnx": (_tensel, _prepare_onnx),
}


def engines_for(case: Case, routes: Sequence[str]) -> list[Engine]:
    """The reference, the peer, and Tensel by each route."""

    def in_bfloat16(name: str, package: str, load: Any, prepare: Any = _prepare) -> Engine:
        return Engine(name, package, load, partial(prepare, case, "bfloat16"), tolerance=LOSSY)

    if case.network:
        peer = in_bfloat16("torch.compile", "torch", partial(_pytorch, mode="reduce-overhead"))
    else:
        peer = in_bfloat16("cuBLAS", "torch", _pytorch)
    return [
        Engine("float32 eager", "torch", _pytorch, partial(_prepare, case, "float32")),
        peer,
        *(in_bfloat16(f"Tensel {route}", "tensel", *ROUTES[route]) for route in routes),
    ]


def _gpu_and_pytorch() -> str:
    if not find_spec("torch"):
        raise click.ClickException("This needs PyTorch, in a build for CUDA")
    import torch

    if not torch.cuda.is_available():
        raise click.ClickException(f"PyTorch {torch.__version__} finds no GPU")
    return f"{torch.cuda.get_device_name(0)}, PyTorch {torch.__version__}"


def _table(name: str, results: dict[str, Result]) -> str:
    _, (peer, theirs), *_ = results.items()
    return report.table(
        [name, "Median, ms", f"Speed over {peer}", "First result, s", "Largest relative error"],
        (
            [
                engine,
                f"{own.seconds[name] * 1e3:.3f}",
                f"{theirs.seconds[name] / own.seconds[name]:.3f}",
                f"{own.load_seconds:.2f}",
                f"{own.error:.1e}",
            ]
            for engine, own in results.items()
        ),
    )


@click.command()
@options.models(among=CASES)
@click.option(
    "--route",
    "routes",
    type=click.Choice(list(ROUTES)),
    multiple=True,
    default=["export", "backend"],
    help="A way into Tensel. May be repeated.",
)
@options.rounds
@options.seconds
def gpu(models: list[str], routes: Sequence[str], rounds: int, seconds: float) -> None:
    """Race Tensel on a GPU against torch.compile with CUDA graphs, and against cuBLAS."""
    click.echo(f"Machine: {_gpu_and_pytorch()}; {report.machine()}.")
    click.echo(f"Tensel {TENSEL.version}. Bfloat16, {rounds} rounds of {seconds:g} s.")
    failed = []
    # A run may be cut short, so each table is printed at once, and a failure ends only its case.
    for name in models:
        engines = engines_for(CASES[name], list(dict.fromkeys(routes)))
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            # Each engine makes the inputs itself, so that none are sent to it with each request.
            entry = Entry(partial(str, folder), {name: dict})
            try:
                results = race(entry, engines, threads=1, rounds=rounds, seconds=seconds)
            except click.ClickException as error:
                error.show()
                failed.append(name)
            else:
                click.echo("\n" + _table(name, results))
    if failed:
        raise click.ClickException(f"no result for {', '.join(failed)}")
