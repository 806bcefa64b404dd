"""Builds the graph of a model's step, for the formats that its weights have."""

from __future__ import annotations

from collections.abc import Mapping

from tensel import relax
from tensel.error import ModelError
from tensel.frontend import nn
from tensel.ir import IRModule
from tensel.llm.architectures import ARCHITECTURES
from tensel.llm.config import Config
from tensel.llm.layers import Attention, Linear
from tensel.llm.layout import Layout
from tensel.weights.formats import FORMATS
from tensel.weights.panels import packed_shape

_CACHE = ".cache"
_MOST_LISTED = 4


def export(config: Config, layout: Layout) -> IRModule:
    """The function "main" takes what `Llama.main` does, the weights by name, and the caches."""
    model = ARCHITECTURES[config.architecture](config, "lm_head.weight" in layout.tensors)
    shapes: dict[str, tuple[int, ...]] = {}
    for path, linear in list(model._find(Linear, "")):
        stacked = [linear.experts] if linear.experts else []
        shapes[f"{path}.weight"] = *stacked, linear.outputs, linear.inputs
        if f"{path}.bias" in layout.tensors and not stacked:
            linear.bias = nn.Parameter([linear.outputs], "float32")
    for name, param in model.named_parameters():
        if not name.endswith(_CACHE):
            shapes[name] = tuple(size for size in param.shape if isinstance(size, int))
    _check_tensors(shapes, layout)
    for path, linear in list(model._find(Linear, "")):
        linear.format, _ = layout.tensors[f"{path}.weight"]
        sizes = linear.outputs, linear.inputs, layout.panel_width
        packed = packed_shape(FORMATS[linear.format], *sizes)
        linear.weight = nn.Parameter([max(linear.experts, 1), *packed], "uint32")
    for _, attention in model._find(Attention, ""):
        attention.cache.to(layout.cache_dtype)
    rotations = max(config.rotation_of_layer) + 1
    step = {
        "tokens": nn.spec.Tensor(["tokens"], "int64"),
        "wanted": nn.spec.Tensor(["wanted"], "int64"),
        "places": nn.spec.Tensor(["tokens", 2], "int64"),
        "page_table": nn.spec.Tensor(["sequences", "length"], "int64"),
        "angles": nn.spec.Tensor(["tokens", rotations, 2, config.rotary_pairs], "float32"),
    }
    module: IRModule = model.export_tvm({"main": step})[0]
    main = module["main"]
    params = sorted(main.params, key=lambda param: param.name_hint.endswith(_CACHE))
    module["main"] = relax.Function(params, main.body, attrs=main.attrs)
    return module


def _check_tensors(wanted: Mapping[str, tuple[int, ...]], layout: Layout) -> None:
    found = {name: shape for name, (_, shape) in layout.tensors.items()}
    faults = [f"{name!r} is missing" for name in wanted if name not in found]
    for name, shape in found.items():
        if name not in wanted:
            faults.append(f"{name!r} has no place in this architecture")
        elif shape != wanted[name]:
            faults.append(f"{name!r} has the shape {shape}, not {wanted[name]}")
    if faults:
        more = f"; and {len(faults) - _MOST_LISTED} more" if faults[_MOST_LISTED:] else ""
        listed = "; ".join(faults[:_MOST_LISTED])
        raise ModelError(f"the tensors do not fit the model's configuration: {listed}{more}")
