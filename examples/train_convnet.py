"""Trains a small convolutional network, written with `nn`, to tell four kinds of stripes apart.

    python examples/train_convnet.py [--compare]

Each step is one native call: the forward pass, the backward pass and Adam. With `--compare`,
PyTorch trains the same network from the same start, and both losses are shown.
"""

import argparse
from collections.abc import Iterator

import numpy as np

import tensel
from tensel import relax
from tensel.relax.frontend import nn
from tensel.relax.training import SetupTrainer, Trainer, loss, optimizer

SIDE, CLASSES, BATCH, LEARNING_RATE = 16, 4, 32, 0.003

Batch = tuple[np.ndarray, np.ndarray]


class Network(nn.Module):
    def __init__(self) -> None:
        self.first = nn.Conv2D(1, 16, 3, padding=1)
        self.norm = nn.GroupNorm(4, 16)
        self.second = nn.Conv2D(16, 32, 3, stride=2, padding=1)
        self.classifier = nn.Linear(32 * (SIDE // 2) ** 2, CLASSES)

    def backbone(self, images: nn.Tensor) -> nn.Tensor:
        x = nn.silu(self.norm(self.first(images)))
        x = nn.silu(self.second(x))
        return self.classifier(x.reshape(images.shape[0], -1))


def batches(count: int, seed: int) -> Iterator[Batch]:
    """Noisy stripes that run in one of four directions, and the number of that direction."""
    random = np.random.default_rng(seed)
    rows, columns = np.indices((SIDE, SIDE))
    for _ in range(count):
        labels = random.integers(CLASSES, size=BATCH)
        angles = (labels * np.pi / CLASSES).reshape(-1, 1, 1, 1)
        phases = random.uniform(0, 2 * np.pi, angles.shape)
        stripes = np.sin(rows * np.cos(angles) + columns * np.sin(angles) + phases)
        yield (stripes + random.normal(0, 2, stripes.shape)).astype(np.float32), labels


def initial_weights(network: Network) -> dict[str, np.ndarray]:
    random, weights = np.random.default_rng(0), {}
    for name, parameter in network.named_parameters():
        shape = tuple(map(int, parameter.shape))
        spread = np.prod(shape[1:]) ** -0.5 if len(shape) > 1 else 0
        weights[name] = random.normal(name == "norm.weight", spread, shape).astype(np.float32)
    return weights


def new_trainer(network: Network) -> Trainer:
    """The batch size stays symbolic, so the last batch of an epoch may be shorter."""
    images = nn.spec.Tensor(["batch", 1, SIDE, SIDE], "float32")
    module, parameters = network.export_tvm({"backbone": {"images": images}})
    module = module.with_attrs({"param_num": len(parameters), "state_num": 0})
    logits = module["backbone"].ret_struct_info
    labels = relax.TensorStructInfo([logits.shape[0]], "int64")
    setup = SetupTrainer(loss.CrossEntropyLoss(), optimizer.Adam(LEARNING_RATE), [logits, labels])
    module = setup(module)
    return Trainer(module, relax.VirtualMachine(tensel.compile(module)), tensel.cpu())


def losses_in_pytorch(weights: dict[str, np.ndarray], data: list[Batch]) -> Iterator[float]:
    import torch
    from torch.nn import functional

    w = {name: torch.tensor(array, requires_grad=True) for name, array in weights.items()}
    adam = torch.optim.Adam(w.values(), LEARNING_RATE)
    for images, labels in data:
        x = functional.conv2d(torch.tensor(images), w["first.weight"], w["first.bias"], 1, 1)
        x = functional.silu(functional.group_norm(x, 4, w["norm.weight"], w["norm.bias"]))
        x = functional.silu(functional.conv2d(x, w["second.weight"], w["second.bias"], 2, 1))
        logits = functional.linear(x.flatten(1), w["classifier.weight"], w["classifier.bias"])
        found = functional.cross_entropy(logits, torch.tensor(labels))
        adam.zero_grad()
        found.backward()
        adam.step()
        yield found.item()


def train(data: list[Batch]) -> tuple[Trainer, list[float]]:
    trainer = new_trainer(network := Network())
    trainer.load_params(initial_weights(network))
    return trainer, [float(trainer.update(images, labels)) for images, labels in data]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--compare", action="store_true", help="train in PyTorch too")
    options, data = parser.parse_args(), list(batches(100, seed=1))
    trainer, losses = train(data)
    columns = {"Tensel": losses}
    if options.compare:
        columns["PyTorch"] = list(losses_in_pytorch(initial_weights(Network()), data))
    print("step", *(f"{name:>9}" for name in columns))
    for step in 0, *range(9, len(data), 10):
        print(f"{step + 1:4}", *(f"{column[step]:9.5f}" for column in columns.values()))
    hits = [trainer.predict(x).numpy().argmax(1) == labels for x, labels in batches(20, seed=2)]
    print(f"Right on {np.mean(hits):.0%} of {np.size(hits)} new images")


if __name__ == "__main__":
    main()
