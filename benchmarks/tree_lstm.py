"""Races the Tree-LSTM of examples/ against PyTorch eager: `python -m benchmarks.tree_lstm`.

Each engine gets the tree as its own nested values, which are built before the clock starts.
"""

import signal
import sys
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click
import numpy as np

from benchmarks import report
from benchmarks.engines import Call, Engine
from benchmarks.race import race
from benchmarks.suite import Arrays, Entry

SIZE, NODES = 150, 39


def _case(parents: Callable[[np.random.Generator], list[int]]) -> Callable[[], Arrays]:
    def make() -> Arrays:
        rng = np.random.default_rng(0)
        rows = rng.standard_normal((NODES, SIZE), np.float32)
        return {"rows": rows, "parents": np.array(parents(rng))}

    return make


def _binary(rng: np.random.Generator) -> list[int]:
    """As in a sentence's constituency parse, each node has two children or none."""
    parents, leaves = [-1], [0]
    while len(parents) < NODES:
        parents += [leaves.pop(rng.integers(len(leaves)))] * 2
        leaves += [len(parents) - 2, len(parents) - 1]
    return parents


def _any_arity(rng: np.random.Generator) -> list[int]:
    """As in a dependency parse, a node has any number of children."""
    return [-1, *(int(rng.integers(i)) for i in range(1, NODES))]


CASES = {"binary": _case(_binary), "any arity": _case(_any_arity)}


def _on_trees(build: Callable[[Any, Any], Any], encode: Callable[[Any], Any]) -> Call:
    last: list[Any] = [None, None]

    def call(inputs: Arrays) -> Any:
        if inputs is not last[0]:
            last[:] = inputs, build(inputs["rows"], inputs["parents"])
        return encode(last[1])

    return call


def _tensel(path: str, threads: int) -> Call:
    import tensel
    from examples.tree_lstm import tree_lstm, tree_value

    module = tree_lstm(dict(np.load(path)))
    model = tensel.compile(module, threads=threads)
    return _on_trees(lambda rows, parents: tree_value(module, rows, parents), model)


def _pytorch(path: str, threads: int) -> Call:
    """No modules, one product for all the gates of a node, and one for all its children."""
    import torch

    torch.set_num_threads(threads)
    weights = {name: torch.from_numpy(array) for name, array in np.load(path).items()}
    w, u, u_forget = (weights[name].T.contiguous() for name in ("w", "u", "u_forget"))
    b, b_all = weights["b"], torch.cat([weights["b"], weights["b_forget"]])
    w_all = torch.cat([w, weights["w_forget"].T], 1)

    def encode(node: Any) -> Any:
        x, children = node
        if children:
            hs, cs = map(torch.cat, zip(*map(encode, children), strict=True))
            gates, forget = torch.addmm(b_all, x, w_all).split_with_sizes([3 * SIZE, SIZE], 1)
            gates = torch.addmm(gates, hs.sum(0, keepdim=True), u)
            kept = torch.addmm(forget, hs, u_forget).sigmoid_().mul_(cs).sum(0, keepdim=True)
        else:
            gates, kept = torch.addmm(b, x, w), None
        i, o, update = gates.chunk(3, 1)
        i, update = i.sigmoid_(), update.tanh_()
        c = i.mul_(update) if kept is None else kept.addcmul_(i, update)
        return o.sigmoid_().mul_(c.tanh()), c

    def build(rows: np.ndarray, parents: np.ndarray) -> Any:
        nodes: list[Any] = [(torch.from_numpy(row[None]), []) for row in rows]
        for node, parent in zip(nodes[1:], parents[1:], strict=True):
            nodes[parent][1].append(node)
        return nodes[0]

    def run(tree: Any) -> list[np.ndarray]:
        with torch.inference_mode():
            return [each.numpy() for each in encode(tree)]

    return _on_trees(build, run)


PYTORCH = Engine("PyTorch", "torch", _pytorch)
TENSEL, TENSEL_AGAIN = (Engine(name, "tensel", _tensel) for name in ("Tensel", "Tensel again"))


@click.command(context_settings={"show_default": True})
@click.option("--threads", type=click.IntRange(min=1), default=report.cores(), help="Per engine.")
@click.option("--rounds", type=click.IntRange(min=5), default=12, help="Turns per engine and case.")
@click.option("--seconds", type=click.FloatRange(min=0), default=0.4, help="The length of a turn.")
def main(threads: int, rounds: int, seconds: float) -> None:
    """Race a Tree-LSTM in Relay against PyTorch eager. Run nothing else meanwhile."""
    from examples.tree_lstm import random_weights

    # Leave through the `finally` clauses, or stopped workers would outlive this process.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    if not PYTORCH.version:
        raise click.ClickException('PyTorch is the peer: pip install ".[bench]"')
    click.echo(f"Machine: {report.machine()}.")
    click.echo(f"Engines: Tensel {TENSEL.version}, PyTorch {PYTORCH.version}.")
    click.echo(f"Hidden size {SIZE}, trees of {NODES} nodes.")
    click.echo(f"Float32, threads: {threads}, {rounds} rounds of {seconds:g} s.\n")
    with TemporaryDirectory() as folder:
        path = Path(folder) / "weights.npz"
        np.savez(path, **random_weights(SIZE, np.random.default_rng(0)))
        entry, engines = Entry(lambda: str(path), CASES), [PYTORCH, TENSEL, TENSEL_AGAIN]
        results = race(entry, engines, threads=threads, rounds=rounds, seconds=seconds)
    click.echo(report.tables({"Tree-LSTM": results}, TENSEL.name))


if __name__ == "__main__":
    main()
