"""Relay's text format, which is TVM's.

Read `printer.py` first: its docstring shows a program. `tokens.py`, `type_parser.py` and
`expression_parser.py` read that text back, and `relay.parser` is their entry point. Tensors and
symbolic dimensions have no syntax, so they stand in a table after the program (`metadata.py`).
"""
