; Calls a generated function on leaves, which are NumPy arrays and integers (see leaves.py), and
; returns leaves. It runs no Python code, so a result has an owner before a KeyboardInterrupt can be
; raised. `bridge.py` joins this file, layouts.ll and signals.ll into one module, and defines
; %Array, the fields of a NumPy array.

; The call plan that `bridge.py` builds for a function: its address, the size of a Python object's
; header, the type `ndarray`, None, the numbers of inputs and outputs, whether the outputs form a
; tuple, then the dtype and rank of each input and output. An integer has a null dtype and the rank
; -1, so that every leaf takes two words more than its rank.
%Plan = type { ptr, i64, ptr, ptr, i64, i64, i64, [0 x { ptr, i64 }] }

declare void @tensel_free(ptr)
declare void @Py_IncRef(ptr)
declare void @Py_DecRef(ptr)
declare ptr @PyObject_Type(ptr)
declare ptr @PySequence_GetItem(ptr, i64)
declare ptr @PyTuple_New(i64)
declare i32 @PyTuple_SetItem(ptr, i64, ptr)
declare ptr @PyBool_FromLong(i64)
declare ptr @PyCapsule_New(ptr, ptr, ptr)
declare ptr @PyCapsule_GetPointer(ptr, ptr)
declare ptr @PyErr_Occurred()
declare ptr @PyLong_FromLongLong(i64)
declare i64 @PyLong_AsUnsignedLongLongMask(ptr)
declare ptr @PyArray_NewFromDescr(ptr, ptr, i32, ptr, ptr, ptr, i32, ptr)
declare i32 @PyArray_SetBaseObject(ptr, ptr)
declare i8 @PyArray_EquivTypes(ptr, ptr)

define internal void @free_capsule(ptr %capsule) {
  %block = call ptr @PyCapsule_GetPointer(ptr %capsule, ptr null)
  call void @tensel_free(ptr %block)
  ret void
}

; Writes the words of an argument, and returns the address after them. Returns null if a tensor
; is not given as a C-contiguous, aligned array of the planned dtype and rank.
define internal ptr @write_argument(ptr %plan, i64 %index, ptr %object, ptr %words) {
  %wanted.at = getelementptr %Plan, ptr %plan, i64 0, i32 7, i64 %index
  %wanted = load { ptr, i64 }, ptr %wanted.at
  %wanted.dtype = extractvalue { ptr, i64 } %wanted, 0
  %is_integer = icmp eq ptr %wanted.dtype, null
  br i1 %is_integer, label %integer, label %tensor
integer:
  %word = call i64 @PyLong_AsUnsignedLongLongMask(ptr %object)
  store i64 %word, ptr %words
  %after = getelementptr i64, ptr %words, i64 1
  ret ptr %after
tensor:
  %type = call ptr @PyObject_Type(ptr %object)
  call void @Py_DecRef(ptr %type)
  %ndarray.at = getelementptr %Plan, ptr %plan, i64 0, i32 2
  %ndarray = load ptr, ptr %ndarray.at
  %is_array = icmp eq ptr %type, %ndarray
  br i1 %is_array, label %inspect, label %refuse
inspect:
  %header.at = getelementptr %Plan, ptr %plan, i64 0, i32 1
  %header = load i64, ptr %header.at
  %fields = getelementptr i8, ptr %object, i64 %header
  %array = load %Array, ptr %fields
  %rank = extractvalue { ptr, i64 } %wanted, 1
  %dtype = extractvalue %Array %array, 5
  %narrow = extractvalue %Array %array, 1
  %ndim = sext i32 %narrow to i64
  %flags = extractvalue %Array %array, 6
  %layout = and i32 %flags, 257 ; C-contiguous and aligned
  ; An unpickled array has an equal dtype, not the same one.
  %equal = call i8 @PyArray_EquivTypes(ptr %dtype, ptr %wanted.dtype)
  %has_dtype = icmp ne i8 %equal, 0
  %has_rank = icmp eq i64 %ndim, %rank
  %is_dense = icmp eq i32 %layout, 257
  %has_both = and i1 %has_dtype, %has_rank
  %fits = and i1 %has_both, %is_dense
  br i1 %fits, label %write, label %refuse
write:
  %data = extractvalue %Array %array, 0
  %dims = extractvalue %Array %array, 2
  %data.at = getelementptr i64, ptr %words, i64 1
  %dims.at = getelementptr i64, ptr %words, i64 2
  %bytes = shl i64 %rank, 3
  store ptr null, ptr %words
  store ptr %data, ptr %data.at
  call void @llvm.memcpy.p0.p0.i64(ptr %dims.at, ptr %dims, i64 %bytes, i1 false)
  %next = getelementptr i64, ptr %dims.at, i64 %rank
  ret ptr %next
refuse:
  ret ptr null
}

