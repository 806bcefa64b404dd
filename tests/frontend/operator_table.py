"""Writes docs/reference/onnx-operators.md from the importer's converters and ONNX's schemas."""

from collections import Counter, defaultdict
from pathlib import Path

import onnx
from onnx import defs

from tensel.error import UnsupportedError
from tensel.frontend.onnx.converters import CONVERTERS
from tensel.frontend.onnx.schemas import OLDEST_OPSET, full_name, operation_of
from tensel.frontend.onnx.strings import MAPPER, TWINS, ZIP_MAP

PAGE = Path(__file__).parents[2] / "docs" / "reference" / "onnx-operators.md"
CONVERTER, FUNCTION, REFUSED = "converter", "function body", "refused"

TRANSLATED = "translated"
_INTRODUCTION = """\
# ONNX operators

`make operators` writes this page from the importer and the schemas of onnx {version}.

| Imported by | Means |
|---|---|
| converter | Tensel translates the operator itself. |
| function body | Tensel expands the definition that ONNX gives in other operators. |
| refused | A model that uses it gets an error that names it. |

The versions are the opsets in which ONNX redefined the operator, and each holds until the next.
Opsets {oldest} to {newest} are read.
An attribute in the last column is refused by name. A converter may also refuse a dtype, or some
value of an attribute. "Translated" operators, and attributes of strings, work only
[in the main graph](onnx.md#classical-models-strings-and-zipmap).
"""


def _operation(domain, name, opset):
    try:
        return operation_of(onnx.NodeProto(op_type=name, domain=domain), {domain: opset})
    except UnsupportedError:
        return None


def is_refused(node):
    newest = defs.get_schema(node.op_type, node.domain).since_version
    return _operation(node.domain, node.op_type, newest) is None


def _row(domain, name, versions):
    """The cells after the name."""
    if not domain:
        older = [version for version in versions if version <= OLDEST_OPSET]
        versions = [version for version in versions if version >= max(older, default=0)]
    ways, refused = defaultdict(list), set()
    for version in sorted(versions):
        operation = _operation(domain, name, version if domain else max(version, OLDEST_OPSET))
        way = REFUSED if not operation else CONVERTER if operation.converter else FUNCTION
        ways[TRANSLATED if full_name(domain, name) in (ZIP_MAP, MAPPER) else way].append(
            str(version)
        )
        if operation:
            refused.update(
                key
                for key in operation.schema.attributes
                if not operation.takes(key) and key not in TWINS.get(full_name(domain, name), ())
            )
    listed = "; ".join(map(", ".join, ways.values()))
    return "; ".join(ways), listed, ", ".join(f"`{key}`" for key in sorted(refused))


def _rows():
    versions, rows = defaultdict(list), defaultdict(dict)
    for schema in defs.get_all_schemas_with_history():
        versions[schema.domain, schema.name].append(schema.since_version)
    for (domain, name), each in versions.items():
        rows[domain][name] = _row(domain, name, each)
    for key in CONVERTERS.keys() - {full_name(*pair) for pair in versions}:
        domain, _, name = key.rpartition(".")
        rows[domain][name] = CONVERTER, "any", ""
    return rows


def page():
    newest = defs.onnx_opset_version()
    version = ".".join(onnx.__version__.split(".")[:2])
    lines = [_INTRODUCTION.format(version=version, oldest=OLDEST_OPSET, newest=newest)]
    for domain, rows in sorted(_rows().items()):
        counts = Counter(cells[0].split("; ")[-1] for cells in rows.values())
        totals = ", ".join(f"{way} {count}" for way, count in sorted(counts.items()))
        lines += [f"## {domain or 'ai.onnx'}", "", f"Operators: {totals}.", ""]
        lines += ["| Operator | Imported by | Versions | Refused attributes |", "|---|---|---|---|"]
        lines += [f"| {' | '.join([name, *cells])} |" for name, cells in sorted(rows.items())]
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
