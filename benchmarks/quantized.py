"""Quantised forms of the suite's models. ONNX Runtime's tools make those that are not published."""

import logging
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks.exports import cache_folder
from benchmarks.suite import SUITE, on_hub

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

_CALIBRATION_IMAGES = 8


def _static(source: str, path: Path) -> None:
    """The QDQ form that suits x86: unsigned activations, and signed weights for each channel."""
    from onnxruntime import quantization

    images = np.random.default_rng(1).standard_normal((_CALIBRATION_IMAGES, 1, 3, 224, 224))
    feeds = ({"pixel_values": each} for each in images.astype(np.float32))

    class Reader(quantization.CalibrationDataReader):
        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(feeds, None)

    settings = {"per_channel": True, "activation_type": quantization.QuantType.QUInt8}
    quantization.quantize_static(source, path, Reader(), **settings)


def _four_bits(source: str, path: Path) -> None:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(source, block_size=32, is_symmetric=True)
    quantizer.process()
    quantizer.model.save_model_to_file(str(path))


def _made(model: str, quantize: Callable[[str, Path], None]) -> Callable[[], str]:
    def find() -> str:
        path = cache_folder() / f"{model}{quantize.__name__}.onnx"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=path.parent) as folder:
                logging.disable(logging.INFO)  # The tools write a line for each node.
                quantize(SUITE[model].path(), unfinished := Path(folder, path.name))
                unfinished.rename(path)
        return str(path)

    return find


# For each, the model of the suite that it stands for, and its file.
QUANTIZED = {
    "MiniLM-dynamic": ("MiniLM", on_hub("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")),
    "MiniLM-4bit": ("MiniLM", _made("MiniLM", _four_bits)),
    "ResNet-50-QDQ": ("ResNet-50", _made("ResNet-50", _static)),
}
