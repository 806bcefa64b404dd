"""Ways out of `nn`: any graph operator, kernels of the user's own, and registered functions."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tensel import relax, tir
from tensel.error import ModelError
from tensel.frontend.nn.exporter import Exporter
from tensel.frontend.nn.tensor import Tensor, current_builder, emit, unwrap, wrap_nested
from tensel.relax import op

__all__ = [
    "debug_func",
    "extern",
    "print_",
    "relax_op",
    "tensor_expr_op",
    "tensor_ir_inplace_op",
    "tensor_ir_op",
]

Outputs = Tensor | Sequence[Tensor]


def relax_op(operator: Callable[..., relax.Expr], *args: Any, **kwargs: Any) -> Any:
    """Applies an operator of `relax.op` to tensors: `relax_op(R.nn.max_pool2d, x, pool_size=2)`."""
    return wrap_nested(operator(*unwrap(args), **unwrap(kwargs)), operator.__name__.strip("<>"))


def tensor_expr_op(
    tensor_expr_func: Callable[..., Any],
    name_hint: str,
    args: Sequence[Any],
    *,
    attrs: Mapping[str, Any] | None = None,
) -> Any:
    """Calls the kernel that a function on `te.Tensor` describes. `attrs` are the kernel's."""
    attrs = {"tir.noalias": True, **(attrs or {})}
    call = current_builder().call_te(
        tensor_expr_func, *unwrap(args), primfunc_name_hint=name_hint, primfunc_attrs=attrs
    )
    return wrap_nested(call, name_hint)


def _infos(out: Outputs) -> list[relax.StructInfo]:
    return [each._expr.struct_info for each in ([out] if isinstance(out, Tensor) else out)]


def _tensors_and_scalars(args: Any) -> tuple[list[relax.Expr], list[Any] | None]:
    tensors, scalars = [], list[Any]()
    for arg in args if isinstance(args, list | tuple) else [args]:
        if isinstance(arg, Tensor):
            tensors.append(arg._expr)
        elif isinstance(arg, relax.ShapeExpr):
            scalars += arg.values
        elif isinstance(arg, tir.PrimExpr | int):
            scalars.append(arg)
        else:
            raise ModelError(f"a kernel takes tensors and integers, not {type(arg).__name__}")
    return tensors, scalars or None


def tensor_ir_op(func: tir.PrimFunc, name_hint: str, args: Any, out: Outputs) -> Any:
    """Calls a loop function with the tensors of `args`, the outputs, and the integers of `args`.

    `out` are placeholders that give the outputs' shapes and dtypes.
    """
    tensors, scalars = _tensors_and_scalars(args)
    kernel = current_builder().add_func(func, name_hint)
    return wrap_nested(op.call_tir(kernel, tensors, _infos(out), scalars), name_hint)


def tensor_ir_inplace_op(
    func: tir.PrimFunc, name_hint: str, args: Any, inplace_indices: int | list[int], out: Outputs
) -> Any:
    """Like `tensor_ir_op`, but output `i` is the tensor `inplace_indices[i]`, unless that is -1."""
    tensors, scalars = _tensors_and_scalars(args)
    kernel = current_builder().add_func(func, name_hint)
    call = op.call_tir_inplace(kernel, tensors, inplace_indices, _infos(out), scalars)
    return wrap_nested(call, name_hint)


def extern(name: str, args: Sequence[Any], out: Outputs) -> Any:
    """Calls a registered function with `args`, and then a tensor to fill for each of `out`."""
    infos = _infos(out)
    result = infos[0] if isinstance(out, Tensor) else relax.TupleStructInfo(infos)
    return wrap_nested(op.call_dps_packed(name, relax.Tuple(unwrap(args)), result), name)


def _place_of_call() -> str:
    """The file and line from which this function's caller was called."""
    frame = sys._getframe(2)
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


def debug_func(name: str, *args: Any, _line_info: str | None = None) -> None:
    """At run time, calls a registered function with "file:line" of this call, and then `args`."""
    if (exporter := Exporter.current()) is None or (effect := exporter.io_effect) is None:
        raise ModelError("debug_func and print_ need export_tvm or jit with debug=True")
    call = op.call_pure_packed(
        "vm.builtin.invoke_debug_func",
        effect.state,
        name,
        _line_info or _place_of_call(),
        *(relax.PrimValue(arg) if isinstance(arg, float) else unwrap(arg) for arg in args),
        sinfo_args=relax.ObjectStructInfo(),
    )
    effect.set_state([emit(call, "_io")])


def print_(tensor: Tensor) -> None:
    """At run time, prints a tensor and the place of this call."""
    debug_func("vm.builtin.debug_print", tensor, _line_info=_place_of_call())
