"""A graph that is evaluated while it grows, on the inputs of several runs.

A dimension is the tuple of its sizes in those runs, so no shape rules are needed: it is static if
they are all equal, and otherwise a symbol. Both peers evaluate each new node. Where they disagree
its result may be either's, and nothing is built on it.

Each value also has two shadows, in which every step that rounds had its operands and results
nudged by a rounding error, in opposite directions. A node whose shadows stray by a quarter of the
tolerance is ill-conditioned, has no one right answer, and is left out.
"""

import copy
import itertools
import math
from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import onnx
from frontend.fuzz.peers import ROUNDING, agree, is_float, peers_of, typed
from onnx import defs, helper, numpy_helper

RUNS = 4
MOST_ELEMENTS = 40_000
SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 90.0, -110.0, np.inf, -np.inf, np.nan]


class Unsuitable(Exception):
    """The node is left out. The argument says why, if that is worth counting."""


def need(condition):
    if not condition:
        raise Unsuitable


def fixed(size):
    return size if isinstance(size, tuple) else (int(size),) * RUNS


def is_static(dim):
    return len(set(dim)) == 1


@dataclass(eq=False)
class Value:
    name: str
    runs: list
    shadows: tuple = ()
    is_exact: bool = True
    # The second peer's answers, if the two disagree.
    dissent: list = field(default_factory=list)

    @property
    def dtype(self):
        return self.runs[0].dtype

    @property
    def rank(self):
        return self.runs[0].ndim

    @property
    def shape(self):
        return list(zip(*(array.shape for array in self.runs), strict=True))

    def all(self, test):
        return all(np.all(test(array)) for array in self.runs)

    def info(self, shape=None):
        code = helper.np_dtype_to_tensor_dtype(self.dtype)
        return helper.make_tensor_value_info(self.name, code, shape)

    def declared(self):
        names = [dim[0] if is_static(dim) else "d" + "_".join(map(str, dim)) for dim in self.shape]
        return self.info(names)


def names_read(node):
    """A node's inputs, with all that its graphs read."""
    inner = (each for attribute in node.attribute for each in attribute.g.node)
    return [*filter(None, node.input), *(name for each in inner for name in names_read(each))]


