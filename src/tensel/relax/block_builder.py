"""Building graph functions and modules, one binding at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, ClassVar

from tensel import tir
from tensel.error import ModelError
from tensel.ir.attrs import AttrsLike, as_attrs
from tensel.ir.expr import BaseFunc, GlobalVar, StructInfo
from tensel.ir.module import IRModule
from tensel.ir.names import NameSupply
from tensel.ir.structural import fingerprint, structural_equal, structural_hash
from tensel.relax.expr import BindingBlock, Call, Expr, Function, SeqExpr, Var, VarBinding
from tensel.relax.normalizer import Normalizer
from tensel.relax.op.program.calls import call_tir_with_grad, require
from tensel.relax.renaming import rename
from tensel.relax.struct_info import FuncStructInfo, prim_func_struct_info, update_struct_info
from tensel.relax.te_call import Kernel, KernelScope


@dataclass
class _OpenFunction:
    name: str
    params: list[Var] | None
    attrs: dict[str, Any]
    is_pure: bool
    blocks: list[BindingBlock] = field(default_factory=list)
    is_finished: bool = False


class BlockBuilder(Normalizer):
    """Builds a module. Each emitted expression is normalised and has its struct info inferred.

    For example:

        builder = BlockBuilder()
        with builder.function("main", [x]):
            with builder.dataflow():
                y = builder.emit_output(op.exp(x) + x)
            builder.emit_func_output(y)
        module = builder.get()
    """

    _active: ClassVar[ContextVar[BlockBuilder | None]] = ContextVar("builder", default=None)

    def __init__(self, mod: IRModule | None = None) -> None:
        super().__init__(mod)
        self._functions: list[_OpenFunction] = []
        self._function_names = NameSupply(var.name_hint for var in self._module.functions)
        self._by_hash: dict[int | str, list[GlobalVar]] = {}
        # The module's initial functions. `add_func` hashes them only once it is given a function of
        # the same category, as most builders never need their hashes.
        self._unhashed: dict[tuple[type, Any], list[GlobalVar]] = {}
        for var, function in self._module.functions_items():
            self._unhashed.setdefault(_category(function), []).append(var)

    @staticmethod
    def current() -> BlockBuilder | None:
        """The builder whose `function` scope is open."""
        return BlockBuilder._active.get()

    @contextmanager
    def function(
        self,
        name: str,
        params: Var | Iterable[Var] | None = None,
        attrs: AttrsLike = None,
        pure: bool = True,
        private: bool = False,
    ) -> Iterator[None]:
        """The scope of a function, which `emit_func_output` completes and adds to the module."""
        if private and name in self._module:
            name = self._function_names.fresh(name)  # The earlier function may have callers.
        symbol = {} if private else {"global_symbol": name}
        opened = _OpenFunction(name, _parameters(params), {**as_attrs(attrs), **symbol}, pure)
        self._claim(name)
        depth = len(self._blocks)
        self._functions.append(opened)
        self.begin_scope(opened.params)
        self._begin_binding_block()
        token = BlockBuilder._active.set(self)
        try:
            yield
            if not opened.is_finished:
                raise ModelError(f"the function {name!r} ended without emit_func_output")
        finally:
            BlockBuilder._active.reset(token)
            del self._blocks[depth:]
            self.end_scope()
            self._functions.pop()

    def _claim(self, name: str) -> None:
        """Reserves a graph function's name, renaming any private loop function that has it."""
        self._function_names.reserve(name)
        if name in self._module and _category(self._module[name]) == (tir.PrimFunc, None):
            moved = self._function_names.fresh(name)
            self.update_func(moved, self._module[name])
            change = {self._module.get_global_var(name): self._module.get_global_var(moved)}
            del self._module[name]
            for var, function in self._module.functions_items():
                self._module[var] = rename(function, change)

    @contextmanager
    def testing_scope(self, def_vars: Iterable[tir.Var]) -> Iterator[None]:
        """A scope outside any function, in which some symbols count as defined."""
        self._symbols.append(set(def_vars))
        try:
            yield
        finally:
            self.end_scope()

    def _current_function(self) -> _OpenFunction:
        if not self._functions or self._functions[-1].is_finished:
            raise ModelError(
                "no function is open: use `with builder.function(...)`, and one output"
            )
        return self._functions[-1]

    @contextmanager
    def dataflow(self) -> Iterator[None]:
        """The scope of a dataflow block. Only what `emit_output` binds is visible after it."""
        blocks = self._current_function().blocks
        blocks.append(self._end_block())
        self._begin_dataflow_block()
        yield
        blocks.append(self._end_block())
        self._begin_binding_block()

    def emit_output(self, output: Any, name_hint: str = "") -> Var:
        """Binds a value of a dataflow block to a variable that outlives the block."""
        if not self.current_block_is_dataflow():
            raise ModelError("emit_output belongs in a dataflow block")
        value = self.normalize(output)
        var = self._new_var(value.struct_info, name_hint, is_output=True)
        self.emit_normalized(VarBinding(var, value))
        return var

    def emit_func_output(self, output: Any, params: Var | Iterable[Var] | None = None) -> GlobalVar:
        """Completes the open function. Its parameters are given here if they were not before."""
        opened = self._current_function()
        if self.current_block_is_dataflow():
            raise ModelError("emit_func_output belongs after the dataflow block")
        signature = _parameters(params)
        if (signature is None) == (opened.params is None):
            raise ModelError("give the parameters once: to function, or to emit_func_output")
        result = self.normalize_argument(output)
        body = SeqExpr([*opened.blocks, self._end_block()], result)
        function = Function(
            signature or opened.params or [], body, None, opened.is_pure, opened.attrs
        )
        opened.is_finished = True
        # Symbols that the body defines must not appear in the function's struct info.
        self._symbols[-1].clear()
        self.update_func(opened.name, self.normalize(function))
        return self._module.get_global_var(opened.name)

    def call_te(self, func: Callable[..., Any], *args: Any, **kwargs: Any) -> Call:
        """A `call_tir` of the loop function that `func` describes with tensor expressions.

        Graph tensors among the arguments reach `func` as `te.Tensor`. The keywords
        `primfunc_name_hint` and `primfunc_attrs` are for the loop function.
        """
        name, operands, kernel = self._add_kernel(func, args, kwargs)
        return kernel.call(name, operands)

    def call_te_with_grad(
        self,
        func: Callable[..., Any],
        *args: Any,
        te_grad_name: str,
        te_grad_kwargs: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> Call:
        """Like `call_te`, with the name of a registered gradient and keyword arguments for that."""
        name, operands, kernel = self._add_kernel(func, args, kwargs)
        gradient = te_grad_name, te_grad_kwargs
        return call_tir_with_grad(name, operands, kernel.results, *gradient, kernel.symbols or None)

    def _add_kernel(
        self, func: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> tuple[GlobalVar, list[Expr], Kernel]:
        """Adds the loop function of `call_te`, and emits the checks that must precede its call."""
        name = kwargs.pop("primfunc_name_hint", None) or func.__name__.strip("<>")
        attrs = kwargs.pop("primfunc_attrs", None) or {}
        scope = KernelScope()
        kernel = scope.trace_call(func, self._leaves(args), self._leaves(kwargs))
        for requirement in scope.requirements:
            self.emit(require(requirement), "_")
        return self.add_func(kernel.function.with_attrs(attrs), name), scope.args, kernel

    def _leaves(self, value: Any) -> Any:
        """`value` with each graph expression in it, however nested, bound to a leaf."""
        if isinstance(value, tuple | list):
            return type(value)(map(self._leaves, value))
        if isinstance(value, dict):
            return {key: self._leaves(item) for key, item in value.items()}
        return self.normalize_argument(value) if isinstance(value, Expr) else value

    def emit_te(self, func: Callable[..., Any], *args: Any, **kwargs: Any) -> Var:
        """Emits `call_te`. The keyword `name_hint` names the variable."""
        name_hint = kwargs.pop("name_hint", "")
        return self.emit(self.call_te(func, *args, **kwargs), name_hint)

    def add_func(self, func: BaseFunc, func_name: str) -> GlobalVar:
        """Adds a function under an unused name, unless an equal one was added before."""
        for var in self._unhashed.pop(_category(func), ()):
            if var in self._module:
                self._by_hash.setdefault(_hash(self._module[var]), []).append(var)
        alike = self._by_hash.setdefault(_hash(func), [])
        for var in alike:
            if var in self._module and _are_equal(self._module[var], func):
                return var
        name = self._function_names.fresh(func_name)
        self.update_func(name, func)
        alike.append(self._module.get_global_var(name))
        return alike[-1]

    def declare_func(self, name: str, params: Iterable[Var], result: StructInfo) -> GlobalVar:
        """An unused name for a pure function that `update_func` will add. It may call itself."""
        declared = GlobalVar(self._function_names.fresh(name))
        update_struct_info(declared, FuncStructInfo([x.struct_info for x in params], result))
        return declared

    def update_func(self, gv: GlobalVar | str, updated_func: Expr) -> None:
        """Adds or replaces the function of this name."""
        if isinstance(updated_func, tir.PrimFunc) and updated_func.struct_info_ is None:
            update_struct_info(updated_func, prim_func_struct_info(updated_func))
        self._module[gv] = updated_func
        self._function_names.reserve(gv if isinstance(gv, str) else gv.name_hint)

    def get(self) -> IRModule:
        """The module as built so far."""
        return self._module

    def finalize(self) -> IRModule:
        """The finished module."""
        return self._module.clone()


def _category(function: BaseFunc) -> tuple[type, Any]:
    """A key that is cheap to compute, and that structurally equal functions share."""
    return type(function), function.attrs.get("global_symbol")


def _is_shallow(function: BaseFunc) -> bool:
    """Whether `fingerprint` can recurse over it, as it can over a graph function in normal form."""
    is_normal = isinstance(function, Function) and function.body.struct_info_ is not None
    return is_normal or isinstance(function, tir.PrimFunc)


def _hash(function: BaseFunc) -> int | str:
    return fingerprint(function) if _is_shallow(function) else structural_hash(function)


def _are_equal(a: BaseFunc, b: BaseFunc) -> bool:
    if _is_shallow(a) and _is_shallow(b):
        return fingerprint(a) == fingerprint(b)
    return structural_equal(a, b)


def _parameters(params: Var | Iterable[Var] | None) -> list[Var] | None:
    if params is None:
        return None
    listed = [params] if isinstance(params, Var) else list(params)
    for param in listed:
        if not isinstance(param, Var):
            raise ModelError(f"a parameter must be a relax.Var, not {type(param).__name__}")
    return listed
