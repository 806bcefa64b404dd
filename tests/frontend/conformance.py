"""Runs the node cases of `onnx.backend.test`, or those whose names match PATTERN."""

import functools
import os
import re
import traceback
import warnings
import zlib
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import click
import ml_dtypes
import numpy as np
import onnx
from frontend.operator_table import is_refused
from frontend.workers import Died, Workers
from onnx.backend.test.loader import load_model_tests

from tensel.error import UnsupportedError
from tensel.frontend import onnx as backend
from tensel.frontend.onnx.schemas import full_name
from tensel.testing import simulated_cuda

PASSED, ROUNDED, REFUSED, WRONG, CRASHED = VERDICTS = (
    "passed",
    "missed by rounding",
    "refused by name",
    "wrong",
    "crashed",
)
LEAST_PASSED = 0.95

# Cases that miss their own tolerance, and why. They do not count as passed, and they are wrong if
# they are further off than a few units in the last place of the element, or of 1 if it is less.
_NOISY_ZERO = "it expects 1.9e-7, the error of NumPy's float32 FFT, where the exact result is 0"
_LOST = "the expanded graph adds a tiny term to 1, which loses it in onnx.reference too"
ROUNDING = {
    "test_attention_4d_causal_fp16_expanded": (
        "float16 steps differ in the last places; the expected values are the less exact"
    ),
    "test_dft_inverse": _NOISY_ZERO,
    "test_dft_inverse_opset19": _NOISY_ZERO,
    **{
        f"test_logsoftmax_small_log_probability_float{bits}_axis_{axis}_expanded{ending}": _LOST
        for bits in (16, 32, 64)
        for axis in (-1, 0, 1)
        for ending in ("", "_ver18")
    },
}
LAST_PLACES = 4

DRAWS = 400


@functools.cache
def node_cases():
    with warnings.catch_warnings(action="ignore"):
        return sorted(load_model_tests(kind="node"), key=lambda case: case.name)


def operators_of(graph):
    for node in graph.node:
        yield full_name(node.domain, node.op_type)
        for attribute in node.attribute:
            yield from operators_of(attribute.g)


def importable():
    """The cases that have no operator that is refused."""
    for case in node_cases():
        if not any(map(is_refused, case.model.graph.node)):
            yield case


@functools.cache
def chosen():
    """A case for each operator: one of few nodes, and among those by a hash of its name."""

    def rank(case):
        nodes = len(case.model.graph.node)
        return case.name in ROUNDING, nodes, zlib.crc32(case.name.encode())

    cases = {}
    for case in sorted(importable(), key=rank):
        for name in operators_of(case.model.graph):
            cases.setdefault(name, case)
    return cases


def judge(case, target="host"):
    """The verdict, and its reason."""
    try:
        prepared = backend.prepare(case.model, target=target, threads=1)
        for inputs, outputs in case.data_sets:
            inputs, outputs = _value(list(inputs)), _value(list(outputs))
            found = list(prepared.run(inputs))
            if check := _distribution_check(case, inputs):
                runs = [prepared.run(inputs) for _ in range(DRAWS)]
                fault = _fault(found, outputs, None) or check(*inputs, runs=runs)
            else:
                fault = _fault(found, outputs, functools.partial(_tolerances, case))
            if fault and case.name in ROUNDING and not _fault(found, outputs, _last_places):
                return ROUNDED, ROUNDING[case.name]
            if fault:
                return WRONG, fault
    except UnsupportedError as error:
        return REFUSED, " ".join(str(error).split())
    except Exception:
        return CRASHED, traceback.format_exc(-3)
    return PASSED, ""


def judge_on_a_simulator(case, target):
    with simulated_cuda(target.removeprefix("cuda:")):
        return judge(case, target)


def _value(value):
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    if isinstance(value, list):
        return list(map(_value, value))
    return None if value is None else np.asarray(value)


def _tolerances(case, wanted):
    """ONNX's runner allows bfloat16 two units in the last place."""
    return max(case.rtol, 2**-6 * (wanted.dtype.name == "bfloat16")), case.atol


