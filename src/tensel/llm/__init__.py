"""Language models: load a checkpoint or a GGUF file, and generate text."""

from typing import TYPE_CHECKING

from tensel.importing.lazy import lazy_exports

if TYPE_CHECKING:
    from tensel.llm.loading import load
    from tensel.llm.model import Model
    from tensel.llm.session import Session

__all__ = ["Model", "Session", "load"]

__getattr__ = lazy_exports(
    __name__,
    {
        "Model": "tensel.llm.model:Model",
        "Session": "tensel.llm.session:Session",
        "load": "tensel.llm.loading:load",
    },
)
