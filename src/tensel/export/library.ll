; The functions that every exported library has, as `header.h.in` describes them. This folder's .ll
; files and the runtime's support code form one module. `wrappers.py` defines the `@model.*`
; functions, and `export` fills in the constants, such as the first RNG key, by `string.Template`.

; A mutex, and the id of the process that initialised it.
%Lock = type { [8 x i64], i32 }
; An open model:
; 0 the label and the weights
; 1 the number of threads
; 2 the next RNG key
; 3 the lock of the state
; 4 idle contexts, or null
; 5 the state and its undo logs
; 6 whether the weights are mapped from the file
; 7 whether a call has begun, and has neither succeeded nor been undone
; 8 how many calls have used the state
%Instance = type { ptr, i64, i64, %Lock, [64 x ptr], ptr, i1, i8, i64 }
%Tensor = type { ptr, i32, i32, [8 x i64], ptr }

declare ptr @model.missing_feature()
declare i32 @model.describe(ptr, ptr, i64)
declare i64 @model.first_key(i64)

declare ptr @calloc(i64, i64)

@no_model = private constant [18 x i8] c"the model is NULL\00"
@no_place = private constant [80 x i8] c"the path and the place for the model must not be NULL, nor the threads negative\00"
@no_memory = private constant [14 x i8] c"out of memory\00"
@no_feature = private constant [73 x i8] c"the code needs %s, which this processor lacks; export for a lower target\00"

define internal i64 @message_capacity(ptr %error) {
  %is_absent = icmp eq ptr %error, null
  %room = select i1 %is_absent, i64 0, i64 1024
  ret i64 %room
}

; Formats a message into %error, which may be null, and returns %status.
define internal i32 @fail(ptr %error, i32 %status, ptr %format, ptr %text) {
  %room = call i64 @message_capacity(ptr %error)
  call i32 (ptr, i64, ptr, ...) @snprintf(ptr %error, i64 %room, ptr %format, ptr %text)
  ret i32 %status
}

define i32 @library.open(ptr %path, i32 %threads, ptr %place, ptr %error) {
  %status = call i32 @open_instance(ptr %path, i1 false, i32 %threads, ptr %place, ptr %error)
  ret i32 %status
}

define i32 @library.open_shared(ptr %path, i32 %threads, ptr %place, ptr %error) {
  %status = call i32 @open_instance(ptr %path, i1 true, i32 %threads, ptr %place, ptr %error)
  ret i32 %status
}

define internal i32 @open_instance(ptr %path, i1 %is_shared, i32 %threads, ptr %place, ptr %error) {
start:
  %no_path = icmp eq ptr %path, null
  %no_place = icmp eq ptr %place, null
  %is_negative = icmp slt i32 %threads, 0
  %is_null = or i1 %no_path, %no_place
  %is_wrong = or i1 %is_null, %is_negative
  br i1 %is_wrong, label %refuse, label %probe
probe:
  store ptr null, ptr %place
  %feature = call ptr @model.missing_feature()
  %can_run = icmp eq ptr %feature, null
  br i1 %can_run, label %allocate, label %unsupported
allocate:
  %model = call ptr @calloc(i64 1, i64 ptrtoint (ptr getelementptr (%Instance, ptr null, i64 1) to i64))
  %is_granted = icmp ne ptr %model, null
  br i1 %is_granted, label %load, label %exhausted
load:
  %status = call i32 @load_instance(ptr %model, ptr %path, i1 %is_shared, ptr %error)
  %is_loaded = icmp eq i32 %status, 0
  br i1 %is_loaded, label %fill, label %abandon
fill:
  %default = call i64 @default_threads()
  %asked = zext i32 %threads to i64
  %is_default = icmp eq i32 %threads, 0
  %count = select i1 %is_default, i64 %default, i64 %asked
  %threads.at = getelementptr %Instance, ptr %model, i64 0, i32 1
  %key.at = getelementptr %Instance, ptr %model, i64 0, i32 2
  store i64 %count, ptr %threads.at
  store i64 $key, ptr %key.at
  store ptr %model, ptr %place
  ret i32 0
refuse:
  %bad_argument = call i32 @fail(ptr %error, i32 1, ptr @no_place, ptr null)
  ret i32 %bad_argument
unsupported:
  %lacking = call i32 @fail(ptr %error, i32 4, ptr @no_feature, ptr %feature)
  ret i32 %lacking
abandon:
  call void @unload_instance(ptr %model)
  call void @free(ptr %model)
  ret i32 %status
exhausted:
  %no_memory = call i32 @fail(ptr %error, i32 2, ptr @no_memory, ptr null)
  ret i32 %no_memory
}

