"""Whole ONNX models in ONNX's text form."""

import onnx


def parsed(text, opset=21):
    imports = f'["": {opset}, "local": 1]'
    return onnx.parser.parse_model(f"<ir_version: 10, opset_import: {imports}> {text}")