def _last_places(wanted):
    sizes = np.nan_to_num(np.abs(wanted.astype(float)), posinf=0)
    scale = np.maximum(sizes, min(sizes.max(initial=0), 1))
    return 0, LAST_PLACES * float(ml_dtypes.finfo(wanted.dtype).eps) * scale


def _fault(found, wanted, tolerances):
    """What is amiss, if anything. Without `tolerances`, only shapes and dtypes count."""
    if _form(found) != _form(wanted):
        return f"{_form(found)} instead of {_form(wanted)}"
    if isinstance(wanted, list):
        faults = (_fault(*pair, tolerances) for pair in zip(found, wanted, strict=True))
        return next(filter(None, faults), "")
    if wanted is None or tolerances is None:
        return ""
    if "float" in wanted.dtype.name:
        is_right = np.isclose(found.astype(float), wanted.astype(float), *tolerances(wanted), True)
    else:
        is_right = found == wanted
    if is_right.all():
        return ""
    return f"{found[~is_right][:3]} instead of {wanted[~is_right][:3]}, in {_form(found)}"


def _form(value):
    if isinstance(value, list):
        return f"a list of {len(value)}"
    return "None" if value is None else f"{value.dtype}{list(value.shape)}"


def _distribution_check(case, inputs):
    """A case that draws expects the numbers of NumPy's generator, which ONNX does not require."""
    if case.name.startswith("test_bernoulli"):
        if case.model.graph.node[0].op_type == "Bernoulli":
            return _bernoulli_fault
        # ONNX's expansion is `Greater(draw, p)`, which is 1 with the opposite chance.
        return lambda chances, runs: _bernoulli_fault(1 - chances, runs)
    return _dropout_fault if case.name.startswith("test_training_dropout") and inputs[1] else None


def _bernoulli_fault(chances, runs):
    draws = np.array([outputs[0] for outputs in runs])
    return _frequency_fault(draws, chances) if np.isin(draws, (0, 1)).all() else "not only 0 and 1"


def _dropout_fault(x, ratio, _training, runs):
    masks = np.array([outputs[-1] != 0 for outputs in runs])
    if not np.allclose([outputs[0] for outputs in runs], masks * x / (1 - ratio), 1e-6, 0):
        return "the result is not the scaled input under the mask"
    return _frequency_fault(masks, 1 - ratio)


def _frequency_fault(draws, chances):
    """Each element's count, and their total, must be within five standard deviations."""
    excess = draws.sum(axis=0) - len(draws) * chances
    variance = np.broadcast_to(len(draws) * chances * (1 - chances), excess.shape)
    if np.all(excess**2 <= 25 * variance) and excess.sum() ** 2 <= 25 * variance.sum():
        return ""
    return f"frequencies of {draws.mean(axis=0).ravel()[:3]} for {np.ravel(chances)[:3]}"


def is_success(counts):
    return not counts[WRONG] + counts[CRASHED] and counts[PASSED] >= LEAST_PASSED * counts.total()


@click.command(help=__doc__)
@click.argument("pattern", default="")
@click.option("--processes", default=os.cpu_count(), show_default=True)
@click.option("--target", default="host", help="A GPU is simulated, unless it is just cuda.")
def main(pattern, processes, target):
    if not (cases := [case for case in node_cases() if re.search(pattern, case.name)]):
        raise click.UsageError(f"no case matches {pattern!r}")
    in_worker, counts = Workers(), Counter()

    def attempt(case):
        try:
            return in_worker(judge_on_a_simulator if ":" in target else judge, case, target)
        except Died:
            return CRASHED, "the process died or hung"

    with ThreadPoolExecutor(processes) as threads:
        for case, (verdict, reason) in zip(cases, threads.map(attempt, cases), strict=True):
            counts[verdict] += 1
            if verdict != PASSED:
                print(f"{case.name} {verdict}: {reason}", flush=True)
    print(f"\n{len(cases):5} cases of onnx {onnx.__version__}")
    for verdict in VERDICTS:
        print(f"{counts[verdict]:5} {verdict} ({counts[verdict] / len(cases):.1%})")
    raise SystemExit(not is_success(counts))


if __name__ == "__main__":
    from frontend import conformance  # Workers find `judge` under this name.

    conformance.main()