; Makes an integer, or an array that owns a result's block. Returns null, with an exception set, if
; memory runs out.
define internal ptr @wrap_result(ptr %plan, ptr %dtype, i64 %rank, ptr %words) {
  %is_integer = icmp eq ptr %dtype, null
  br i1 %is_integer, label %integer, label %tensor
integer:
  %word = load i64, ptr %words
  %number = call ptr @PyLong_FromLongLong(i64 %word)
  ret ptr %number
tensor:
  %block = load ptr, ptr %words
  %owner = call ptr @PyCapsule_New(ptr %block, ptr null, ptr @free_capsule)
  %unowned = icmp eq ptr %owner, null
  br i1 %unowned, label %fail, label %wrap
wrap:
  %ndarray.at = getelementptr %Plan, ptr %plan, i64 0, i32 2
  %ndarray = load ptr, ptr %ndarray.at
  %data.at = getelementptr i64, ptr %words, i64 1
  %data = load ptr, ptr %data.at
  %dims = getelementptr i64, ptr %words, i64 2
  %ndim = trunc i64 %rank to i32
  call void @Py_IncRef(ptr %dtype)
  ; 1281 is C-contiguous, aligned and writable.
  %array = call ptr @PyArray_NewFromDescr(ptr %ndarray, ptr %dtype, i32 %ndim, ptr %dims, ptr null, ptr %data, i32 1281, ptr null)
  %missing = icmp eq ptr %array, null
  br i1 %missing, label %drop, label %attach
attach:
  call i32 @PyArray_SetBaseObject(ptr %array, ptr %owner)
  ret ptr %array
drop:
  call void @Py_DecRef(ptr %owner)
  br label %fail
fail:
  ret ptr null
}

