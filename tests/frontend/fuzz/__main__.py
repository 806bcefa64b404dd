"""Tries random graphs for some minutes, and prints each fault with its seed."""

import itertools
import os
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import click

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

from frontend.fuzz.trial import Trial, generate, judge
from frontend.workers import Died, Workers


@click.command(help=__doc__)
@click.argument("seeds", nargs=-1, type=int)
@click.option("--minutes", default=20.0, show_default=True)
@click.option("--start", default=1000, show_default=True, help="The first seed.")
@click.option("--processes", default=os.cpu_count(), show_default=True)
@click.option("--target", default="host", help="With cuda, the graphs run on this machine's GPU.")
def main(seeds, minutes, start, processes, target):
    began, in_worker = time.monotonic(), Workers()
    waiting = iter(seeds) if seeds else itertools.count(start)

    def attempt(seed):
        try:
            graph = in_worker(generate, seed)
        except Died:
            return Trial("lost to a peer's crash")
        try:
            return in_worker(judge, *graph, target)
        except Died:
            return Trial("crashed", "the process died or hung")

    def work(_):
        trials = []
        for seed in waiting:
            trials.append(trial := attempt(seed))
            if trial.verdict != "passed":
                print(f"seed {seed} {trial.verdict}: {trial.detail}\n", flush=True)
            if time.monotonic() - began > 60 * minutes:
                break
        return trials

    with ThreadPoolExecutor(processes) as threads:
        trials = [trial for share in threads.map(work, range(processes)) for trial in share]
    verdicts = Counter(trial.verdict for trial in trials)
    operators = {name for trial in trials for name in trial.operators}
    elapsed = (time.monotonic() - began) / 60
    print(f"{len(trials)} graphs of {len(operators)} operators in {elapsed:.1f} minutes")
    for verdict, count in verdicts.most_common():
        print(f"{count:7} {verdict}")
    for reason, count in Counter(each for trial in trials for each in trial.left_out).items():
        print(f"{count:7} nodes left out as {reason}")
    raise SystemExit(bool(verdicts["wrong"] or verdicts["crashed"]))


if __name__ == "__main__":
    main()
