"""TVM's public names that Tensel does not have, and what to use instead.

The error for such a name takes its advice from here. This module is imported only after a lookup
has failed. docs/reference/tvm_missing.md is generated from it, by tests/test_tvm_names.py.
"""

_NONE = ""
_TUNING = "Nothing is tuned: compiling gives each kernel a schedule for the target."
_AUTOMATIC = "Compiling does this work itself, so leave it out."
_DEVICES = "The devices are the CPU and the first NVIDIA GPU."
_ONE_MACHINE = "A model runs on one machine, and nothing is distributed."
_REMOTE = "Save the model, copy the file, and open it there with `tensel.load`."
_VENDORS = "Tensel generates every kernel itself, and calls no other library or code generator."
_BYTECODE = "There is no bytecode: `relax.build` makes native code."
_EXTERNAL = "Kernels call no outside code. Call a registered function with `R.call_dps_packed`."
_TOOLCHAIN = "No C compiler is needed. `Model.export` writes a library for C."
_OBJECTS = "Values are plain Python objects, and the base class of IR is `ir.Node`."
_COMPUTE = "Write it with `te.compute`."

# The names that `tir` and `T` would share.
_INTRINSICS = {
    _EXTERNAL: """call_cpacked call_cpacked_lowered call_extern call_llvm_intrin
        call_llvm_pure_intrin call_packed call_packed_lowered call_pure_extern
        TVMBackendAllocWorkspace TVMBackendFreeWorkspace tvm_access_ptr tvm_stack_alloca
        tvm_stack_make_array tvm_stack_make_shape tvm_struct_get tvm_struct_set
        tvm_throw_last_error tvm_tuple""",
    "Compiling a graph for a GPU uses its tensor cores and asynchronous copies.": """create_barriers
        mma_fill mma_store ptx_arrive_barrier ptx_arrive_barrier_expect_tx ptx_commit_group
        ptx_cp_async ptx_cp_async_barrier ptx_cp_async_bulk ptx_init_barrier_thread_count
        ptx_ldmatrix ptx_mma ptx_mma_sp ptx_wait_barrier ptx_wait_group tvm_bmma_sync
        tvm_fill_fragment tvm_load_matrix_sync tvm_mma_sync tvm_store_matrix_sync""",
    "A loop function returns nothing: write the result to a buffer.": "ret",
    _NONE: """atan2 BufferRegion CommReducer clz copysign dp4a end_profile_intrinsic
        get_active_lane_mask hypot IndexMap isnullptr ldexp logaddexp lookup_param nextafter
        popcount ProducerLoad q_multiply_shift q_multiply_shift_per_axis Reduce
        start_profile_intrinsic trace tvm_thread_allreduce type_annotation undef vectorcombine
        vectorhigh vectorlow vscale""",
}
# Those of `relax.op` and `R`.
_GRAPH_OPERATORS = {
    _ONE_MACHINE: "ccl",
    "Use the function of this name in `relax.frontend.nn`.": "multinomial_from_uniform",
}
# Those of `relax.frontend.nn` and its `op`.
_COLLECTIVES = {_ONE_MACHINE: "ccl_allgather ccl_allreduce ccl_broadcast_from_worker0"}
# Those of `tensel`, `runtime` and `nd`.
_OTHER_DEVICES = {_DEVICES: "ext_dev metal opencl rocm vpi vulkan"}

# Those of `relay` and its `op`.
_RELAY_OPERATORS = {
    "Use `scatter_elements`.": "scatter scatter_add",
    "The target places all the work.": "device_copy",
    _NONE: "random vision",
}

