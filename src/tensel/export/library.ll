; What all libraries have. It follows pool.ll in one module. `header.h.in` describes the functions,
; and `wrappers.py` defines what differs between models.

; the mapped file, threads, the next key, a mutex for the state, contexts that no call is using,
; the process whose mutex it is
%Instance = type { ptr, i64, i64, [8 x i64], [64 x ptr], i32 }
%Tensor = type { ptr, i32, i32, [8 x i64], ptr }

@model.label = external constant [64 x i8]
@model.size = external constant i64
@model.key = external constant i64
@model.has_state = external constant i1
declare ptr @model.missing_feature()
declare i32 @model.describe(ptr, ptr, i64)

declare ptr @calloc(i64, i64)
declare i32 @memcmp(ptr, ptr, i64)
declare i32 @snprintf(ptr, i64, ptr, ...)
declare i32 @open(ptr, i32, ...)
declare i32 @close(i32)
declare i64 @lseek(i32, i64, i32)
declare ptr @mmap(ptr, i64, i32, i32, i32, i64)
declare i32 @munmap(ptr, i64)
declare ptr @fopen(ptr, ptr)
declare i32 @fscanf(ptr, ptr, ...)
declare i32 @fclose(ptr)
declare i32 @sched_getaffinity(i32, i64, ptr)

@no_model = private constant [18 x i8] c"the model is NULL\00"
@no_place = private constant [80 x i8] c"the path and the place for the model must not be NULL, nor the threads negative\00"
@no_memory = private constant [14 x i8] c"out of memory\00"
@no_feature = private constant [73 x i8] c"the code needs %s, which this processor lacks; export for a lower target\00"
@no_file = private constant [19 x i8] c"cannot read %s: %m\00"
@wrong_file = private constant [83 x i8] c"%s is truncated, or is not the file of weights that was exported with this library\00"
@for_reading = private constant [3 x i8] c"re\00"
@two_numbers = private constant [10 x i8] c"%lld %lld\00"
@both_v2 = private constant [23 x i8] c"/sys/fs/cgroup/cpu.max\00"
@quota_v1 = private constant [36 x i8] c"/sys/fs/cgroup/cpu/cpu.cfs_quota_us\00"
@period_v1 = private constant [37 x i8] c"/sys/fs/cgroup/cpu/cpu.cfs_period_us\00"

define internal i64 @room_in(ptr %error) {
  %is_absent = icmp eq ptr %error, null
  %room = select i1 %is_absent, i64 0, i64 1024
  ret i64 %room
}

define internal i32 @fail(ptr %error, i32 %status, ptr %format, ptr %text) {
  %room = call i64 @room_in(ptr %error)
  call i32 (ptr, i64, ptr, ...) @snprintf(ptr %error, i64 %room, ptr %format, ptr %text)
  ret i32 %status
}

; Reads up to two numbers, if the file is there and starts with one.
define internal void @read_numbers(ptr %path, ptr %first, ptr %second) {
  %file = call ptr @fopen(ptr %path, ptr @for_reading)
  %is_absent = icmp eq ptr %file, null
  br i1 %is_absent, label %done, label %read
read:
  call i32 (ptr, ptr, ...) @fscanf(ptr %file, ptr @two_numbers, ptr %first, ptr %second)
  call i32 @fclose(ptr %file)
  br label %done
done:
  ret void
}

; The processors that this process may use, and that its container's quota pays for.
define internal i64 @processors() {
  %mask = alloca <128 x i64>
  %quota.at = alloca i64
  %period.at = alloca i64
  store <128 x i64> zeroinitializer, ptr %mask
  call i32 @sched_getaffinity(i32 0, i64 1024, ptr %mask)
  %bits = load <128 x i64>, ptr %mask
  %counts = call <128 x i64> @llvm.ctpop.v128i64(<128 x i64> %bits)
  %allowed = call i64 @llvm.vector.reduce.add.v128i64(<128 x i64> %counts)
  store i64 -1, ptr %quota.at
  store i64 1, ptr %period.at
  call void @read_numbers(ptr @quota_v1, ptr %quota.at, ptr %period.at)
  call void @read_numbers(ptr @period_v1, ptr %period.at, ptr %period.at)
  call void @read_numbers(ptr @both_v2, ptr %quota.at, ptr %period.at)
  %quota = load i64, ptr %quota.at ; Without a limit it is -1, which is large when unsigned.
  %period = load i64, ptr %period.at
  %less = sub i64 %quota, 1
  %whole = udiv i64 %less, %period
  %paid = add i64 %whole, 1
  %count = call i64 @llvm.umin.i64(i64 %allowed, i64 %paid)
  ret i64 %count
}

