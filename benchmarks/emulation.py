"""The results of a processor with AVX-512 BF16, computed on one without. Its times mean nothing."""

from tensel import driver
from tensel.frontend.onnx import from_onnx
from tensel.runtime.keys import Keys
from tensel.runtime.model import Model
from tensel.target import Target

# That of Zen 4 and Zen 5. It decides where sums are cut, and so how they are rounded.
_CACHE_BYTES = 2**20


class _Wide(Target):
    """This processor. LLVM splits the vectors, and a dot product is computed by its definition."""

    vector_bits = 512


def in_bfloat16(path: str, threads: int) -> Model:
    vars(target := Target("x86-64-v4+avx512bf16"))["cache_bytes"] = _CACHE_BYTES
    loops = driver._run_to("loops", from_onnx(path), driver.Options(target, "bfloat16"))
    return Model(driver._linked(driver.Options(_Wide()), threads, loops), Keys(0))
