"""A child-sum Tree-LSTM in Relay. It compiles once, and encodes a tree of any shape."""

import numpy as np

import tensel
from tensel import relay
from tensel.relay.prelude import Prelude
from tensel.runtime import ConstructorValue


def random_weights(size, rng):
    """For the input, output and update gates together, and for the forget gate."""
    shapes = {"w": (3 * size, size), "u": (3 * size, size), "b": (3 * size,)}
    shapes |= {"w_forget": (size, size), "u_forget": (size, size), "b_forget": (size,)}
    return {
        name: rng.uniform(-1, 1, shape).astype(np.float32) / size**0.5
        for name, shape in shapes.items()
    }


def tree_lstm(weights):
    """A module whose "main" takes a `Tree` of rows, and gives the root's hidden state and cell."""
    size = len(weights["b_forget"])
    w = {name: relay.const(array) for name, array in weights.items()}
    module = tensel.IRModule()
    prelude = Prelude(module)
    tree_type, rose = module.get_type("Tree")
    _, _, nil = module.get_type("List")
    row = relay.TensorType((1, size))
    state = relay.TupleType([row, row])
    encode, dense, item = relay.GlobalVar("main"), relay.nn.dense, relay.TupleGetItem

    def cell(gates, remembered):
        i, o, u = relay.split(gates + w["b"], 3, axis=1)
        c = relay.sigmoid(i) * relay.tanh(u) + remembered
        return relay.Tuple([relay.sigmoid(o) * relay.tanh(c), c])

    word = relay.Var("word")
    leaf = relay.Clause(
        relay.PatternConstructor(rose, [relay.PatternVar(word), relay.PatternConstructor(nil)]),
        cell(dense(word, w["w"]), relay.const(0.0)),
    )

    # An inner node sums its children's hidden states, and what it does not forget of their cells.
    x, children = relay.Var("x"), relay.Var("children")
    sums, child = relay.Var("sums", state), relay.Var("child", tree_type(row))
    encoded = encode(child)
    h, c = item(encoded, 0), item(encoded, 1)
    kept = relay.sigmoid(dense(h, w["u_forget"]) + dense(x, w["w_forget"]) + w["b_forget"]) * c
    add = relay.Function([sums, child], relay.Tuple([h + item(sums, 0), kept + item(sums, 1)]))
    zeros = relay.const(np.zeros((1, size), np.float32))
    total = prelude.foldl(add, relay.Tuple([zeros, zeros]), children)
    inner = relay.Clause(
        relay.PatternConstructor(rose, [relay.PatternVar(x), relay.PatternVar(children)]),
        cell(dense(item(total, 0), w["u"]) + dense(x, w["w"]), item(total, 1)),
    )

    tree = relay.Var("tree", tree_type(row))
    module[encode] = relay.Function([tree], relay.Match(tree, [leaf, inner]), state)
    return module


def tree_value(module, rows, parents):
    """The tree in which node `i` holds `rows[i]`. Node 0 is the root; parents come first."""
    _, rose = module.get_type("Tree")
    _, cons, nil = module.get_type("List")
    children = [ConstructorValue(nil.tag, [], nil)] * len(rows)
    for i in reversed(range(len(rows))):
        node = ConstructorValue(rose.tag, [rows[i : i + 1], children[i]], rose)
        if i:
            children[parents[i]] = ConstructorValue(cons.tag, [node, children[parents[i]]], cons)
    return node


def main():
    rng, size = np.random.default_rng(0), 150
    module = tree_lstm(random_weights(size, rng))
    model = tensel.compile(module)
    for count in 1, 7, 40:
        rows = rng.standard_normal((count, size), np.float32)
        parents = [-1, *(rng.integers(i) for i in range(1, count))]
        hidden, _ = model(tree_value(module, rows, parents))
        print(f"a tree of {count:2}: {hidden[0, :4]} ...")


if __name__ == "__main__":
    main()