# For each module or class, by its path below `tensel`: advice, and the names that it is for.
MISSING: dict[str, dict[str, str]] = {
    "": {
        _TUNING: "auto_scheduler autotvm dlight meta_schedule",
        _REMOTE: "exec rpc",
        _DEVICES: _OTHER_DEVICES[_DEVICES] + " hexagon micro",
        _OBJECTS: "Object register_object",
        "`tensel show --stage loops` prints the scheduled loops.": "lower",
        "`tensel.register_global_func` and `tensel.get_global_func` are here.": "ffi",
        "Use `tensel.cuda`.": "gpu",
        _NONE: "libinfo support",
    },
    "arith": {
        "`Analyzer.const_int_bound` bounds an expression.": """deduce_bound
            estimate_region_lower_bound estimate_region_strict_bound estimate_region_upper_bound
            IntervalSet IntSet""",
        _NONE: """detect_clip_bound detect_common_subexpr detect_iter_map detect_linear_equation
            Extension inverse_affine_iter_map iter_map_simplify IterMapExpr IterMark IterSplitExpr
            IterSumExpr normalize_iter_map_to_expr normalize_to_iter_sum ProofStrength
            solve_linear_equations solve_linear_inequalities subspace_divide""",
    },
    "contrib": {
        _VENDORS: """cblas coreml_runtime cublas cublaslt cudnn cutlass dnnl hipblas miopen mkl mps
            msc nnpack rocblas tflite_runtime thrust""",
        _TOOLCHAIN: "cc clang emcc ndk nvcc tar xcode",
        _DEVICES: "hexagon rocm spirv",
        "Use `runtime.from_dlpack`.": "dlpack",
        "Use `concurrent.futures`.": "popen_pool",
        "`tensel profile` times each kernel.": "debugger",
        _NONE: "download pickle_memoize random tvmjs",
    },
    "error": {
        "An importer raises `UnsupportedError` or `ModelError`.": """OpAttributeInvalid
            OpAttributeRequired OpAttributeUnImplemented OpError OpNotImplemented""",
        _NONE: "register_error RPCError",
    },
    "ir": {
        "Attributes are `DictAttrs`.": "Attrs",
        _NONE: "CallingConv diagnostics GlobalInfo PointerType register_intrin_lowering supply",
    },
    "ir.instrument": {_NONE: "PassPrintingInstrument PassTimingInstrument"},
    "relax": {
        _BYTECODE: "exec_builder ExecBuilder VMInstrumentReturnKind",
        _ONE_MACHINE: "distributed",
        _VENDORS: "backend",
        "A variable is its own `vid`.": "Id",
        "Use `PyExprMutator`, or the patterns of `relax.dpl`.": """binding_rewrite
            DataflowBlockRewrite""",
        "Call Python with `R.call_py_func`.": "base_py_module BasePyModule",
    },
    "relax.VirtualMachine": {_BYTECODE: "set_instrument"},
    "relax.analysis": {
        _NONE: "estimate_memory_usage has_reshape_pattern suggest_layout_transforms",
    },
    "relax.frontend": {"Convert the model to ONNX.": "stablehlo"},
    "relax.frontend.nn": {
        **_COLLECTIVES,
        "Call a registered function with `nn.extern`.": """add_extern ExternModule ObjectModule
            SourceModule""",
        "`Module.jit` takes and gives PyTorch's tensors.": "torch",
        _NONE: "llm",
    },
    "relax.frontend.nn.op": _COLLECTIVES,
    "relax.frontend.torch": {
        "Use `from_exported_program`.": "from_fx",
        'Use `torch.compile(module, backend="tensel")`.': "dynamo_capture_subgraphs relax_dynamo",
    },
    "relax.op": {
        **_GRAPH_OPERATORS,
        _ONE_MACHINE: "ccl distributed",
        "The attributes of a call are `DictAttrs`.": "op_attrs",
    },
    "relax.op.nn": {_NONE: "attention_var_len"},
    "relax.testing": {_NONE: "get_relax_matmul_module lib_comparator runtime_builtin transform"},
    "relax.transform": {
        _AUTOMATIC: """AllocateWorkspace CallTIRRewrite CombineParallelMatmul ComputePrimValue
            DataflowUseInplaceCalls KillAfterLastUse LowerAllocTensor LowerRuntimeBuiltin
            RealizeVDevice RewriteDataflowReshape StaticPlanBlockMemory VMBuiltinLower
            VMShapeLower""",
        "Compiling chooses the layouts.": """AlterOpImpl AttachAttrLayoutFreeBuffers ConvertLayout
            OptimizeLayoutTransform SplitLayoutRewritePreproc""",
        "Give `tensel.compile` a `precision`.": "ToMixedPrecision",
        _TUNING: """FewShotTuning MetaScheduleApplyDatabase MetaScheduleTuneIRMod
            MetaScheduleTuneTIR""",
        _VENDORS: "AttachExternModules MergeCompositeFunctions RunCodegen SplitCallTIRByPattern",
        "Write the rewrite with the patterns of `relax.dpl`.": """AdjustMatmulOrder
            ExpandMatmulOfSum FuseOpsByPattern FuseTransposeMatmul FusionPattern
            PatternCheckContext RemoveRedundantReshape ReorderPermuteDimsAfterConcat
            ReorderTakeAfterMatmul""",
        _ONE_MACHINE: "IPCAllReduceRewrite LowerGPUIPCAllocStorage",
        "Give `LegalizeOps` a `customize_legalize_map`.": "legalize_ops",
        _NONE: """FastMathTransform FoldBatchnormToConv2D LazyGetInput LazySetOutput
            LazyTransformParams NormalizeGlobalVar RemoveUnusedOutputs RewriteCUDAGraph
            TopologicalSort UpdateParamStructInfo UpdateVDevice""",
    },
    "relay": {
        **_RELAY_OPERATORS,
        "Compile the quantised ONNX model with `tensel.compile`.": "qnn quantize",
        "Use `relay.ExprMutator`, or the patterns of `relax.dpl` on a graph.": "dataflow_pattern",
        "Use `relay.create_executor`.": "vm",
        "Use `transform.PassContext`.": "build_config",
        "`relay.build` optimises, and keeps no Relay.": "optimize",
        _NONE: "contrib debug random type_functor TypeFunctor TypeMutator TypeVisitor vision",
    },
    "relay.analysis": {
        _NONE: """all_dtypes CallGraph check_basic_block_normal_form check_constant detect_feature
            extract_fused_functions extract_intermdeiate_expr Feature get_calibration_data
            get_total_mac_number list_op_freqs search_fc_transpose""",
    },
    "relay.backend": {_BYTECODE: "vm", _NONE: "executor_factory graph_executor_codegen"},
    "relay.frontend": {
        "Use `relax.frontend.torch.from_exported_program`.": "from_pytorch",
        "Convert the model to ONNX.": """from_caffe from_caffe2 from_coreml from_darknet from_keras
            from_mxnet from_oneflow from_paddle from_tensorflow from_tflite""",
    },
    "relay.op": {**_RELAY_OPERATORS, _VENDORS: "contrib", _TUNING: "strategy"},
    "relay.op.annotation": {"The target places all the work.": "on_device"},
    "relay.op.image": {_NONE: "affine_grid crop_and_resize dilation2d grid_sample"},
    "relay.op.nn": {
        "Use the plain operator: compiling chooses its algorithm and layout.": """
            contrib_conv2d_gemm_without_weight_transform contrib_conv2d_nchwc
            contrib_conv2d_winograd_weight_transform
            contrib_conv2d_winograd_without_weight_transform
            contrib_conv3d_winograd_weight_transform
            contrib_conv3d_winograd_without_weight_transform contrib_dense_pack
            contrib_depthwise_conv2d_nchwc""",
        _NONE: "deformable_conv2d fifo_buffer sparse_add sparse_dense sparse_transpose",
    },
    "relay.testing": {
        "The networks here are `mlp`, `mobilenet` and `resnet`.": """dcgan densenet dqn inception_v3
            lstm resnet_3d squeezenet synthetic vgg""",
        _NONE: "run_as_python to_python",
    },
    "relay.transform": {
        "Compiling optimises the program in the graph IR, so leave it out.": """AlterOpLayout
            BackwardFoldScaleAxis CanonicalizeCast CanonicalizeOps CombineParallelBatchMatmul
            CombineParallelConv2D CombineParallelDense ConvertLayout DefuseOps DynamicToStatic
            FoldExplicitPadding FoldScaleAxis ForwardFoldScaleAxis FuseOps Inline LambdaLift
            PartialEvaluate PlanDevices SimplifyExpr SimplifyInference""",
        _VENDORS: "AnnotateTarget MergeCompilerRegions MergeComposite PartitionGraph",
        "Give `tensel.compile` a `precision`.": "ToMixedPrecision",
        "Use `relay.transform.gradient`.": "FirstOrderGradient",
        _NONE: """Defunctionalization EtaExpand FakeQuantizationToInteger FastMath LazyGradientInit
            to_cps ToBasicBlockNormalForm ToCPS un_cps""",
    },
    "runtime": {
        **_OTHER_DEVICES,
        _OBJECTS: "Object PackedFunc Scriptable",
        _ONE_MACHINE: "disco",
        _TOOLCHAIN: "load_static_library system_lib",
        "A model has its own `threads`.": "num_threads",
        "Use `save_param_dict` and `load_param_dict`, which give and take bytes.": """
            load_param_dict_from_file save_param_dict_to_file""",
    },
    "runtime.Module": {
        "`tensel show --stage llvm` and `--stage asm` print the code.": "get_source inspect_source",
        "A model is one module, which has the kernels too.": """import_module imported_modules
            imports""",
        "Use `save` or `export_library`.": "write_to_file",
    },
    "script": {
        "Use the methods `script` and `show` of a node.": "highlight printer",
    },
    "script.ir": {"Call Python with `R.call_py_func`.": "pyfunc"},
    "script.relax": {**_GRAPH_OPERATORS, _ONE_MACHINE: "ccl device_mesh dist DTensor"},
    "script.tir": {
        **_INTRINSICS,
        "Use a loop of `T.thread_binding`.": "env_thread launch_thread",
        "Use `T.handle`.": "Ptr",
        "Use `T.alloc_buffer`.": "allocate_const realize",
        "Use `T.block_attr` or a loop's `annotations`.": "attr",
        "Use `T.shuffle_xor`.": """tvm_warp_activemask tvm_warp_shuffle tvm_warp_shuffle_down
            tvm_warp_shuffle_up""",
        _NONE: _INTRINSICS[_NONE] + " index_map",
    },
    "target": {
        'Name the processor, as in `Target("llvm -mcpu=skylake-avx512")` or `Target("cuda")`.': """
            arm_cpu create cuda list_tags rasp riscv_cpu tag""",
        _DEVICES: "bifrost hexagon intel_graphics mali rocm stm32",
        _NONE: "codegen datatype TargetKind VirtualDevice x86",
    },
    "te": {
        "Make a function with `te.create_prim_func`, and a `tir.Schedule` of that.": """
            create_schedule decl_tensor_intrin Schedule Stage thread_axis""",
        "Write the loop with `te.extern`.": "hybrid scan ScanOp",
        "Use `relax.transform.Gradient` on a graph.": "gradient",
        _NONE: "AXIS_SEPARATOR logaddexp PlaceholderOp popcount tag tag_scope trace",
    },
    "testing": {
        "Use `pytest.mark.parametrize`.": "parameters",
        "Use `pytest.mark.skipif` or `pytest.mark.xfail`.": """exclude_targets known_failing_targets
            requires_cublas requires_cuda_compute_version requires_cudnn requires_cutlass
            requires_hexagon requires_metal requires_multi_gpu requires_nccl requires_opencl
            requires_rocm requires_rpc requires_tensorcore requires_vulkan requires_x86
            skip_if_32bit""",
        "Compare with `ir.assert_structural_equal`.": "CompareBeforeAfter",
        _NONE: "check_bool_expr_is_true check_int_constraints_trans_consistency",
    },
    "tir": {
        **_INTRINSICS,
        "`T` has this name, for use in a script.": "address_of assume call_intrin",
        "Compiling lowers loop functions itself.": "get_default_tir_pipeline get_tir_pipeline",
        "Write a pass with `transform.module_pass` and `tir.stmt_functor`.": """functor
            PyStmtExprMutator PyStmtExprVisitor transform""",
        _NONE: _INTRINSICS[_NONE]
        + """ AllocateConst AttrStmt bijective_layout BijectiveLayout BlockDependenceInfo BlockScope
            BufferRealize call_tir CallEffectKind DataProducer DeclBuffer layout Layout
            MatchBufferRegion ScheduleState stmt_list stmt_seq StmtSRef tensor_intrin
            TensorIntrin""",
    },
    "tir.Schedule": {
        _TUNING: """enter_postproc fork_seed sample_categorical sample_compute_location
            sample_partitioned_tile sample_perfect_tile seed""",
        "A kernel with no schedule gets the target's own micro-kernels.": "blockize tensorize",
        "Use `split_with_tail` or `peel`.": "loop_partition pad_einsum",
        "Use `cache_read` or `cache_write`.": """cache_index cache_inplace read_at reindex
            reindex_cache_read reindex_cache_write rolling_buffer set_scope write_at""",
        _NONE: """add_unit_loop annotate annotate_buffer_access can_decompose_padding
            decompose_padding get_output_blocks get_sref remove_rv reorder_block_iter_var
            set_axis_separator state storage_align transform_block_layout transform_layout
            unannotate unsafe_hide_buffer_access unsafe_set_dtype""",
    },
    "tir.analysis": {
        "Use `ir.structural_equal`.": "expr_deep_equal",
        _NONE: """calculate_allocated_bytes detect_buffer_access_lca estimate_tir_flops
            get_block_access_region get_block_read_write_region undefined_vars verify_gpu_code
            verify_memory verify_ssa verify_well_formed""",
    },
    "tir.schedule": {_NONE: "analysis ExprRV Instruction InstructionKind testing transform"},
    "topi": {
        _TUNING: "arm_cpu cuda generic gpu x86",
        _COMPUTE: """argwhere dynamic_strided_slice index_put layout_transform matrix_set_diag
            reverse_sequence searchsorted sequence_mask slice_scatter sliding_window
            sparse_to_dense stft strided_set unique unravel_index""",
        _NONE: "cpp tag vision",
    },
    "topi.image": {_COMPUTE: "affine_grid crop_and_resize grid_sample resize1d resize3d"},
    "topi.nn": {
        _COMPUTE: """batch_to_space_nd conv1d_transpose_ncw conv3d_transpose_ncdhw correlation_nchw
            deformable_conv2d_nchw depth_to_space depthwise_conv2d_nhwc dilate lstm mirror_pad
            pool_grad space_to_batch_nd space_to_depth upsampling3d""",
    },
    "transform": {_NONE: "ApplyPassToFunction"},
}

# The modules and classes that the table has under another path.
_PUBLIC_PATHS = {
    "frontend.nn": "relax.frontend.nn",
    "frontend.nn.op": "relax.frontend.nn.op",
    "ir.transform": "transform",
    **{f"script.ir_builder.{name}": f"script.{name}" for name in ("ir", "relax", "tir")},
    "testing.utils": "testing",
}


def explanation(owner: str, name: str) -> str | None:
    """What to tell a user who asks the module or class `owner` for `name`, if TVM has that."""
    path = owner.removeprefix("tensel").removeprefix(".")
    path = _PUBLIC_PATHS.get(path, path)
    for advice, names in MISSING.get(path, {}).items():
        if name in names.split():
            full_name = ".".join(filter(None, ("tensel", path, name)))
            return f"{full_name} is a name of TVM's that Tensel does not have. {advice}".rstrip()
    return None
