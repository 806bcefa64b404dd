"""Splits PTX text into variables, functions and instructions.

Names declared in a nested `{ }` block get the block's number as a suffix, so that every name is
unique in its function. Operands stay text.
"""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, field

from tensel.testing.cuda.fault import Fault, require

NAME = r"[%$A-Za-z_][\w$]*"
_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/|^\s*\.(?:loc|file)\s[^\n]*", re.S | re.M)
_HEADER = re.compile(r"\s*\.(version|target|address_size)\s+([\w.]+)[^\n]*")
_FUNCTION = re.compile(
    rf"\s*(?:\.(?:visible|weak|extern)\s+)*\.(entry|func)\s*(?:\(([^)]*)\))?\s*({NAME})"
    r"\s*(?:\(([^)]*)\))?([^{;]*)([{;])"
)
_STATEMENT = re.compile(rf"\s*(?:([{{}}])|({NAME})\s*:(?!:)|([^;]*);)")
_VARIABLE = re.compile(rf"((?:\.\w+\s+(?:\d+\s+)?)+)({NAME})\s*((?:\[\d*\])*)\s*(?:=(.*))?", re.S)
_INSTRUCTION = re.compile(r"(?:@(\S+)\s+)?([\w.:]+)\s*(.*)", re.S)
_OPERAND = re.compile(r"\[[^\]]*\]|\{[^}]*\}|\([^)]*\)|[^,\s][^,]*")
_REFERENCE = re.compile(rf"(?<![\w.$%]){NAME}")


@dataclass(eq=False)
class Variable:
    name: str
    space: str
    type: str
    size: int
    alignment: int
    values: list[str]


@dataclass
class Instruction:
    text: str
    guard: str | None
    opcode: str
    operands: list[str]


@dataclass
class Function:
    name: str
    is_kernel: bool
    results: list[Variable]
    params: list[Variable]
    directives: dict[str, list[int]]
    variables: dict[str, Variable] = field(default_factory=dict)
    register_bits: dict[str, int] = field(default_factory=dict)
    # A label is the index of an instruction, and a jump table is a list of labels.
    labels: dict[str, int] = field(default_factory=dict)
    jump_tables: dict[str, list[str]] = field(default_factory=dict)
    body: list[Instruction] = field(default_factory=list)


@dataclass
class Module:
    header: dict[str, str] = field(default_factory=dict)
    variables: dict[str, Variable] = field(default_factory=dict)
    functions: dict[str, Function] = field(default_factory=dict)


def bits_of(type_: str) -> int:
    """The width of a type such as `s32`, `bf16x2` or `pred`."""
    if type_ == "pred":
        return 1
    return math.prod(int(each) for each in re.findall(r"\d+", type_))


def split(operands: str) -> list[str]:
    """The items of a list with commas. Brackets keep their contents together."""
    return [each.strip() for each in _OPERAND.findall(operands)]


def parse(text: str) -> Module:
    text, module, at = _COMMENT.sub("", text).rstrip(), Module(), 0
    while at < len(text):
        if found := _HEADER.match(text, at):
            module.header[found[1]], at = found[2], found.end()
        elif found := _FUNCTION.match(text, at):
            at = found.end()
            if found[6] == "{":
                module.functions[found[3]] = function = _signature(found)
                at = _parse_body(function, text, at)
        else:
            found = _statement(text, at)
            variable, at = _variable(found[0].strip(" \t\n;")), found.end()
            module.variables[variable.name] = variable
    return module


def _statement(text: str, at: int) -> re.Match[str]:
    if found := _STATEMENT.match(text, at):
        return found
    raise Fault(f"cannot parse the PTX at `{text[at : at + 60].strip()}`")


def _variable(text: str) -> Variable:
    found = _VARIABLE.fullmatch(text.strip())
    space = re.search(r"\.(param|global|const|shared|local)\b", text)
    type_ = re.search(r"\.([bsuf]\d+)\b", text)
    if not (found and space and type_):
        raise Fault(f"cannot parse the declaration `{text[:60]}`")
    width = bits_of(type_[1]) // 8
    count = math.prod(int(each or 0) for each in re.findall(r"\[(\d*)\]", found[3]))
    # After `.ptr`, the alignment is that of the memory pointed to.
    alignment = re.search(r"\.align\s+(\d+)", found[1].partition(".ptr")[0])
    values = re.findall(r"[^\s{},]+", found[4] or "")
    size = (count or len(values)) * width
    return Variable(
        found[2], space[1], type_[1], size, int(alignment[1]) if alignment else width, values
    )


def _signature(found: re.Match[str]) -> Function:
    results, params = (
        [_variable(each) for each in (group or "").split(",") if each.strip()]
        for group in (found[2], found[4])
    )
    directives = {
        name: [int(each) for each in re.findall(r"\d+", numbers)]
        for name, numbers in re.findall(r"\.(\w+)([\s\d,]*)", found[5])
    }
    function = Function(found[3], found[1] == "entry", results, params, directives)
    function.variables = {each.name: each for each in results + params}
    return function


def _parse_body(function: Function, text: str, at: int) -> int:
    """Reads up to the function's closing brace, and returns the position after it."""
    scopes: list[dict[str, str]] = [{}]
    suffixes, label = [""], ""
    # A label may be used before it is declared, so names are resolved at the end.
    nested: list[tuple[Instruction, list[dict[str, str]]]] = []

    def declare(name: str) -> str:
        return scopes[-1].setdefault(name, name + suffixes[-1])

    while scopes:
        found = _statement(text, at)
        at, statement = found.end(), (found[3] or "").strip()
        if found[1] == "{":
            scopes.append({})
            suffixes.append(f"${at}")
        elif found[1] == "}":
            del scopes[-1], suffixes[-1]
        elif found[2]:
            label = declare(found[2])
            require(label not in function.labels, f"the label {found[2]} is defined twice")
            function.labels[label] = len(function.body)
        elif registers := re.match(r"\.reg\s*\.(\w+)\s+(.*)", statement, re.S):
            for stem, count in re.findall(rf"({NAME})(?:<(\d+)>)?", registers[2]):
                for name in [f"{stem}{i}" for i in range(int(count))] if count else [stem]:
                    function.register_bits[declare(name)] = bits_of(registers[1])
        elif statement.startswith(".branchtargets"):
            function.jump_tables[label] = split(statement.removeprefix(".branchtargets"))
        elif not statement or statement.startswith(".pragma"):
            continue
        elif statement.startswith("."):
            variable = _variable(statement)
            function.variables[declare(variable.name)] = variable
        elif parts := _INSTRUCTION.fullmatch(statement):
            words = " ".join(statement.split())
            function.body.append(Instruction(words, parts[1], parts[2], split(parts[3])))
            if len(scopes) > 1:
                nested.append((function.body[-1], scopes[1:]))
        else:
            raise Fault(f"cannot parse `{statement[:60]}` in {function.name}")
    for instruction, visible in nested:
        _rename(instruction, {old: new for scope in visible for old, new in scope.items()})
    function.body.append(Instruction("ret", None, "ret", []))
    return at


def _rename(instruction: Instruction, names: dict[str, str]) -> None:
    def renamed(text: str) -> str:
        return _REFERENCE.sub(lambda found: names.get(found[0], found[0]), text)

    instruction.operands = [renamed(each) for each in instruction.operands]
    instruction.guard = instruction.guard and renamed(instruction.guard)
