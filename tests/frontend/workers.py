"""Other processes to run cases in, so that a crash or a hang costs one case."""

import faulthandler
import multiprocessing
import threading
import warnings
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

PATIENCE = 300  # seconds


class Died(Exception):
    """The process crashed, or did not answer in time. It has printed its stack."""


def _watched(function, *args):
    warnings.simplefilter("ignore")
    faulthandler.enable()
    faulthandler.dump_traceback_later(PATIENCE, exit=True)
    try:
        return function(*args)
    finally:
        faulthandler.cancel_dump_traceback_later()


class Workers(threading.local):
    """A process for each thread that calls it."""

    _pool = None

    def __call__(self, function, *args):
        self._pool = self._pool or ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        try:
            return self._pool.submit(_watched, function, *args).result()
        except BrokenProcessPool:
            self._pool = None
            raise Died from None