define internal void @free_context(ptr %context) {
  %is_absent = icmp eq ptr %context, null
  br i1 %is_absent, label %done, label %free
free:
  call void @tensel_dispose(ptr %context)
  call void @free(ptr %context)
  br label %done
done:
  ret void
}

define void @library.close(ptr %model) {
start:
  %is_absent = icmp eq ptr %model, null
  br i1 %is_absent, label %done, label %next
next:
  %index = phi i64 [ 0, %start ], [ %next.index, %next ]
  %slot = getelementptr %Instance, ptr %model, i64 0, i32 4, i64 %index
  %context = load ptr, ptr %slot
  call void @free_context(ptr %context)
  %next.index = add i64 %index, 1
  %more = icmp ult i64 %next.index, 64
  br i1 %more, label %next, label %unload
unload:
  call void @tensel_dismiss()
  call void @unload_instance(ptr %model)
  call void @free(ptr %model)
  br label %done
done:
  ret void
}

define void @library.seed(ptr %model, i64 %seed) {
  %key = call i64 @model.first_key(i64 %seed)
  %key.at = getelementptr %Instance, ptr %model, i64 0, i32 2
  store atomic i64 %key, ptr %key.at monotonic, align 8
  ret void
}

define void @library.release(ptr %tensor) {
  %is_absent = icmp eq ptr %tensor, null
  br i1 %is_absent, label %done, label %free
free:
  %owner.at = getelementptr %Tensor, ptr %tensor, i64 0, i32 4
  %owner = load ptr, ptr %owner.at
  call void @tensel_free(ptr %owner)
  store %Tensor zeroinitializer, ptr %tensor
  br label %done
done:
  ret void
}

; Takes an idle context, or allocates one. Returns null if memory runs out.
define internal ptr @take_context(ptr %model) {
start:
  br label %try
try:
  %index = phi i64 [ 0, %start ], [ %next.index, %next ]
  %slot = getelementptr %Instance, ptr %model, i64 0, i32 4, i64 %index
  %idle = atomicrmw xchg ptr %slot, ptr null acquire
  %is_empty = icmp eq ptr %idle, null
  br i1 %is_empty, label %next, label %found
next:
  %next.index = add i64 %index, 1
  %more = icmp ult i64 %next.index, 64
  br i1 %more, label %try, label %make
found:
  ret ptr %idle
make:
  %new = call ptr @calloc(i64 1, i64 ptrtoint (ptr getelementptr (%Context, ptr null, i64 1) to i64))
  ret ptr %new
}

; Keeps a context for a later call, or frees it if all 64 slots are full.
define internal void @return_context(ptr %model, ptr %context) {
start:
  br label %try
try:
  %index = phi i64 [ 0, %start ], [ %next.index, %next ]
  %slot = getelementptr %Instance, ptr %model, i64 0, i32 4, i64 %index
  %attempt = cmpxchg ptr %slot, ptr null, ptr %context release monotonic
  %is_kept = extractvalue { ptr, i1 } %attempt, 1
  br i1 %is_kept, label %done, label %next
next:
  %next.index = add i64 %index, 1
  %more = icmp ult i64 %next.index, 64
  br i1 %more, label %try, label %full
full:
  call void @free_context(ptr %context)
  br label %done
done:
  ret void
}