define i32 @library.open(ptr %path, i32 %threads, ptr %place, ptr %error) {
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
  br i1 %can_run, label %find, label %unsupported
find:
  %file = call i32 (ptr, i32, ...) @open(ptr %path, i32 524288) ; O_RDONLY | O_CLOEXEC
  %is_open = icmp sge i32 %file, 0
  br i1 %is_open, label %map, label %unreadable
map:
  %size = load i64, ptr @model.size
  %length = call i64 @lseek(i32 %file, i64 0, i32 2)
  %has_state = load i1, ptr @model.has_state
  %protection = select i1 %has_state, i32 3, i32 1
  ; The mapping is private, so a page of the state is copied when it is first written.
  %pages = call ptr @mmap(ptr null, i64 %size, i32 %protection, i32 2, i32 %file, i64 0)
  call i32 @close(i32 %file)
  %is_mapped = icmp ne ptr %pages, inttoptr (i64 -1 to ptr)
  br i1 %is_mapped, label %measure, label %unreadable
measure:
  %is_whole = icmp eq i64 %length, %size
  br i1 %is_whole, label %compare, label %mismatch
compare:
  %difference = call i32 @memcmp(ptr %pages, ptr @model.label, i64 64)
  %is_own = icmp eq i32 %difference, 0
  br i1 %is_own, label %allocate, label %mismatch
allocate:
  %model = call ptr @calloc(i64 1, i64 ptrtoint (ptr getelementptr (%Instance, ptr null, i64 1) to i64))
  %is_granted = icmp ne ptr %model, null
  br i1 %is_granted, label %fill, label %exhausted
fill:
  %default = call i64 @processors()
  %asked = zext i32 %threads to i64
  %is_default = icmp eq i32 %threads, 0
  %count = select i1 %is_default, i64 %default, i64 %asked
  %key = load i64, ptr @model.key
  %threads.at = getelementptr %Instance, ptr %model, i64 0, i32 1
  %key.at = getelementptr %Instance, ptr %model, i64 0, i32 2
  store ptr %pages, ptr %model
  store i64 %count, ptr %threads.at
  store i64 %key, ptr %key.at
  store ptr %model, ptr %place
  ret i32 0
refuse:
  %bad_argument = call i32 @fail(ptr %error, i32 1, ptr @no_place, ptr null)
  ret i32 %bad_argument
unsupported:
  %lacking = call i32 @fail(ptr %error, i32 4, ptr @no_feature, ptr %feature)
  ret i32 %lacking
unreadable:
  %missing = call i32 @fail(ptr %error, i32 3, ptr @no_file, ptr %path)
  ret i32 %missing
mismatch:
  call i32 @munmap(ptr %pages, i64 %size)
  %bad_file = call i32 @fail(ptr %error, i32 3, ptr @wrong_file, ptr %path)
  ret i32 %bad_file
exhausted:
  call i32 @munmap(ptr %pages, i64 %size)
  %no_memory = call i32 @fail(ptr %error, i32 2, ptr @no_memory, ptr null)
  ret i32 %no_memory
}

define internal void @drop(ptr %context) {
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
  call void @drop(ptr %context)
  %next.index = add i64 %index, 1
  %more = icmp ult i64 %next.index, 64
  br i1 %more, label %next, label %unmap
unmap:
  %pages = load ptr, ptr %model
  %size = load i64, ptr @model.size
  call void @tensel_dismiss()
  call i32 @munmap(ptr %pages, i64 %size)
  call void @free(ptr %model)
  br label %done
done:
  ret void
}

; Near seeds get far keys: the factor is 2^64 over the golden ratio.
define void @library.seed(ptr %model, i64 %seed) {
  %key = mul i64 %seed, -7046029254386353131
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
  call void @free(ptr %owner)
  store %Tensor zeroinitializer, ptr %tensor
  br label %done
done:
  ret void
}

; An idle context, or else a new one, or else null.
define internal ptr @borrow(ptr %model) {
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

define internal void @give_back(ptr %model, ptr %context) {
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
  call void @drop(ptr %context)
  br label %done
done:
  ret void
}

; After a fork the mutex may be held by a thread that is gone, so each process clears it once.
; Meanwhile the owner is the negative of that process.
define internal void @adopt(ptr %model, ptr %mutex) {
start:
  %process = call i32 @getpid()
  %clearing = sub i32 0, %process
  %owner.at = getelementptr %Instance, ptr %model, i64 0, i32 5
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
  call i32 @pthread_mutex_init(ptr %mutex, ptr null)
  store atomic i32 %process, ptr %owner.at release, align 4
  br label %done
done:
  ret void
}

; Calls a wrapper with a context. Calls of a model with state take turns.
define i32 @library.call(ptr %wrapper, ptr %model, ptr %inputs, i64 %taken, ptr %outputs, i64 %given, ptr %error) {
start:
  %no_outputs = icmp eq ptr %outputs, null
  %places = select i1 %no_outputs, i64 0, i64 %given
  %no_inputs = icmp eq ptr %inputs, null
  %arguments = select i1 %no_inputs, i64 0, i64 %taken
  %is_absent = icmp eq ptr %model, null
  br i1 %is_absent, label %refuse, label %ask
ask:
  %context = call ptr @borrow(ptr %model)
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
  %mutex = getelementptr %Instance, ptr %model, i64 0, i32 3
  %has_state = load i1, ptr @model.has_state
  br i1 %has_state, label %in_turn, label %at_once
in_turn:
  call void @adopt(ptr %model, ptr %mutex)
  call i32 @pthread_mutex_lock(ptr %mutex)
  %after_wait = call i32 %wrapper(ptr %context, ptr %inputs, i64 %arguments, ptr %outputs, i64 %places)
  call i32 @pthread_mutex_unlock(ptr %mutex)
  br label %finish
at_once:
  %directly = call i32 %wrapper(ptr %context, ptr %inputs, i64 %arguments, ptr %outputs, i64 %places)
  br label %finish
finish:
  %failed = phi i32 [ %after_wait, %in_turn ], [ %directly, %at_once ]
  call void @tensel_end(ptr %context, i32 %failed)
  %is_fine = icmp eq i32 %failed, 0
  br i1 %is_fine, label %done, label %explain
done:
  call void @give_back(ptr %model, ptr %context)
  ret i32 0
explain:
  %room = call i64 @room_in(ptr %error)
  %described = call i32 @model.describe(ptr %context, ptr %error, i64 %room)
  call void @give_back(ptr %model, ptr %context)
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
