"""Runs trials in processes of their own, so that a crash or a hang costs only one trial."""

import faulthandler
import gc
import logging
import multiprocessing
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool

import torch
from frontend.torch.opinfo.trial import CRASHED, Trial, judge

_MOST_SECONDS = 600


def _start():
    logging.disable()  # PyTorch logs each function that it cannot trace.
    torch.set_num_threads(1)
    gc.freeze()  # Or each collection of garbage would walk through all of PyTorch.


def _work(function, *args):
    faulthandler.dump_traceback_later(_MOST_SECONDS, exit=True)
    try:
        return function(*args)
    finally:
        faulthandler.cancel_dump_traceback_later()


def trials(jobs, settings, processes, function=judge):
    """Yields the trial of each pair of a name and a mode, in their order."""
    own, workers = threading.local(), []

    def run(job):
        if getattr(own, "worker", None) is None:
            own.worker = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _start)
            workers.append(own.worker)
        try:
            return own.worker.submit(_work, function, *job, settings).result()
        except BrokenProcessPool:
            own.worker = None
            return Trial(*job, CRASHED, f"the process died, or took over {_MOST_SECONDS} s")
        except Exception as error:
            return Trial(*job, CRASHED, f"the runner failed: {error!r}")

    with ThreadPoolExecutor(processes) as threads:
        yield from threads.map(run, jobs)
    for each in workers:
        each.shutdown()
