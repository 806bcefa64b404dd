"""The public names whose implementation lies in a higher layer than the name itself.

TVM's interface has `relax.build` in the package of the graph IR, although building needs the whole
compiler. Imports in Tensel point only down, so such names are resolved through this table when they
are first used. It is the one exception to the layers.

A value is "module" or "module:attribute". A key that ends in `*` stands for all names of a module.
"""

UPWARD_NAMES = {
    # Modules
    "tensel.relax.frontend.from_onnx": "tensel.frontend.onnx:from_onnx",
    "tensel.relax.frontend.nn.*": "tensel.frontend.nn",
    "tensel.relax.frontend.onnx.from_onnx": "tensel.frontend.onnx:from_onnx",
    "tensel.relax.frontend.torch.*": "tensel.frontend.torch",
    "tensel.relax.transform.*": "tensel.tvm_interface.transform",
    "tensel.tir.schedule.*": "tensel.schedule",
    # Functions and classes
    "tensel.ir.PrimExpr": "tensel.tir:PrimExpr",
    "tensel.ir.Range": "tensel.tir:Range",
    "tensel.ir.RelaxExpr": "tensel.relax:Expr",
    "tensel.relax.build": "tensel.tvm_interface.build:build",
    "tensel.relax.get_default_pipeline": "tensel.tvm_interface.pipelines:get_default_pipeline",
    "tensel.relax.get_pipeline": "tensel.tvm_interface.pipelines:get_pipeline",
    "tensel.relax.register_pipeline": "tensel.tvm_interface.pipelines:register_pipeline",
    "tensel.relax.training.SetupTrainer": "tensel.tvm_interface.setup_trainer:SetupTrainer",
    "tensel.relax.training.Trainer": "tensel.tvm_interface.trainer:Trainer",
    "tensel.relay.build": "tensel.tvm_interface.relay_build:build",
    "tensel.relay.build_module.build": "tensel.tvm_interface.relay_build:build",
    "tensel.relay.build_module.create_executor": "tensel.relay:create_executor",
    "tensel.relay.create_executor": "tensel.tvm_interface.relay_executor:create_executor",
    "tensel.relay.expr.Function": "tensel.relay.function:Function",
    "tensel.relay.expr.bind": "tensel.relay.analysis.variables:bind",
    "tensel.relay.frontend.from_onnx": "tensel.tvm_interface.relay_build:from_onnx",
    "tensel.runtime.DataType": "tensel.ir.data_type:DataType",
    "tensel.runtime.DataTypeCode": "tensel.ir.data_type:DataTypeCode",
    "tensel.runtime.const": "tensel.tir:const",
    "tensel.tir.Schedule": "tensel.schedule:Schedule",
    "tensel.tir.build": "tensel.tvm_interface.build:build_loop_functions",
    "tensel.tir.comm_reducer": "tensel.te:comm_reducer",
    "tensel.tir.sum": "tensel.te:sum",
    # The parts of Relay that TVM also has in other packages
    "tensel.runtime.load_param_dict": "tensel.relay:load_param_dict",
    "tensel.runtime.save_param_dict": "tensel.relay:save_param_dict",
    "tensel.ir.Constructor": "tensel.relay:Constructor",
    "tensel.ir.IncompleteType": "tensel.relay:IncompleteType",
    "tensel.ir.RelayExpr": "tensel.relay:Expr",
    "tensel.ir.RelayRefType": "tensel.relay:RelayRefType",
    "tensel.ir.TensorType": "tensel.relay:TensorType",
    "tensel.ir.TypeConstraint": "tensel.relay:TypeConstraint",
    "tensel.ir.TypeData": "tensel.relay:TypeData",
    "tensel.ir.TypeRelation": "tensel.relay:TypeRelation",
    # The calls of `script.ir_builder` that TVM also has in `R` and `T`
    **{
        f"tensel.script.{namespace}.{name}": f"tensel.script.ir_builder.{namespace}:{name}"
        for namespace, own in [
            ("relax", ["emit_var_binding", "func_ret_struct_info", "func_ret_value"]),
            ("tir", []),
        ]
        for name in ("Else", "If", "Then", "arg", "func_name", *own)
    },
    # ONNX's interface to a backend
    "tensel.frontend.onnx.is_compatible": "tensel.driver.onnx_backend:is_compatible",
    "tensel.frontend.onnx.prepare": "tensel.driver.onnx_backend:prepare",
    "tensel.frontend.onnx.run_model": "tensel.driver.onnx_backend:run_model",
    "tensel.frontend.onnx.run_node": "tensel.driver.onnx_backend:run_node",
    "tensel.frontend.onnx.supports_device": "tensel.driver.onnx_backend:supports_device",
    # What methods do, for `lazy.upward`
    "Operator.gradient": "tensel.relax.op",
    "Node.script": "tensel.ir.printer:print_script",
    "relax.Function.bind_params": "tensel.relax.rewriting.binding:bind_params",
    "relax.Function.bind_symbolic_vars": "tensel.relax.rewriting.binding:bind_symbolic_vars",
    "relay.Expr.astype": "tensel.relay.op:cast",
    "relay.Expr.as_function": "tensel.relay.analysis.variables:as_function",
    "te.Tensor.operators": "tensel.topi",
    "compile.passes_for": "tensel.tvm_interface.pipelines:passes_for",
    "Model.export": "tensel.export:export",
    "Model.save": "tensel.runtime.saving:to_archive",
    "Model.__reduce__": "tensel.runtime.saving:to_pickle",
}
