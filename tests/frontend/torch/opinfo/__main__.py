"""Compiles the operators of PyTorch's OpInfo database, and compares them with eager PyTorch.

NAMES are patterns such as 'linalg.*'. By default, all entries that support float32 on a CPU run.
"""

import json
import os
from collections import Counter
from fnmatch import fnmatchcase

import click
from frontend.torch.opinfo import trial
from frontend.torch.opinfo.samples import MODES, operators
from frontend.torch.opinfo.workers import trials


@click.command(help=__doc__)
@click.argument("names", nargs=-1)
@click.option("--skip", multiple=True, help="A pattern of names to leave out.")
@click.option("--foreach", is_flag=True, help="Take the `_foreach_` operators instead.")
@click.option("--mode", "modes", multiple=True, type=click.Choice(MODES), default=MODES)
@click.option("--samples", default=2, show_default=True, help="The most for each operator.")
@click.option("--seed", default=0, show_default=True)
@click.option("--gradients/--no-gradients", default=True, show_default=True)
@click.option("--survey", is_flag=True, help="Only trace and import, to find missing operators.")
@click.option("--processes", default=os.cpu_count(), show_default=True)
@click.option("--results", type=click.File("w"), help="Gets a line of JSON for each trial.")
def main(names, skip, foreach, modes, samples, seed, gradients, survey, processes, results):
    os.environ.update(TENSEL_COMPILE_JOBS="1", TENSEL_CACHE_MB="0")
    known = operators(foreach)
    for pattern in names:
        if not any(fnmatchcase(name, pattern) for name in known):
            raise click.BadParameter(f"no operator matches {pattern!r}")
    chosen = [x for x in known if _matches(x, names or ["*"]) and not _matches(x, skip)]
    jobs = [(name, mode) for name in chosen for mode in modes]
    verdicts, counts = {mode: Counter() for mode in modes}, Counter()
    for each in trials(jobs, trial.Settings(samples, seed, gradients, survey), processes):
        verdicts[each.mode][each.verdict] += 1
        counts[each.mode] += each.samples
        if each.verdict != trial.WHOLE:
            print(f"{each.name}, {each.mode}: {each.verdict}: {each.detail[:300]}", flush=True)
        if results:
            print(json.dumps(each._asdict()), file=results, flush=True)
    for mode, found in verdicts.items():
        _summarize(f"{mode}, {counts[mode]} samples", found)
    raise SystemExit(any(x[trial.WRONG] or x[trial.CRASHED] for x in verdicts.values()))


def _matches(name, patterns):
    return any(fnmatchcase(name, each) for each in patterns)


def _summarize(title, verdicts):
    print(f"\n{title}")
    for verdict in trial.WHOLE, trial.FALLS_BACK, trial.LOST, trial.WRONG, trial.CRASHED:
        print(f"{verdicts[verdict]:7} {verdict}")
    print(f"{verdicts[trial.NO_SAMPLES]:7} left out, as eager PyTorch runs none of their samples")
    every = verdicts.total() - verdicts[trial.NO_SAMPLES]
    for count, which in (every, "operators"), (every - verdicts[trial.LOST], "that PyTorch traces"):
        print(f"{verdicts[trial.WHOLE] / max(count, 1):7.1%} whole, of {count} {which}")


if __name__ == "__main__":
    main()
