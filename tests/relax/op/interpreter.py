"""Runs a compute definition of one stage, element by element, and checks every index."""

import numpy as np
from relax.op.case import number

from tensel import relax, te, tir
from tensel.ir.dtype import to_numpy
from tensel.relax.op.definition import definition_of


def computed(case, sizes):
    params, call = case.call()
    tensors = {p: te.placeholder(p.struct_info.get_shape(), p.struct_info.dtype) for p in params}
    arrays = dict(zip(tensors.values(), case.arrays(sizes), strict=True))

    def operand(arg):
        match arg:
            case relax.Tuple():
                return [operand(field) for field in arg.fields]
            case relax.ShapeExpr():
                return arg.values
        return arg.value if isinstance(arg, relax.PrimValue) else tensors[arg]

    def element(tensor, index):
        axes = {axis.var: i for axis, i in zip(tensor.op.axis, index, strict=True)}

        def leaf(node):
            if isinstance(node, tir.Var):
                return axes[node]
            array, at = arrays[node.buffer], tuple(number(i, sizes, leaf) for i in node.indices)
            assert all(0 <= i < size for i, size in zip(at, array.shape, strict=True)), (at, sizes)
            return array[at]

        return number(tensor.op.value, sizes, leaf)

    def filled(tensor):
        shape = tuple(number(dim, sizes) for dim in tensor.shape)
        values = [element(tensor, index) for index in np.ndindex(shape)]
        return np.array(values, to_numpy(tensor.dtype)).reshape(shape)

    operator = definition_of(call)
    info, operands = operator.infer(call, None), list(map(operand, call.args))
    if operator.outputs() is None:
        return [filled(operator.compute(info.get_shape(), *operands))]
    return list(map(filled, operator.compute([i.get_shape() for i in info.fields], *operands)))
