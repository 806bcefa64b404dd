import re

import pytest

from tensel import IRModule, relay
from tensel.error import ModelError
from tensel.relay import (
    Constructor,
    FuncType,
    TupleType,
    TypeCall,
    TypeData,
    TypeKind,
    TypeRelation,
)
from tensel.relay.analysis import check_kind

a, shape, tensor = relay.TypeVar("a"), relay.ShapeVar("s"), relay.TensorType((2,))
box, other = relay.GlobalTypeVar("Box"), relay.GlobalTypeVar("Other")
plain = relay.GlobalTypeVar("Plain", TypeKind.Type)
definition = TypeData(box, [a], [Constructor("Full", [a, box(a)], box)])
relation = TypeRelation(None, [a, tensor], 1)
MODULE = IRModule(type_definitions={box: definition})


@pytest.mark.parametrize(
    ("t", "kind"),
    [
        (a, 0),
        (shape, 1),
        (relay.IncompleteType(), 0),
        (relay.IncompleteType(TypeKind.BaseType), 2),
        (box, 5),
        (tensor, 0),
        (TupleType([a, relay.RefType(tensor)]), 0),
        (FuncType([a], a, [a, shape], [relation]), 0),
        (relation, 4),
        (box(tensor), 0),
        (definition, 6),
    ],
)
def test_the_kind_of_each_form(t, kind):
    assert check_kind(t, MODULE) is TypeKind(kind)


NOT_A_VALUE = "must have kind Type, but s has kind ShapeVar"


@pytest.mark.parametrize(
    ("t", "message"),
    [
        (TupleType([a, shape]), f"in (a, s): a tuple's field {NOT_A_VALUE}"),
        (TupleType([3]), "but 3 is not a type"),
        (relay.RefType(shape), f"in ref(s): a reference's content {NOT_A_VALUE}"),
        (FuncType([shape], a), f"a function's argument {NOT_A_VALUE}"),
        (FuncType([a], shape), f"a function's result {NOT_A_VALUE}"),
        (FuncType([], a, [], [a]), "a constraint must have kind Constraint, but a has kind Type"),
        (TypeRelation(None, [shape], 1), f"a relation's argument {NOT_A_VALUE}"),
        (TypeCall(plain, []), "must have kind AdtHandle, but Plain has kind Type"),
        (box(shape), f"a type call's argument {NOT_A_VALUE}"),
        (other(), "the module does not define Other"),
        (box(), "the number of arguments of Box is 1, not 0"),
        (TypeData(plain, [], []), "a data type's name must have kind AdtHandle"),
        (TypeData(other, [shape], []), f"a data type's variable {NOT_A_VALUE}"),
        (TypeData(other, [], [Constructor("C", [shape], other)]), f"input {NOT_A_VALUE}"),
        (TypeData(other, [], [Constructor("C", [], box)]), "C belongs to Box, not Other"),
        (TypeData(other, [], [Constructor("C", [], other)] * 2), "two constructors are named C"),
        (TupleType([FuncType([], relay.RefType(shape))]), "in ref(s):"),
    ],
)
def test_each_rule_names_the_offender(t, message):
    with pytest.raises(ModelError, match=re.escape(message)):
        check_kind(t, MODULE)
