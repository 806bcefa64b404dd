; The operating system's services for the support code, on Windows. posix.ll and linux.ll describe
; each function.

declare i32 @GetCurrentProcessId()
declare i64 @GetEnabledXStateFeatures()
declare i64 @_time64(ptr)
declare ptr @_aligned_malloc(i64, i64)
declare void @_aligned_free(ptr)
declare ptr @CreateThread(ptr, i64, ptr, ptr, i32, ptr)
declare i32 @WaitForSingleObject(ptr, i32)
declare i32 @CloseHandle(ptr)
declare i32 @SwitchToThread()
declare void @InitializeSRWLock(ptr)
declare void @AcquireSRWLockExclusive(ptr)
declare void @ReleaseSRWLockExclusive(ptr)
declare void @InitializeConditionVariable(ptr)
declare i32 @SleepConditionVariableSRW(ptr, ptr, i32, i32)
declare void @WakeConditionVariable(ptr)

define i64 @tensel_process_id() {
  %pid = call i32 @GetCurrentProcessId()
  %process = zext i32 %pid to i64
  ret i64 %process
}

; Windows needs no request. It only has to know of the tiles, which are bit 18 of the saved state.
define i32 @tensel_may_use_amx() {
  %features = call i64 @GetEnabledXStateFeatures()
  %shifted = lshr i64 %features, 18
  %low = trunc i64 %shifted to i32
  %answer = and i32 %low, 1
  ret i32 %answer
}

; The CPU rate of a job object is not read.
define i64 @tensel_limit_by_cpu_quota(ptr %root, i64 %most) {
  ret i64 %most
}

define internal i64 @wall_clock_seconds() {
  %seconds = tail call i64 @_time64(ptr null)
  ret i64 %seconds
}

; Without huge pages, an alignment beyond a cache line would only waste memory.
define internal ptr @allocate_aligned(i64 %alignment, i64 %bytes) {
  %memory = tail call ptr @_aligned_malloc(i64 %bytes, i64 64)
  ret ptr %memory
}

define internal void @free_aligned(ptr %memory) {
  tail call void @_aligned_free(ptr %memory)
  ret void
}

; Large pages need a privilege that users do not have.
define internal void @prefer_huge_pages(ptr %memory, i64 %bytes) {
  ret void
}

; This precedes `free_aligned`, and the heap returns a block of a megabyte or more by itself.
define internal void @discard_pages(ptr %memory, i64 %bytes) {
  ret void
}

define internal i1 @start_thread(ptr %handle, ptr %mutex, ptr %condition, ptr %routine, ptr %argument) {
  call void @InitializeSRWLock(ptr %mutex)
  call void @InitializeConditionVariable(ptr %condition)
  %thread = call ptr @CreateThread(ptr null, i64 0, ptr %routine, ptr %argument, i32 0, ptr null)
  store ptr %thread, ptr %handle
  %is_started = icmp ne ptr %thread, null
  ret i1 %is_started
}

define internal void @join_thread(ptr %handle, ptr %condition) {
  %thread = load ptr, ptr %handle
  call i32 @WaitForSingleObject(ptr %thread, i32 -1) ; INFINITE
  call i32 @CloseHandle(ptr %thread)
  ret void
}

define internal void @yield_thread() {
  tail call i32 @SwitchToThread()
  ret void
}

define internal void @lock_mutex(ptr %mutex) {
  tail call void @AcquireSRWLockExclusive(ptr %mutex)
  ret void
}

define internal void @unlock_mutex(ptr %mutex) {
  tail call void @ReleaseSRWLockExclusive(ptr %mutex)
  ret void
}

define internal void @wait_on_condition(ptr %condition, ptr %mutex) {
  tail call i32 @SleepConditionVariableSRW(ptr %condition, ptr %mutex, i32 -1, i32 0)
  ret void
}

define internal void @signal_condition(ptr %condition) {
  tail call void @WakeConditionVariable(ptr %condition)
  ret void
}
