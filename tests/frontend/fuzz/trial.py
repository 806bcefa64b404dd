"""One seed: its graph, and whether Tensel computes it."""

import contextlib
import traceback
from typing import NamedTuple

import numpy as np
import onnx
from frontend.fuzz import arithmetic, control, images, movement  # noqa: F401 - they add their rules
from frontend.fuzz.graph import RUNS, Graph, Unsuitable, names_read
from frontend.fuzz.peers import agree
from frontend.fuzz.rules import grow, source

import tensel
from tensel.error import UnsupportedError

OPSETS = [7, 9, 10, 11, 12, 13, 13, 14, 16, 17, 18, 18, 19, 20, 21, 22, 23, 23, 24, 25]


class Trial(NamedTuple):
    """`verdict` is "passed", "refused", "wrong" or "crashed"."""

    verdict: str
    detail: str = ""
    operators: frozenset = frozenset()
    left_out: tuple = ()


def generate(seed):
    random = np.random.default_rng(seed)
    g = Graph(random, min(int(random.choice(OPSETS)), onnx.defs.onnx_opset_version()))
    with np.errstate(all="ignore"):
        while not g.results:
            with contextlib.suppress(Unsuitable):
                source(g)
                grow(g, g.integer(2, 12))
    read = {name for node in g.nodes for name in names_read(node)}
    return g, [value for value in g.results if value.name not in read or g.chance(0.1)]


def judge(g, outputs, target="host"):
    """Of a graph that fails, the report shows the smallest part found that fails too."""
    verdict, detail = _compare(*g.finish(outputs), outputs, target)
    if verdict != "passed":
        detail = _smallest(g, verdict, target) or _report(g.finish(outputs)[0], detail)
    operators = frozenset(node.op_type for node in g.nodes)
    return Trial(verdict, detail, operators, tuple(g.left_out.elements()))


def _smallest(g, verdict, target):
    for position, value in enumerate(g.results):
        if _compare(*g.finish([value]), [value], target)[0] == verdict:
            for count in reversed(range(position + 1)):
                model, inputs = g.finish([value], cut=g.results[:count])
                if (found := _compare(model, inputs, [value], target))[0] == verdict:
                    return _report(model, found[1])
    return ""


def _report(model, detail):
    lines = onnx.printer.to_text(model).splitlines()[4:]
    return "\n".join([detail, f"opset {model.opset_import[0].version}", *(x[:500] for x in lines)])


def _compare(model, inputs, outputs, target):
    try:
        compiled = tensel.compile(model, target, threads=2)
        for run in range(RUNS):
            found = compiled.run({name: value.runs[run] for name, value in inputs.items()})
            for value in outputs:
                answers = [runs[run] for runs in (value.runs, value.dissent) if runs]
                if not any(agree(found[value.name], each, not value.is_exact) for each in answers):
                    return "wrong", f"run {run}: {_difference(value, found[value.name], answers)}"
    except UnsupportedError as error:
        return "refused", " ".join(str(error).split())
    except Exception:
        return "crashed", traceback.format_exc(-3)
    return "passed", ""


def _difference(value, found, answers):
    if (found.shape, found.dtype) != (answers[0].shape, answers[0].dtype):
        wanted = " or ".join(f"{each.dtype}{each.shape}" for each in answers)
        return f"{value.name} is {found.dtype}{found.shape}, not {wanted}"
    pairs = enumerate(zip(found.flat, answers[0].flat, strict=True))
    at = next(at for at, pair in pairs if not agree(*pair, not value.is_exact))
    wanted = " or ".join(str(each.flat[at]) for each in answers if each.shape == found.shape)
    return f"element {at} of {value.name} {found.shape} is {found.flat[at]}, not {wanted}"
