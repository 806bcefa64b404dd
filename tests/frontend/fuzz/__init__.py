"""Random ONNX graphs with symbolic sizes, checked against ONNX Runtime and `onnx.reference`."""