; Returns the result's leaves. If an argument needs converting, it returns None without running the
; function. After a failure it returns False, or null if a signal's handler has raised an exception.
define internal ptr @call_on_leaves(ptr %plan, ptr %context, ptr %words, ptr %args) {
start:
  %inputs.at = getelementptr %Plan, ptr %plan, i64 0, i32 4
  %inputs = load i64, ptr %inputs.at
  %outputs.at = getelementptr %Plan, ptr %plan, i64 0, i32 5
  %outputs = load i64, ptr %outputs.at
  br label %next_input
next_input:
  %index = phi i64 [ 0, %start ], [ %next.index, %input ]
  %cursor = phi ptr [ %words, %start ], [ %next.cursor, %input ]
  %more = icmp ult i64 %index, %inputs
  br i1 %more, label %input, label %run
input:
  %object = call ptr @PySequence_GetItem(ptr %args, i64 %index)
  call void @Py_DecRef(ptr %object) ; The caller's sequence keeps it alive.
  %next.cursor = call ptr @write_argument(ptr %plan, i64 %index, ptr %object, ptr %cursor)
  %next.index = add i64 %index, 1
  %refused = icmp eq ptr %next.cursor, null
  br i1 %refused, label %decline, label %next_input
decline:
  %none.at = getelementptr %Plan, ptr %plan, i64 0, i32 3
  %none = load ptr, ptr %none.at
  call void @Py_IncRef(ptr %none)
  ret ptr %none
run:
  %entry = load ptr, ptr %plan
  %status = call i32 @run_interruptibly(ptr %entry, ptr %context, ptr %words)
  %fine = icmp eq i32 %status, 0
  br i1 %fine, label %results, label %failed
failed:
  %exception = call ptr @PyErr_Occurred()
  %has_raised = icmp ne ptr %exception, null
  br i1 %has_raised, label %abandon, label %report
report:
  %false = call ptr @PyBool_FromLong(i64 0)
  ret ptr %false
results:
  %is_tuple.at = getelementptr %Plan, ptr %plan, i64 0, i32 6
  %is_tuple = load i64, ptr %is_tuple.at
  %is_single = icmp eq i64 %is_tuple, 0
  br i1 %is_single, label %next_output, label %several
several:
  %new = call ptr @PyTuple_New(i64 %outputs)
  %no_tuple = icmp eq ptr %new, null
  br i1 %no_tuple, label %abandon, label %next_output
next_output:
  %tuple = phi ptr [ null, %results ], [ %new, %several ], [ %tuple, %keep ]
  %position = phi i64 [ 0, %results ], [ 0, %several ], [ %next.position, %keep ]
  %source = phi ptr [ %words, %results ], [ %words, %several ], [ %next.source, %keep ]
  %remains = icmp ult i64 %position, %outputs
  br i1 %remains, label %output, label %done
output:
  %slot = add i64 %inputs, %position
  %made.at = getelementptr %Plan, ptr %plan, i64 0, i32 7, i64 %slot
  %made = load { ptr, i64 }, ptr %made.at
  %dtype = extractvalue { ptr, i64 } %made, 0
  %rank = extractvalue { ptr, i64 } %made, 1
  %leaf = call ptr @wrap_result(ptr %plan, ptr %dtype, i64 %rank, ptr %source)
  %no_leaf = icmp eq ptr %leaf, null
  %is_last = or i1 %no_leaf, %is_single
  br i1 %is_last, label %single, label %keep
single:
  call void @Py_DecRef(ptr %tuple)
  ret ptr %leaf
keep:
  call i32 @PyTuple_SetItem(ptr %tuple, i64 %position, ptr %leaf)
  %size = add i64 %rank, 2
  %next.source = getelementptr i64, ptr %source, i64 %size
  %next.position = add i64 %position, 1
  br label %next_output
done:
  ret ptr %tuple
abandon:
  ret ptr null
}

define internal i64 @integer_at(ptr %objects, i64 %index) {
  %at = getelementptr ptr, ptr %objects, i64 %index
  %object = load ptr, ptr %at
  %value = call i64 @PyLong_AsUnsignedLongLongMask(ptr %object)
  ret i64 %value
}

; The Python function `bridge(plan, context, words, key, leaves)`, in the convention METH_FASTCALL.
; Its first three arguments are addresses.
define ptr @tensel_bridge(ptr %self, ptr %objects, i64 %count) {
  %plan.word = call i64 @integer_at(ptr %objects, i64 0)
  %context.word = call i64 @integer_at(ptr %objects, i64 1)
  %words.word = call i64 @integer_at(ptr %objects, i64 2)
  %key = call i64 @integer_at(ptr %objects, i64 3)
  %leaves.at = getelementptr ptr, ptr %objects, i64 4
  %leaves = load ptr, ptr %leaves.at
  %plan = inttoptr i64 %plan.word to ptr
  %context = inttoptr i64 %context.word to ptr
  %words = inttoptr i64 %words.word to ptr
  %key.at = getelementptr %Context, ptr %context, i64 0, i32 7
  store i64 %key, ptr %key.at
  %result = call ptr @call_on_leaves(ptr %plan, ptr %context, ptr %words, ptr %leaves)
  ret ptr %result
}
