"""Work counted in calls, which unlike time is the same on every run."""

import cProfile
import os
from unittest import mock


def calls_of(function, *args):
    """How many functions, of Python or of C, this thread calls during `function(*args)`."""
    with cProfile.Profile() as profile:
        function(*args)
    return sum(entry.callcount for entry in profile.getstats())


@mock.patch.dict(os.environ, TENSEL_COMPILE_JOBS="1")  # A worker's calls would not be counted.
def growth(function, build, size):
    """How many times more work a step from 2 to 4 sizes takes than one from 1 to 2.

    That is 2 if the work is linear and 4 if it is quadratic, whatever its fixed part.
    """
    function(build(size))  # Imports and caches count for nothing.
    small, middle, large = (calls_of(function, build(size * factor)) for factor in (1, 2, 4))
    return (large - middle) / (middle - small)
