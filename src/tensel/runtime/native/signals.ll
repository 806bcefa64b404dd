; Runs a generated function without the GIL, and lets Python handle signals such as Ctrl-C
; meanwhile.
;
; Python has no public way to ask whether a signal is pending without holding the GIL. So a poll
; only reads a coarse clock (`@now`, which `bridge.py` adds), and takes the GIL once in 50 ms.

; The thread's Python state, and the time in nanoseconds at which to handle signals next.
%Watch = type { ptr, i64 }

; The only thread on which Python runs signal handlers. `bridge.py` sets it.
@tensel_main_thread = global i64 0

declare i64 @tensel_process_id()
declare i64 @PyThread_get_thread_ident()
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare i32 @PyErr_CheckSignals()

; A context's poll function. It fails, with the exception set, if a handler raises one.
define internal i32 @handle_signals(ptr %context) {
  %watch.at = getelementptr %Context, ptr %context, i64 0, i32 9
  %watch = load ptr, ptr %watch.at
  %deadline.at = getelementptr %Watch, ptr %watch, i64 0, i32 1
  %deadline = load i64, ptr %deadline.at
  %asked = call i64 @now()
  %is_due = icmp sge i64 %asked, %deadline
  br i1 %is_due, label %handle, label %go_on
go_on:
  ret i32 0
handle:
  %thread = load ptr, ptr %watch
  call void @PyEval_RestoreThread(ptr %thread)
  %granted = call i64 @now()
  %status = call i32 @PyErr_CheckSignals()
  call ptr @PyEval_SaveThread()
  ; If other threads keep the GIL busy, poll less often, so that waiting for it takes about 3% of
  ; the call; but poll at least every half second.
  %waited = sub i64 %granted, %asked
  %scaled = mul i64 %waited, 32
  %bounded = call i64 @llvm.smin.i64(i64 %scaled, i64 500000000)
  %interval = call i64 @llvm.smax.i64(i64 %bounded, i64 50000000)
  %handled = call i64 @now()
  %next = add i64 %handled, %interval
  store i64 %next, ptr %deadline.at
  ; The handler may have forked, and this may be the child.
  %process = call i64 @tensel_process_id()
  %process.at = getelementptr %Context, ptr %context, i64 0, i32 2
  store i64 %process, ptr %process.at
  ret i32 %status
}

define internal i32 @run_interruptibly(ptr %entry, ptr %context, ptr %words) {
  %watch = alloca %Watch
  ; The result is a C `unsigned long`, which has only 32 bits on Windows.
  %register = call i64 @PyThread_get_thread_ident()
  %mask = load i64, ptr @largest_c_ulong
  %self = and i64 %register, %mask
  %main = load i64, ptr @tensel_main_thread
  %is_main = icmp eq i64 %self, %main
  %poll = select i1 %is_main, ptr @handle_signals, ptr null
  %poll.at = getelementptr %Context, ptr %context, i64 0, i32 8
  %watch.at = getelementptr %Context, ptr %context, i64 0, i32 9
  store ptr %poll, ptr %poll.at
  store ptr %watch, ptr %watch.at
  %start = call i64 @now()
  %deadline = add i64 %start, 50000000
  %deadline.at = getelementptr %Watch, ptr %watch, i64 0, i32 1
  store i64 %deadline, ptr %deadline.at
  %thread = call ptr @PyEval_SaveThread()
  store ptr %thread, ptr %watch
  %status = call i32 %entry(ptr %context, ptr %words)
  call void @PyEval_RestoreThread(ptr %thread)
  ret i32 %status
}