; After a fork the mutex may be held by a thread that is gone, so each process initialises it once.
; While one thread does that, the owner field holds the negated process id, and the others wait.
define internal void @take_lock(ptr %lock) {
start:
  %process = call i32 @getpid()
  %clearing = sub i32 0, %process
  %owner.at = getelementptr %Lock, ptr %lock, i64 0, i32 1
  br label %look
look:
  %owner = load atomic i32, ptr %owner.at acquire, align 4
  %is_own = icmp eq i32 %owner, %process
  br i1 %is_own, label %done, label %claim
claim:
  %attempt = cmpxchg ptr %owner.at, i32 %owner, i32 %clearing acquire monotonic
  %is_swapped = extractvalue { i32, i1 } %attempt, 1
  %was_foreign = icmp ne i32 %owner, %clearing
  %is_won = and i1 %is_swapped, %was_foreign
  br i1 %is_won, label %clear, label %look
clear:
  call i32 @pthread_mutex_init(ptr %lock, ptr null)
  store atomic i32 %process, ptr %owner.at release, align 4
  br label %done
done:
  call i32 @pthread_mutex_lock(ptr %lock)
  ret void
}

; Runs a wrapper with a context. After a failure it writes the message and zeroes the outputs.
define i32 @library.call(ptr %wrapper, ptr %model, ptr %inputs, i64 %taken, ptr %outputs, i64 %given, ptr %error) {
start:
  %no_outputs = icmp eq ptr %outputs, null
  %places = select i1 %no_outputs, i64 0, i64 %given
  %no_inputs = icmp eq ptr %inputs, null
  %arguments = select i1 %no_inputs, i64 0, i64 %taken
  %is_absent = icmp eq ptr %model, null
  br i1 %is_absent, label %refuse, label %ask
ask:
  %context = call ptr @take_context(ptr %model)
  %is_granted = icmp ne ptr %context, null
  br i1 %is_granted, label %prepare, label %exhausted
prepare:
  %pages = load ptr, ptr %model
  %weights = getelementptr i8, ptr %pages, i64 64
  %threads.at = getelementptr %Instance, ptr %model, i64 0, i32 1
  %threads = load i64, ptr %threads.at
  %keys = getelementptr %Instance, ptr %model, i64 0, i32 2
  %key = atomicrmw add ptr %keys, i64 4294967296 monotonic
  %limit.at = getelementptr %Context, ptr %context, i64 0, i32 1
  %key.at = getelementptr %Context, ptr %context, i64 0, i32 7
  store ptr %weights, ptr %context
  store i64 %threads, ptr %limit.at
  store i64 %key, ptr %key.at
  br i1 $has_state, label %in_turn, label %at_once
in_turn:
  %after_wait = call i32 @call_with_state(ptr %wrapper, ptr %model, ptr %context, ptr %inputs, i64 %arguments, ptr %outputs, i64 %places)
  br label %finish
at_once:
  %directly = call i32 %wrapper(ptr %context, ptr null, ptr %inputs, i64 %arguments, ptr %outputs, i64 %places)
  br label %finish
finish:
  %failed = phi i32 [ %after_wait, %in_turn ], [ %directly, %at_once ]
  call void @tensel_end(ptr %context, i32 %failed)
  %is_fine = icmp eq i32 %failed, 0
  br i1 %is_fine, label %done, label %explain
done:
  call void @return_context(ptr %model, ptr %context)
  ret i32 0
explain:
  ; The next call draws what this one would have, unless another has taken a key meanwhile.
  %next.key = add i64 %key, 4294967296
  cmpxchg ptr %keys, i64 %next.key, i64 %key monotonic monotonic
  %room = call i64 @message_capacity(ptr %error)
  %described = call i32 @model.describe(ptr %context, ptr %error, i64 %room)
  call void @return_context(ptr %model, ptr %context)
  br label %empty
refuse:
  %bad_argument = call i32 @fail(ptr %error, i32 1, ptr @no_model, ptr null)
  br label %empty
exhausted:
  %no_memory = call i32 @fail(ptr %error, i32 2, ptr @no_memory, ptr null)
  br label %empty
empty:
  %status = phi i32 [ %described, %explain ], [ %bad_argument, %refuse ], [ %no_memory, %exhausted ]
  %bytes = mul i64 %places, ptrtoint (ptr getelementptr (%Tensor, ptr null, i64 1) to i64)
  call void @llvm.memset.p0.i64(ptr %outputs, i8 0, i64 %bytes, i1 false)
  ret i32 %status
}
