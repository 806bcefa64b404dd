; The operating system's services for the support code, on Linux and macOS: processes, time, memory
; and threads. No file in `runtime/native` calls the C library for these.

declare i32 @getpid()
declare i64 @time(ptr)
declare ptr @aligned_alloc(i64, i64)
declare void @free(ptr)
declare i32 @madvise(ptr, i64, i32)
declare i32 @sched_yield()
declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @pthread_join(i64, ptr)
declare i32 @pthread_mutex_init(ptr, ptr)
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @pthread_cond_init(ptr, ptr)
declare i32 @pthread_cond_destroy(ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_cond_signal(ptr)

; Never 0. The locks of the support code hold this id, so that the child of a fork can tell that a
; lock was taken by its parent.
define i64 @tensel_process_id() {
  %pid = call i32 @getpid()
  %process = zext i32 %pid to i64
  ret i64 %process
}

define internal i64 @wall_clock_seconds() {
  %seconds = tail call i64 @time(ptr null)
  ret i64 %seconds
}

; Returns null if there is no memory. %bytes is a multiple of %alignment.
define internal ptr @allocate_aligned(i64 %alignment, i64 %bytes) {
  %memory = tail call ptr @aligned_alloc(i64 %alignment, i64 %bytes)
  ret ptr %memory
}

define internal void @free_aligned(ptr %memory) {
  tail call void @free(ptr %memory)
  ret void
}

; Frees the physical memory behind a range, whose contents become undefined.
define internal void @discard_pages(ptr %memory, i64 %bytes) {
  tail call void @advise(ptr %memory, i64 %bytes, i32 4) ; MADV_DONTNEED
  ret void
}

; Calls `madvise` on the part of a range that is aligned to 64 KiB, the largest size of a base page.
define internal void @advise(ptr %memory, i64 %bytes, i32 %advice) {
  %start = ptrtoint ptr %memory to i64
  %negated = sub i64 0, %start
  %skipped = and i64 %negated, 65535
  %first = getelementptr i8, ptr %memory, i64 %skipped
  %rest = sub i64 %bytes, %skipped
  %whole = and i64 %rest, -65536
  call i32 @madvise(ptr %first, i64 %whole, i32 %advice)
  ret void
}

; Initialises the mutex and the condition variable on which a thread will sleep, then starts it on
; `ptr routine(ptr argument)`. Returns whether that succeeded. The caller provides 96 bytes for
; %handle, 120 for %mutex and 128 for %condition.
define internal i1 @start_thread(ptr %handle, ptr %mutex, ptr %condition, ptr %routine, ptr %argument) {
  call i32 @pthread_mutex_init(ptr %mutex, ptr null)
  call i32 @pthread_cond_init(ptr %condition, ptr null)
  %status = call i32 @pthread_create(ptr %handle, ptr null, ptr %routine, ptr %argument)
  %is_started = icmp eq i32 %status, 0
  ret i1 %is_started
}

; Waits for a thread to end, and destroys its condition variable.
define internal void @join_thread(ptr %handle, ptr %condition) {
  %thread = load i64, ptr %handle
  call i32 @pthread_join(i64 %thread, ptr null)
  call i32 @pthread_cond_destroy(ptr %condition)
  ret void
}

; Lets another thread run on this core.
define internal void @yield_thread() {
  tail call i32 @sched_yield()
  ret void
}

define internal void @lock_mutex(ptr %mutex) {
  tail call i32 @pthread_mutex_lock(ptr %mutex)
  ret void
}

define internal void @unlock_mutex(ptr %mutex) {
  tail call i32 @pthread_mutex_unlock(ptr %mutex)
  ret void
}

; Releases %mutex and sleeps until the condition is signalled, or spuriously; then locks it again.
define internal void @wait_on_condition(ptr %condition, ptr %mutex) {
  tail call i32 @pthread_cond_wait(ptr %condition, ptr %mutex)
  ret void
}

define internal void @signal_condition(ptr %condition) {
  tail call i32 @pthread_cond_signal(ptr %condition)
  ret void
}
