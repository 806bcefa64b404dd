"""Runs some samples of one operator as one compiled function, and classifies the operator."""

import itertools
import time
import traceback
import warnings
from contextlib import ExitStack
from functools import cache, partial
from typing import NamedTuple
from unittest import mock

import torch
from frontend.torch.opinfo.comparison import INVARIANTS, difference
from frontend.torch.opinfo.samples import arguments, entry_of, shuffled_samples, tensors_in
from torch.utils import _pytree as pytree

import tensel
from tensel.torch_backend import parts
from tensel.torch_backend.compiled_part import CompiledPart

WHOLE, FALLS_BACK, WRONG, CRASHED = "whole", "falls back", "wrong", "crashed"
# Dynamo does not capture it as one graph, or it fails under the backend "aot_eager" too.
LOST = "lost to PyTorch's tracing"
# Eager PyTorch runs none of its samples on a CPU.
NO_SAMPLES = "no samples"


class Settings(NamedTuple):
    samples: int = 2
    seed: int = 0
    has_gradients: bool = True
    # Import the graphs but generate no code, which finds missing operators sooner.
    is_survey: bool = False


class Trial(NamedTuple):
    name: str
    mode: str
    verdict: str
    detail: str = ""
    samples: int = 0
    seconds: float = 0


class _Case(NamedTuple):
    """A sample, and what eager PyTorch makes of it."""

    position: int
    sample: object
    wanted: dict
    compares_values: bool


def judge(name, mode, settings):
    began, entry = time.process_time(), entry_of(name)
    with warnings.catch_warnings(action="ignore"):
        cases = list(itertools.islice(_cases(entry, mode, settings), settings.samples))
    found = _verdict(entry, cases, mode, settings.is_survey) if cases else (NO_SAMPLES, "")
    return Trial(name, mode, *found, len(cases), round(time.process_time() - began, 2))


def _cases(entry, mode, settings):
    for position, sample in shuffled_samples(entry, mode, settings.seed, settings.has_gradients):
        state = torch.get_rng_state()
        try:
            (wanted,) = _outcomes(entry, _calling(entry.op), [sample])
        except Exception:  # Such as `view` of a strided tensor, or an operator for GPUs.
            continue
        is_random = not torch.equal(state, torch.get_rng_state())
        is_defined = not (entry.has_nondeterministic_output or entry.name.startswith("resize"))
        yield _Case(position, sample, wanted, is_defined and not is_random)


def _calling(operator):
    return lambda calls: [operator(*args, **kwargs) for args, kwargs in calls]


def _outcomes(entry, function, samples, is_wide=False):
    """For each sample its results, its arguments after the call, and their gradients, by label."""
    calls = [arguments(each, is_wide) for each in samples]
    outcomes, roots, adjoints, leaves = [], [], [], []
    for sample, call, results in zip(samples, calls, function(calls), strict=True):
        invariant = INVARIANTS.get(entry.name, lambda *args: args[-1])
        compared = pytree.tree_leaves(invariant(entry, *call, results))
        outcome = {f"result {at}": x for at, x in enumerate(compared)}
        outcome |= {f"argument {at}": x for at, x in enumerate(tensors_in(call))}
        outcomes.append(outcome)
        if own := [(at, x) for at, x in enumerate(tensors_in(call)) if x.requires_grad]:
            leaves += [(outcome, f"gradient {at}", x) for at, x in own]
            found = [
                x for x in tensors_in(sample.output_process_fn_grad(results)) if x.requires_grad
            ]
            roots += found
            adjoints += map(_adjoint, found, itertools.count())
    if roots:
        gradients = torch.autograd.grad(roots, [x for *_, x in leaves], adjoints, allow_unused=True)
        for (outcome, label, _), gradient in zip(leaves, gradients, strict=True):
            outcome[label] = gradient
    return outcomes


def _adjoint(result, seed):
    if result.layout != torch.strided:
        return result.detach()
    generator = torch.Generator().manual_seed(seed)
    real, imaginary = torch.randn(2, *result.shape, generator=generator)
    return (torch.complex(real, imaginary) if result.is_complex() else real).to(result.dtype)


def _reference(entry, sample):
    try:
        return _outcomes(entry, _calling(entry.op), [sample], is_wide=True)[0]
    except RuntimeError:
        return {}


def _fault(entry, cases, **options):
    """The first failure of `torch.compile` with these options: a verdict and a detail, or None."""
    torch.compiler.reset()
    try:
        function = torch.compile(_calling(entry.op), **options)
        outcomes = _outcomes(entry, function, [each.sample for each in cases])
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        where = f"{place.filename.rpartition('/')[2]}:{place.lineno}"
        return CRASHED, f"{type(error).__name__} at {where}: {' '.join(str(error).split())[:400]}"
    for case, found in zip(cases, outcomes, strict=True):
        reference = cache(partial(_reference, entry, case.sample))
        for label in case.wanted | found:
            exact = partial(lambda all, key: all().get(key), reference, label)
            pair = found.get(label), case.wanted.get(label)
            if text := difference(*pair, exact, case.compares_values):
                return WRONG, f"sample {case.position}, {label}: {text}"
    return None


def _verdict(entry, cases, mode, is_survey):
    fault = partial(_fault, entry, dynamic=mode == "dynamic")
    with _Watch(is_survey) as watch:
        ours = fault(cases, backend="tensel", fullgraph=True)
    if ours is None:
        if not watch.causes and watch.graphs and not watch.calls:
            return FALLS_BACK, "no compiled code was called"
        if any("PyTorch cannot functionalize" in each for each in watch.causes):
            with _Watch(is_survey):
                if theirs := fault(cases, backend="aot_eager", fullgraph=True):
                    return LOST, theirs[1]
        return (FALLS_BACK, "; ".join(watch.causes)) if watch.causes else (WHOLE, "")
    if len(cases) > 1:  # A sample that PyTorch fails on must not hide the fault of another.
        found = [_verdict(entry, [each], mode, is_survey) for each in cases]
        order = CRASHED, WRONG, FALLS_BACK, LOST, WHOLE
        worst = min(found, key=lambda each: order.index(each[0]))
        return ours if worst[0] == WHOLE else worst
    with _Watch(is_survey):
        if (theirs := fault(cases, backend="aot_eager", fullgraph=True)) is None:
            return ours
        # With graph breaks allowed, the results must still be right wherever PyTorch's are.
        broken = fault(cases, backend="tensel")
        return broken if broken and not fault(cases, backend="aot_eager") else (LOST, theirs[1])


class _Watch(ExitStack):
    """Records Tensel's warnings, and counts the graphs that it made and their calls."""

    def __init__(self, is_survey):
        super().__init__()
        self.graphs = self.calls = 0
        self._caught = self.enter_context(warnings.catch_warnings(record=True))
        warnings.simplefilter("always")
        make, run = CompiledPart.__init__, CompiledPart.__call__

        def made(*args, **kwargs):
            self.graphs += 1
            make(*args, **kwargs)

        def called(part, args):
            self.calls += 1
            return (_import_only if is_survey else run)(part, args)

        self.enter_context(mock.patch.multiple(CompiledPart, __init__=made, __call__=called))

    @property
    def causes(self):
        texts = (str(each.message) for each in self._caught)
        return [" ".join(each.split()) for each in texts if each.startswith("Tensel leaves")]


def _import_only(part, args):
    with mock.patch.object(tensel, "compile"):
        part._variant_for(args)
    return list(parts.in_pytorch(part._graph)(*args))