class Graph:
    def __init__(self, random, opset):
        self.random, self.opset = random, opset
        self.has_specials = random.random() < 0.35
        self.inputs, self.constants, self.nodes = {}, {}, []
        # What may be built on, and all that nodes have made.
        self.pool, self.results = [], []
        self.left_out, self.depth = Counter(), 0
        self._numbers = Counter()

    def inner(self):
        """A graph for a branch or a loop's body, which sees this one's values."""
        inner = copy.copy(self)
        inner.nodes, inner.results, inner.pool, inner.depth = [], [], [*self.pool], self.depth + 1
        return inner

    def name(self, prefix):
        self._numbers[prefix] += 1
        return f"{prefix}{self._numbers[prefix]}"

    def choice(self, *options):
        return options[self.random.integers(len(options))]

    def chance(self, probability=0.5):
        return bool(self.random.random() < probability)

    def integer(self, low, high):
        """From `low` to `high`, both included."""
        need(low <= high)
        return int(self.random.integers(low, high + 1))

    def draw(self, dtype, shape):
        dtype, random = np.dtype(dtype), self.random
        if dtype.kind == "b":
            return np.array(random.random(shape) < 0.5)
        if is_float(dtype):
            array, special = random.normal(0, 1.5, shape), np.array(SPECIAL)
            if self.chance(0.15):  # For ties.
                array = np.round(array * 2) / 2
        else:
            least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
            array = random.integers(max(least, -9), 10, shape, dtype)
            special = np.array([least, least + 1, most, most - 1, most // 512 + 2, 0], dtype)
        if self.has_specials:
            is_special = random.random(shape) < self.choice(0, 0.02, 0.3)
            array = np.where(is_special, random.choice(special, shape), array)
        return np.array(array).astype(dtype)

    def fresh(self, dtype, shape, draw=None):
        """A new constant or input. `draw(shape, run)` gives its elements."""
        shape, draw = list(map(fixed, shape)), draw or (lambda sizes, _: self.draw(dtype, sizes))
        shapes = [tuple(dim[run] for dim in shape) for run in range(RUNS)]
        need(max(map(math.prod, shapes)) <= MOST_ELEMENTS)
        return self.given([np.array(draw(s, run)).astype(dtype) for run, s in enumerate(shapes)])

    def given(self, runs):
        value = Value(self.name("x"), runs, (runs, runs))
        self.inputs[value.name] = value
        return value

    def weights(self, dtype, shape, draw=None):
        """Like `fresh`, but mostly a constant if the shape is static."""
        if not all(is_static(fixed(dim)) for dim in shape) or self.chance(0.3):
            return self.fresh(dtype, shape, draw and (lambda sizes, _: draw(sizes)))
        sizes = tuple(fixed(dim)[0] for dim in shape)
        need(math.prod(sizes) <= MOST_ELEMENTS)
        return self.constant(draw(sizes) if draw else self.draw(dtype, sizes), dtype)

    def constant(self, values, dtype="int64"):
        runs = [np.array(values).astype(dtype)] * RUNS
        value = Value(self.name("c"), runs, (runs, runs))
        self.constants[value.name] = value
        return value

    def setting(self, values, dtype="int64"):
        """An operand with the same value in each run, as a constant or as an input."""
        if self.chance(0.75):
            return self.constant(values, dtype)
        return self.given([np.array(values).astype(dtype)] * RUNS)

    def emit(self, op_type, *operands, outputs=1, rounds=False, **settings):
        """Adds a node. A setting is an attribute or an input, as the opset has it."""
        need(defs.has(op_type, self.opset))
        schema, operands, attributes = defs.get_schema(op_type, self.opset), list(operands), {}
        need(not schema.deprecated and outputs <= schema.max_output)
        formals = [formal.name for formal in schema.inputs]
        for name, setting in settings.items():
            if setting is None:
                continue
            if name in schema.attributes:
                need(not isinstance(setting, Value) and np.size(setting))
                attributes[name] = setting
                continue
            need(name in formals)
            operands += [None] * (formals.index(name) + 1 - len(operands))
            if not isinstance(setting, Value):
                is_real = np.size(setting) and np.asarray(setting).dtype.kind == "f"
                setting = self.setting(setting, operands[0].dtype if is_real else "int64")
            operands[formals.index(name)] = setting
        need(schema.min_input <= len(operands) <= schema.max_input)
        need(all(name in attributes for name, each in schema.attributes.items() if each.required))
        names = [self.name("v") for _ in range(outputs)]
        reads = ["" if value is None else value.name for value in operands]
        node = helper.make_node(op_type, reads, names, **attributes)
        return self.add([node], rounds)

    def add(self, nodes, rounds=False):
        """Adds nodes as one step. Only the last one's results need to be tensors."""
        values = self._evaluate(nodes, rounds)
        self.nodes += nodes
        self.results += values
        self.pool += [value for value in values if not value.dissent]
        need(not values[0].dissent)
        return values[0]

    def _evaluate(self, nodes, rounds):
        node, names = nodes[-1], (name for each in nodes for name in names_read(each))
        known = {value.name: value for value in self.pool} | self.inputs | self.constants
        reads = [known[name] for name in dict.fromkeys(names) if name in known]
        outputs = [onnx.ValueInfoProto(name=name) for name in node.output]
        inputs = [value.info([None] * value.rank) for value in reads]
        model = typed(self.model(helper.make_graph(nodes, "node", inputs, outputs)))
        need(model)
        peers = peers_of(model)
        firsts, seconds, shadows = [], [], ([], [])
        for run in range(RUNS):
            feeds = {value.name: value.runs[run] for value in reads}
            answers = [(peer, peer(feeds)) for peer in peers]
            answers = [(peer, answer) for peer, answer in answers if answer]
            need(answers and all(array.size <= MOST_ELEMENTS for array in answers[0][1]))
            firsts.append(answers[0][1])
            seconds.append(answers[-1][1])
            seed = self.random.integers(2**32)
            for side, (peer, answer) in enumerate((answers[0], answers[-1])):
                nudge = _Nudge(seed, (1, -1)[side] * rounds)
                shadow = peer({value.name: nudge(value.shadows[side][run]) for value in reads})
                if not shadow or not all(map(agree, shadow, answer, itertools.repeat(1 / 4))):
                    raise Unsuitable("ill-conditioned")
                shadows[side].append([_with_other_zeros(nudge(array)) for array in shadow])
        is_exact, values = not rounds and all(value.is_exact for value in reads), []
        for index, name in enumerate(node.output):
            runs, other, *sides = ([r[index] for r in each] for each in (firsts, seconds, *shadows))
            need(len({array.ndim for array in runs}) == 1)
            is_agreed = all(map(agree, other, runs, itertools.repeat(0 if is_exact else 1 / 4)))
            values.append(Value(name, runs, tuple(sides), is_exact, [] if is_agreed else other))
        return values

    def model(self, graph):
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def finish(self, outputs, cut=()):
        """The model of some values, and its inputs by name. Those in `cut` become inputs too."""
        wanted, nodes = {value.name for value in outputs}, []
        leaves = self.inputs | {value.name: value for value in cut}
        for node in reversed(self.nodes):
            if wanted.intersection(node.output) - leaves.keys():
                nodes.insert(0, node)
                wanted.update(names_read(node))
        wanted -= {name for node in nodes for name in node.output}
        inputs = {name: value for name, value in leaves.items() if name in wanted}
        graph = helper.make_graph(
            nodes,
            "random",
            [value.declared() for value in inputs.values()],
            [value.info([None] * value.rank) for value in outputs],
            [
                numpy_helper.from_array(v.runs[0], n)
                for n, v in self.constants.items()
                if n in wanted
            ],
        )
        return self.model(graph), inputs


class _Nudge:
    def __init__(self, seed, sign):
        self._random, self._sign = np.random.default_rng(seed), sign

    def __call__(self, array):
        if not self._sign or not is_float(array.dtype):
            return array
        steps = self._random.choice([-1, -0.6, 0.6, 1], array.shape) * ROUNDING[array.dtype.name]
        return np.array(array.astype(float) * (1 + self._sign * steps)).astype(array.dtype)


def _with_other_zeros(array):
    """ONNX leaves the sign of a computed zero open."""
    return np.where(array == 0, -array, array) if is_float(array.dtype) else array
