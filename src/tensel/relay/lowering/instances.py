"""Monomorphisation and lambda lifting: which graph functions a Relay program needs.

A `Template` is a Relay function as it was written. An `Instance` is a copy of it that is
specialised to its type arguments, and to those arguments that are functions known at compile time:

    @map(fn (%x) { add(%x, %bias) }, %list)    ->    map_1(bias, list)

A known function is compiled into the instance, and only the values that it captures are passed. A
local function becomes a global one, whose last parameters are the values that it captures.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tensel import relax
from tensel.error import ModelError
from tensel.importing.lazy import lazy_attribute
from tensel.ir.expr import BaseFunc, Op
from tensel.ir.module import IRModule
from tensel.ir.names import NameSupply
from tensel.ir.traversal import post_order
from tensel.relax.analysis.variables import used_vars
from tensel.relax.op.program.objects import Construct
from tensel.relax.renaming import rename
from tensel.relay.adt import Constructor
from tensel.relay.analysis.scopes import OuterValues, Scopes
from tensel.relay.expr import Call, Constant, Expr, Let, Tuple, TupleGetItem, Var
from tensel.relay.function import Function
from tensel.relay.lowering.types import TypeArguments, struct_info_of
from tensel.relay.traversal import ATOMS, subexpressions

# Polymorphic recursion would need endlessly many instances. Past these limits on the instances of
# one function and on the nesting of tuples in a type argument, calls share one instance that treats
# its type parameters as objects.
_MAX_INSTANCES = 64
_MAX_TUPLE_DEPTH = 4

# A local function inside an instance is one generation later than the known functions that the
# instance was specialised to. From this generation on, a function is passed as a closure. Otherwise
# a recursion that builds a new function at each level would be unrolled without end.
_MAX_GENERATIONS = 3

_MAX_INLINED_NODES = 128


@dataclass(eq=False)
class Template:
    """A Relay function, with the types and values that are known where it is defined."""

    name: str
    function: Function
    outer_values: OuterValues
    types: TypeArguments = field(default_factory=dict)
    # The lowered value of each node that the function uses from the enclosing scopes.
    environment: dict[Expr, Value] = field(default_factory=dict)
    # The variable by which a local function may call itself.
    self_var: Var | None = None
    generation: int = 0

    def types_with(self, arguments: Sequence[relax.StructInfo]) -> TypeArguments:
        """The enclosing functions' type arguments, and `arguments` for this function's own."""
        own: TypeArguments = dict(zip(self.function.type_params, arguments, strict=False))
        return {**self.types, **own}

    @lazy_attribute
    def captured(self) -> list[relax.Var]:
        """The graph variables that occur in the environment."""
        leaves = (
            v.captured if isinstance(v, KnownFunction) else [v] for v in self.environment.values()
        )
        return list(dict.fromkeys(var for each in leaves for x in each for var in used_vars(x)))

    @lazy_attribute
    def is_inlined(self) -> bool:
        """Whether the body is short straight-line code, which is inlined so that it can fuse."""
        body = post_order(self.function.body, subexpressions)
        nodes = [node for node in body if not isinstance(node, ATOMS)]
        return len(nodes) <= _MAX_INLINED_NODES and all(
            isinstance(node, Var | Let | Tuple | TupleGetItem)
            or (isinstance(node, Call) and isinstance(node.op, Op | Constructor))
            for node in nodes
        )


class KnownFunction(NamedTuple):
    """A function that is known at compile time, with a leaf for each variable that it captures."""

    template: Template
    captured: tuple[relax.Expr, ...] = ()

    def initial_values(self) -> dict[Expr, Value]:
        """The template's environment, with `captured` in place of the original variables."""
        template = self.template
        leaves = dict(zip(template.captured, self.captured, strict=True))
        values = {node: _with_leaves(value, leaves) for node, value in template.environment.items()}
        return values if template.self_var is None else {**values, template.self_var: self}


# What a Relay expression lowers to: a leaf of the graph, or a function known at compile time.
Value = relax.Expr | KnownFunction


def _with_leaves(value: Value, leaves: Mapping[relax.Var, relax.Expr]) -> Value:
    """`value` with each captured variable replaced by its entry in `leaves`."""
    if isinstance(value, KnownFunction):
        return KnownFunction(value.template, tuple(rename(each, leaves) for each in value.captured))
    return rename(value, leaves)


