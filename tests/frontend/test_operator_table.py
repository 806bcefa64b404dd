import re

import onnx
from frontend.operator_table import PAGE, page

from tensel.frontend.onnx.converters import CONVERTERS


def test_the_page_is_current(missing):
    text = PAGE.read_text("utf-8")
    version = re.search(r"schemas of onnx (\d+\.\d+)", text)[1]
    if not onnx.__version__.startswith(f"{version}."):
        missing(f"the page is for onnx {version}: `make operators` writes it for this one")
    assert text == page(), "`make operators` writes the page again"


def test_a_row_follows_the_importer(monkeypatch):
    monkeypatch.delitem(CONVERTERS, "Relu")
    monkeypatch.delitem(CONVERTERS, "Abs")
    monkeypatch.setitem(CONVERTERS, "Flatten", lambda x: x)
    monkeypatch.setitem(CONVERTERS, "org.example.Twice", lambda x: x + x)
    text = page()
    assert "| Abs | refused | 6, 13 |" in text
    assert "| Relu | refused; function body | 6, 13; 14" in text
    assert re.search(r"\| Flatten \| converter \| 1, 9, 11, .* \| `axis` \|", text)
    assert re.search(r"## org.example\n(.*\n)+\| Twice \| converter \| any \|", text)
