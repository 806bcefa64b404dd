"""Loads and calls compiled code. Nothing here imports the compiler.

The compiler hands over an `Artifact`: object files, weights and the signatures of the functions.
One call `model(x)` then goes through these steps:

1. `Model` (model.py) puts positional and named inputs in order.
2. If the model has state, `Stateful` (state.py) takes its lock, appends the state's arrays to the
   inputs, and prepares to undo the call should it fail (undo_log.py).
3. `Executable` (executable.py) takes an RNG key. It passes a function that uses closures, data
   types or Python callbacks to the evaluator, and any other to `NativeCode` (native/call.py).
4. The bridge (native/bridge.ll) writes the inputs' addresses and shapes into an array of 64-bit
   words, releases the GIL and calls the generated host function. Inputs other than dense NumPy
   arrays are converted (values/marshal.py) and flattened (native/leaves.py) first.
5. The host function checks sizes and runs the kernels. The support code (native/*.ll) gives it
   memory and threads.
6. The bridge wraps the results as NumPy arrays that own their memory, without a copy. After a
   failure, the error record of the call becomes an exception instead.

The folders:

- `native`: linking and calling machine code, the memory manager and the thread pool.
- `cuda`: what takes the place of steps 4 to 6 for a GPU, and the tensors there.
- `evaluator`: a register machine for what native code cannot do.
- `values`: conversion between Python's values and those of compiled functions.
- `builtins`: the functions, such as "vm.builtin.copy", that TVM's programs call by name.
- `formats`: the .tsl file format. saving.py builds `save`, `load` and pickling on it.
- `platform`: all that depends on the operating system.
"""

from tensel.importing import facades, lazy
from tensel.runtime import container as container
from tensel.runtime.artifact import (
    AbsentSpec as AbsentSpec,
    ObjectSpec as ObjectSpec,
    ScalarSpec as ScalarSpec,
    SequenceSpec as SequenceSpec,
    ShapeSpec as ShapeSpec,
    TensorSpec as TensorSpec,
    TupleSpec as TupleSpec,
)
from tensel.runtime.devices import empty as empty, from_dlpack as from_dlpack, tensor as tensor
from tensel.runtime.model import Model as Model
from tensel.runtime.values.marshal import ShapeTuple as ShapeTuple
from tensel.runtime.values.objects import ConstructorValue as ConstructorValue, RefValue as RefValue
from tensel.runtime.values.tensor import (
    Device as Device,
    Tensor as Tensor,
    convert as convert,
    cpu as cpu,
    device as device,
)

# TVM's names, which a process that only calls a model does not need.
_LAZY = {
    "Executable": "tensel.runtime.model:Model",
    "Module": "tensel.runtime.model:Model",
    "NDArray": "tensel.runtime.values.tensor:Tensor",
    "String": "builtins:str",
    "enabled": "tensel.runtime.module:enabled",
    "load_module": "tensel.runtime.module:load_module",
    **{name: f"{__name__}.{name}" for name in ("module", "ndarray", "profiling", "vm")},
}
__getattr__ = lazy.lazy_exports(__name__, _LAZY)
lazy.explain_missing_members(Model, "tensel.runtime.Module")

facades.export_imported(__name__, "container", *_LAZY)
