"""The converters of ATen's operators, and the table `CONVERTERS` of all of them.

A converter is a function that returns the call's result as an expression of graph operators, or a
list if there are several results:

    def _leaky_relu(site: Site, x: Expr, slope: Operand) -> Expr:
        x = site.wide(x)
        return op.where(op.greater(x, scalar(0, x)), x, op.multiply(x, site.wide(slope)))

- The first parameter receives the `site.Site`, which knows the dtype and shape that PyTorch traced
  for the result. `site.operand` turns a number or a tensor into a tensor of that dtype, and
  `site.wide` into one of the dtype to compute in.
- The operator's arguments follow in the order of its schema, with defaults filled in. A
  keyword-only parameter receives the argument of its name. A call that sets an argument for which
  the converter has no parameter is refused, unless it changes no value, as `device` does.
- A tensor arrives as an `Expr`, and a symbolic integer as a `PrimExpr`.
- `site.term` gives an operand as a `Term`, which takes Python's arithmetic. A result may be one.
- A call with complex numbers goes to the package `complex_numbers` instead.
- The importer casts each result to the dtype that PyTorch traced, and checks its rank and its
  constant sizes. Of several results, it emits only those that the graph reads.

To register a converter, add it to the `CONVERTERS` of any module in this package. The key is one
overload, such as "max.dim", or an operator's name, such as "add", which covers all overloads that
do not mutate. An operator without a converter goes through PyTorch's decomposition, so write one
where there is none, or where it is slow or inexact.
"""

from tensel.frontend.building.converter_tables import converters_in
from tensel.frontend.torch.converters.complex_numbers import with_complex

CONVERTERS = with_complex(converters_in(__name__))