class Instance(NamedTuple):
    """A specialised copy of a template. Type parameters missing from `types` are objects."""

    name: relax.GlobalVar
    template: Template
    types: TypeArguments
    # For each parameter, the known function that is compiled in for it, or None.
    known_args: tuple[Template | None, ...]


class KernelSharingBuilder(relax.BlockBuilder):
    """The builder of one function. The kernels of users' operators go to the lowered module."""

    def __init__(self, instances: InstanceTable) -> None:
        super().__init__()
        self._instances = instances

    def add_func(self, func: BaseFunc, func_name: str) -> relax.GlobalVar:
        var = super().add_func(func, self._instances.names.fresh(func_name))
        self._instances.lowered[var] = self.get()[var]
        return var


class InstanceTable:
    """Names each instance when it is first asked for, and lists it in `pending` to be emitted."""

    def __init__(self, source: IRModule, public: Iterable[str]) -> None:
        self.source = source
        self.lowered = IRModule()
        self.pending: list[Instance] = []
        self.names = NameSupply(public, "_")
        self._globals: dict[str, Template] = {}
        self._instances: dict[Hashable, Instance] = {}
        self._counts: Counter[Function] = Counter()
        self._constants: dict[Constant, relax.Constant] = {}
        self._constructors: dict[Constructor, relax.GlobalVar] = {}

    def template(self, name: str) -> Template:
        """The template of a global function."""
        if name not in self._globals:
            if not isinstance(function := self.source[name], Function):
                raise ModelError(f"{name!r} is not a Relay function")
            self._globals[name] = Template(name, function, Scopes(function).outer_values())
        return self._globals[name]

    def instance(
        self,
        template: Template,
        type_args: Sequence[relax.StructInfo] = (),
        args: Sequence[Value] = (),
    ) -> Instance:
        """The instance for `type_args` and the known functions in `args`.

        Without type arguments for a generic function, or past the limits, this is the general
        instance, which serves any call.
        """
        function, infos = template.function, tuple(type_args)
        known_args = tuple(
            arg.template
            if isinstance(arg, KnownFunction) and arg.template.generation < _MAX_GENERATIONS
            else None
            for arg in args or function.params
        )
        is_new = (template, infos, known_args) not in self._instances
        if (
            len(infos) != len(function.type_params)
            or _tuple_depth(infos) > _MAX_TUPLE_DEPTH
            or (is_new and self._counts[function] >= _MAX_INSTANCES)
        ):
            infos, known_args = (), (None,) * len(known_args)
        if (key := (template, infos, known_args)) not in self._instances:
            self._counts[function] += 1
            types = template.types_with(infos)
            count = sum(len(each.captured) if each else 1 for each in (*known_args, template))
            result = struct_info_of(function.checked_type.ret_type, types)
            # Type inference has checked the arguments, so the parameters need no struct info.
            # Purity is not known until the body is emitted, so callers assume effects.
            info = relax.FuncStructInfo([relax.ObjectStructInfo()] * count, result, purity=False)
            name = relax.GlobalVar(self.names.fresh(template.name))
            relax.update_struct_info(name, info)
            self._instances[key] = Instance(name, template, types, known_args)
            self.pending.append(self._instances[key])
        return self._instances[key]

    def constant(self, constant: Constant) -> relax.Constant:
        """One graph constant for all instances, so that its data is packed and stored once."""
        if constant not in self._constants:
            self._constants[constant] = relax.Constant(constant.array)
        return self._constants[constant]

    def constructor(self, constructor: Constructor) -> relax.GlobalVar:
        """A global function that applies `constructor`, for use as a function value."""
        if constructor not in self._constructors:
            fields = [relax.Var("field", relax.ObjectStructInfo()) for _ in constructor.inputs]
            body = Construct(constructor.name_hint, constructor.tag).call(*fields)
            function = relax.BlockBuilder().normalize(relax.Function(fields, body))
            assert isinstance(function, relax.Function)
            name = self.names.fresh(constructor.name_hint)
            self.lowered[name] = function
            self._constructors[constructor] = self.lowered.get_global_var(name)
        return self._constructors[constructor]


def _tuple_depth(infos: Sequence[relax.StructInfo]) -> int:
    tuples = (info for info in infos if isinstance(info, relax.TupleStructInfo))
    return max((1 + _tuple_depth(info.fields) for info in tuples), default=0)
