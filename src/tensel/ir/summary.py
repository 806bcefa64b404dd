"""Summaries: a word of bits on each node of the loop IR and of struct info.

A node's summary is its own bits and those of its children, and so says what may occur inside it. A
search skips every subtree whose summary lacks the bits that it looks for. As in a Bloom filter, a
set bit promises nothing.
"""

from __future__ import annotations

import itertools

# The summary of a node that keeps none, such as a graph variable, and of all that holds one.
ANYTHING = -1

VARIABLE, LOAD, CALL, DRAW, DIVISION, LOOP, STORE, GLOBAL = (1 << place for place in range(8))
# A node that binds variables, as a let or a loop does.
BINDER = 1 << 8
# A value of an integer dtype other than int64, and a value that is neither an int64 nor a bool.
NARROW_INTEGER, NO_INDEX = 1 << 9, 1 << 10

# Each variable and buffer takes one of the remaining bits, in turn. Python's small integers, which
# are the fast ones, have 60 bits.
next_variable_bit = itertools.cycle([1 << place for place in range(11, 60)]).__next__
VARIABLE_BITS = (1 << 60) - (1 << 11)
