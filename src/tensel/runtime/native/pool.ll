; The process's work-stealing thread pool.
;
; A job is one parallel loop. Each caller has a job of its own, and the workers help with any that
; is open. Each thread owns an equal, contiguous range of a job's iterations, so that it meets the
; same data from one job to the next. When its own range is finished, it steals from the others. The
; caller never waits for a worker to join a job, only for those that have joined to leave.

; Whether it sleeps, padding, its mutex, its condition variable, its context, and its thread handle.
; The workers are numbered from 1, since thread 0 of a job is its caller.
%Worker = type { i64, [15 x i64], [16 x i64], [16 x i64], %Context, [12 x i64] }

; The next iteration of a thread's range, its end, and padding against false sharing.
%Range = type { i64, i64, [14 x i64] }

;  0 the state: bits 16 to 31 are the threads that may join, or 0 once the job is closed, and bits 0
;    to 15 count the workers inside
;  1 the process that is using this record, or 0
;  2 padding
;  3 the loop's body, 4 its closure, 5 the iterations claimed at a time, 6 the number of threads
;  7 the caller's floating-point mode
;  8 whether the job has failed, and 9 the first failure's error record
; 10 the ranges
%Job = type { i64, i64, [14 x i64], ptr, ptr, i64, i64, i64, i64, [10 x i64], [256 x %Range] }

@workers = internal global [256 x %Worker] zeroinitializer, align 128
; With more callers at once than this, the others run alone.
@jobs = internal global [16 x %Job] zeroinitializer, align 128

; How many jobs were ever opened. An idle worker watches this word alone.
@openings = internal global i64 0, align 128
; How many of the records of jobs were ever in use at once.
@jobs_used = internal global i64 1, align 128
; The process that started the workers, and the number of threads, a caller included. The child of a
; fork has no workers, and can tell because that id is not its own.
@workers_process = internal global i64 0
@started = internal global i64 0
; Whether the workers are to end.
@stop_requested = internal global i64 0
; The spin lock for starting and ending workers.
@hiring = internal global i64 0, align 128

; Runs iterations of an open job until none are left.
define internal void @run_job(ptr %job, i64 %self, ptr %context) {
start:
  %body.at = getelementptr %Job, ptr %job, i64 0, i32 3
  %closure.at = getelementptr %Job, ptr %job, i64 0, i32 4
  %grain.at = getelementptr %Job, ptr %job, i64 0, i32 5
  %threads.at = getelementptr %Job, ptr %job, i64 0, i32 6
  %body = load ptr, ptr %body.at
  %closure = load ptr, ptr %closure.at
  %grain = load i64, ptr %grain.at
  %threads = load i64, ptr %threads.at
  call void @wake_children(i64 %self, i64 %threads)
  br label %choose
choose:
  %step = phi i64 [ 0, %start ], [ %next.step, %move_on ]
  %ahead = add i64 %self, %step
  %victim = urem i64 %ahead, %threads
  %cursor = getelementptr %Job, ptr %job, i64 0, i32 10, i64 %victim
  %end.at = getelementptr %Range, ptr %cursor, i64 0, i32 1
  %end = load i64, ptr %end.at
  br label %look
look:
  ; Looking first keeps the threads from taking an empty range's cache line from one another.
  %next = load atomic i64, ptr %cursor monotonic, align 8
  %seems_left = icmp slt i64 %next, %end
  br i1 %seems_left, label %claim, label %move_on
claim:
  %first = atomicrmw add ptr %cursor, i64 %grain monotonic
  %remains = icmp slt i64 %first, %end
  br i1 %remains, label %run, label %move_on
run:
  %beyond = add i64 %first, %grain
  %last = call i64 @llvm.smin.i64(i64 %beyond, i64 %end)
  %status = call i32 %body(ptr %context, ptr %closure, i64 %first, i64 %last)
  %fine = icmp eq i32 %status, 0
  br i1 %fine, label %look, label %fail
move_on:
  %next.step = add i64 %step, 1
  %more = icmp ult i64 %next.step, %threads
  br i1 %more, label %choose, label %done
fail:
  %failed.at = getelementptr %Job, ptr %job, i64 0, i32 8
  %earlier = atomicrmw xchg ptr %failed.at, i64 1 monotonic
  %is_first = icmp eq i64 %earlier, 0
  br i1 %is_first, label %report, label %done
report:
  %own.at = getelementptr %Context, ptr %context, i64 0, i32 6
  %record.at = getelementptr %Job, ptr %job, i64 0, i32 9
  %record = load [10 x i64], ptr %own.at
  store [10 x i64] %record, ptr %record.at
  br label %done
done:
  ret void
}

; A wake-up is a system call, so the threads wake one another along a tree, each up to four.
define internal void @wake_children(i64 %self, i64 %threads) {
start:
  %before = mul i64 %self, 4
  %beyond = add i64 %before, 5
  %end = call i64 @llvm.umin.i64(i64 %beyond, i64 %threads)
  br label %visit
visit:
  %previous = phi i64 [ %before, %start ], [ %child, %look ], [ %child, %signal ]
  %child = add i64 %previous, 1
  %invited = icmp ult i64 %child, %end
  br i1 %invited, label %look, label %done
look:
  %worker = getelementptr %Worker, ptr @workers, i64 %child
  %flag = load atomic i64, ptr %worker seq_cst, align 8
  %sleeps = icmp ne i64 %flag, 0
  br i1 %sleeps, label %signal, label %visit
signal:
  call void @wake_worker(ptr %worker)
  br label %visit
done:
  ret void
}

; Whether a job in this state is open, and has room for worker %self.
define internal i1 @may_join(i64 %state, i64 %self) {
  %threads = lshr i64 %state, 16
  %invited = icmp ult i64 %self, %threads
  ret i1 %invited
}

; A worker rounds and flushes denormals as the caller does, or the bits of a result would depend on
; which thread made them.
define internal void @follow_float_mode(ptr %job) {
  %wanted.at = getelementptr %Job, ptr %job, i64 0, i32 7
  %wanted = load i64, ptr %wanted.at
  %own = call i64 @get_float_mode()
  %is_same = icmp eq i64 %own, %wanted
  br i1 %is_same, label %done, label %change
change:
  call void @set_float_mode(i64 %wanted)
  br label %done
done:
  ret void
}

; Frees what a failed task still holds. Until it sleeps, a worker keeps scratch of up to 2 MiB, which
; is still in its core's cache at the next job.
define internal void @end_job(ptr %context) {
  %used = getelementptr %Context, ptr %context, i64 0, i32 4
  call void @free_all(ptr %used)
  call void @trim_free_lists(ptr %context, i64 2097152)
  ret void
}

; Helps with each open job, and returns whether there was one. Workers start at different jobs, so
; that they spread over the callers.
define internal i1 @help(i64 %self, ptr %context) {
start:
  %count = load atomic i64, ptr @jobs_used monotonic, align 8
  br label %look
look:
  %step = phi i64 [ 0, %start ], [ %next.step, %move_on ]
  %had_helped = phi i1 [ false, %start ], [ %has_helped, %move_on ]
  %ahead = add i64 %self, %step
  %index = urem i64 %ahead, %count
  %job = getelementptr %Job, ptr @jobs, i64 %index
  %seen = load atomic i64, ptr %job monotonic, align 8
  %seems_open = call i1 @may_join(i64 %seen, i64 %self)
  br i1 %seems_open, label %enter, label %move_on
enter:
  %state = atomicrmw add ptr %job, i64 1 acquire
  %is_open = call i1 @may_join(i64 %state, i64 %self)
  br i1 %is_open, label %run, label %leave
run:
  call void @follow_float_mode(ptr %job)
  call void @run_job(ptr %job, i64 %self, ptr %context)
  call void @end_job(ptr %context)
  br label %leave
leave:
  atomicrmw sub ptr %job, i64 1 release
  br label %move_on
move_on:
  %has_helped = phi i1 [ %had_helped, %look ], [ true, %leave ]
  %next.step = add i64 %step, 1
  %more = icmp ult i64 %next.step, %count
  br i1 %more, label %look, label %done
done:
  ret i1 %has_helped
}

; The main loop of a worker thread. After a job it spins for about a millisecond, which spans the
; gap between two calls, and then sleeps on its condition variable.
define internal ptr @worker_main(ptr %argument) {
start:
  %self = ptrtoint ptr %argument to i64
  %asleep = getelementptr %Worker, ptr @workers, i64 %self
  %mutex = getelementptr %Worker, ptr @workers, i64 %self, i32 2
  %condition = getelementptr %Worker, ptr @workers, i64 %self, i32 3
  %context = getelementptr %Worker, ptr @workers, i64 %self, i32 4
  br label %watch
watch:
  %seen = phi i64 [ -1, %start ], [ %openings, %look ], [ %seen, %idle ], [ %seen, %wake ]
  %turn = phi i64 [ 0, %start ], [ %turn.after, %look ], [ %next.turn, %idle ], [ 0, %wake ]
  %openings = load atomic i64, ptr @openings seq_cst, align 8
  %has_news = icmp ne i64 %openings, %seen
  br i1 %has_news, label %look, label %idle
look:
  %has_helped = call i1 @help(i64 %self, ptr %context)
  %turn.after = select i1 %has_helped, i64 0, i64 %turn
  br label %watch
idle:
  call void @spin_once(i64 %turn)
  %next.turn = add i64 %turn, 1
  %ends = load atomic i64, ptr @stop_requested monotonic, align 8
  %stays = icmp eq i64 %ends, 0
  %is_early = icmp ult i64 %turn, 40000
  %keeps_spinning = and i1 %is_early, %stays
  br i1 %keeps_spinning, label %watch, label %prepare_to_sleep
prepare_to_sleep:
  call void @release_large_blocks(ptr %context)
  call void @lock_mutex(ptr %mutex)
  store atomic i64 1, ptr %asleep seq_cst, align 8
  %latest = load atomic i64, ptr @openings seq_cst, align 8
  %needed = icmp ne i64 %latest, %seen
  %last = load atomic i64, ptr @stop_requested seq_cst, align 8
  %dismissed = icmp ne i64 %last, 0
  %must_wake = or i1 %needed, %dismissed
  br i1 %must_wake, label %wake, label %sleep
sleep:
  call void @wait_on_condition(ptr %condition, ptr %mutex)
  br label %wake
wake:
  store atomic i64 0, ptr %asleep seq_cst, align 8
  call void @unlock_mutex(ptr %mutex)
  br i1 %dismissed, label %end, label %watch
end:
  ret ptr null
}

define internal void @wake_worker(ptr %worker) {
  %mutex = getelementptr %Worker, ptr %worker, i64 0, i32 2
  %condition = getelementptr %Worker, ptr %worker, i64 0, i32 3
  call void @lock_mutex(ptr %mutex)
  store atomic i64 0, ptr %worker seq_cst, align 8
  call void @unlock_mutex(ptr %mutex)
  call void @signal_condition(ptr %condition)
  ret void
}

; In a new process, or the child of a fork, forgets the workers and the jobs of the parent.
define internal void @forget_parent(i64 %process) {
start:
  br label %clear
clear:
  %index = phi i64 [ 0, %start ], [ %next.index, %clear ]
  %job = getelementptr %Job, ptr @jobs, i64 %index
  store atomic i64 0, ptr %job monotonic, align 8
  %next.index = add i64 %index, 1
  %more = icmp ult i64 %next.index, 16
  br i1 %more, label %clear, label %done
done:
  store atomic i64 1, ptr @started monotonic, align 8
  store atomic i64 0, ptr @stop_requested monotonic, align 8
  store atomic i64 %process, ptr @workers_process release, align 8
  ret void
}

; Starts workers until there are %wanted threads, a caller included, and returns how many it got.
define internal i64 @start_workers(i64 %process, i64 %wanted) {
  %known = load atomic i64, ptr @workers_process acquire, align 8
  %running = load atomic i64, ptr @started acquire, align 8
  %are_own = icmp eq i64 %known, %process
  %are_enough = icmp uge i64 %running, %wanted
  %is_ready = and i1 %are_own, %are_enough
  br i1 %is_ready, label %ready, label %lock
ready:
  ret i64 %wanted
lock:
  call i64 @spin_lock(ptr @hiring)
  %parent = load atomic i64, ptr @workers_process monotonic, align 8
  %forked = icmp ne i64 %parent, %process
  br i1 %forked, label %forget, label %count
forget:
  call void @forget_parent(i64 %process)
  br label %count
count:
  %started = load atomic i64, ptr @started monotonic, align 8
  %enough = icmp uge i64 %started, %wanted
  br i1 %enough, label %done, label %add_worker
add_worker:
  %worker = getelementptr %Worker, ptr @workers, i64 %started
  call void @llvm.memset.p0.i64(ptr %worker, i8 0, i64 640, i1 false)
  %mutex = getelementptr %Worker, ptr %worker, i64 0, i32 2
  %condition = getelementptr %Worker, ptr %worker, i64 0, i32 3
  %handle = getelementptr %Worker, ptr %worker, i64 0, i32 5
  %argument = inttoptr i64 %started to ptr
  %created = call i1 @start_thread(ptr %handle, ptr %mutex, ptr %condition, ptr @worker_main, ptr %argument)
  br i1 %created, label %added, label %done
added:
  %one_more = add i64 %started, 1
  store atomic i64 %one_more, ptr @started release, align 8
  br label %count
done:
  store atomic i64 0, ptr @hiring release, align 8
  %threads = call i64 @llvm.umin.i64(i64 %started, i64 %wanted)
  ret i64 %threads
}

; Takes the first record of a job that no other caller of this process is using, or returns null.
define internal ptr @take_job(i64 %process) {
start:
  br label %try
try:
  %index = phi i64 [ 0, %start ], [ %count, %next ]
  %count = add i64 %index, 1
  %job = getelementptr %Job, ptr @jobs, i64 %index
  %owner = getelementptr %Job, ptr %job, i64 0, i32 1
  %holder = atomicrmw xchg ptr %owner, i64 %process acquire
  %busy = icmp eq i64 %holder, %process
  br i1 %busy, label %next, label %taken
next:
  %more = icmp ult i64 %count, 16
  br i1 %more, label %try, label %none
none:
  ret ptr null
taken:
  %used = load atomic i64, ptr @jobs_used monotonic, align 8
  %is_new = icmp ugt i64 %count, %used
  br i1 %is_new, label %note, label %done
note:
  atomicrmw umax ptr @jobs_used, i64 %count monotonic
  br label %done
done:
  ret ptr %job
}

; Divides the iterations among the threads, and opens the job.
define internal void @open_job(ptr %job, i64 %count, i64 %threads) {
start:
  %share = udiv i64 %count, %threads
  %spare = urem i64 %count, %threads
  br label %deal
deal:
  %index = phi i64 [ 0, %start ], [ %next.index, %deal ]
  %first = phi i64 [ 0, %start ], [ %end, %deal ]
  %next.index = add i64 %index, 1
  %has_spare = icmp ult i64 %index, %spare
  %extra = zext i1 %has_spare to i64
  %length = add i64 %share, %extra
  %end = add i64 %first, %length
  %cursor = getelementptr %Job, ptr %job, i64 0, i32 10, i64 %index
  %end.at = getelementptr %Range, ptr %cursor, i64 0, i32 1
  store atomic i64 %first, ptr %cursor monotonic, align 8
  store i64 %end, ptr %end.at
  %more = icmp ult i64 %next.index, %threads
  br i1 %more, label %deal, label %announce
announce:
  %room = shl i64 %threads, 16
  atomicrmw add ptr %job, i64 %room release
  atomicrmw add ptr @openings, i64 1 seq_cst
  ret void
}

; Closes a job, and waits for the workers that are inside.
define internal void @close_job(ptr %job) {
start:
  atomicrmw and ptr %job, i64 65535 monotonic
  br label %drain
drain:
  %turn = phi i64 [ 0, %start ], [ %next.turn, %linger ]
  %inside = load atomic i64, ptr %job acquire, align 8
  %empty = icmp eq i64 %inside, 0
  br i1 %empty, label %done, label %linger
linger:
  call void @spin_once(i64 %turn)
  %next.turn = add i64 %turn, 1
  br label %drain
done:
  ret void
}

; Runs `body(context, closure, first, end)` over the iterations below %count, each of which takes
; about %cost cycles. One thread is used for every 8,192 cycles of work, and it claims about 2,048
; cycles at a time. A loop that is too small for two threads runs on the calling thread.
define i32 @tensel_parallel(ptr %context, ptr %body, ptr %closure, i64 %count, i64 %cost) {
start:
  %positive = call i64 @llvm.smax.i64(i64 %cost, i64 1)
  %capped = call i64 @llvm.smin.i64(i64 %positive, i64 8192)
  %worthwhile = udiv i64 8192, %capped
  %useful = sdiv i64 %count, %worthwhile
  %limit.at = getelementptr %Context, ptr %context, i64 0, i32 1
  %limit = load i64, ptr %limit.at
  %allowed = call i64 @llvm.smin.i64(i64 %limit, i64 256)
  %wanted = call i64 @llvm.smin.i64(i64 %useful, i64 %allowed)
  %shared = icmp sgt i64 %wanted, 1
  br i1 %shared, label %ask, label %alone
ask:
  %process.at = getelementptr %Context, ptr %context, i64 0, i32 2
  %process = load i64, ptr %process.at
  %threads = call i64 @start_workers(i64 %process, i64 %wanted)
  %job = call ptr @take_job(i64 %process)
  %is_full = icmp eq ptr %job, null
  br i1 %is_full, label %alone, label %share
alone:
  %status = call i32 %body(ptr %context, ptr %closure, i64 0, i64 %count)
  ret i32 %status
share:
  %quarter = udiv i64 %worthwhile, 4
  %grain = call i64 @llvm.umax.i64(i64 %quarter, i64 1)
  %mode = call i64 @get_float_mode()
  %owner = getelementptr %Job, ptr %job, i64 0, i32 1
  %body.at = getelementptr %Job, ptr %job, i64 0, i32 3
  %closure.at = getelementptr %Job, ptr %job, i64 0, i32 4
  %grain.at = getelementptr %Job, ptr %job, i64 0, i32 5
  %threads.at = getelementptr %Job, ptr %job, i64 0, i32 6
  %mode.at = getelementptr %Job, ptr %job, i64 0, i32 7
  %failed.at = getelementptr %Job, ptr %job, i64 0, i32 8
  store ptr %body, ptr %body.at
  store ptr %closure, ptr %closure.at
  store i64 %grain, ptr %grain.at
  store i64 %threads, ptr %threads.at
  store i64 %mode, ptr %mode.at
  store atomic i64 0, ptr %failed.at monotonic, align 8
  call void @open_job(ptr %job, i64 %count, i64 %threads)
  call void @run_job(ptr %job, i64 0, ptr %context)
  call void @close_job(ptr %job)
  %flag = load atomic i64, ptr %failed.at monotonic, align 8
  %failed = trunc i64 %flag to i32
  %fine = icmp eq i32 %failed, 0
  br i1 %fine, label %leave, label %report
report:
  %record.at = getelementptr %Job, ptr %job, i64 0, i32 9
  %own.at = getelementptr %Context, ptr %context, i64 0, i32 6
  %record = load [10 x i64], ptr %record.at
  store [10 x i64] %record, ptr %own.at
  br label %leave
leave:
  store atomic i64 0, ptr %owner release, align 8
  ret i32 %failed
}

; Ends the workers, once no job is running, and frees their memory and the reserve. The next job
; starts new ones.
define void @tensel_dismiss() {
start:
  %process = call i64 @tensel_process_id()
  call i64 @start_workers(i64 %process, i64 1) ; After a fork, this forgets the parent's workers.
  br label %take
take:
  %taken = phi i64 [ 0, %start ], [ %next.taken, %take ]
  %owner = getelementptr %Job, ptr @jobs, i64 %taken, i32 1
  call i64 @spin_lock(ptr %owner)
  %next.taken = add i64 %taken, 1
  %takes_more = icmp ult i64 %next.taken, 16
  br i1 %takes_more, label %take, label %stop
stop:
  call i64 @spin_lock(ptr @hiring)
  store atomic i64 1, ptr @stop_requested seq_cst, align 8
  br label %count
count:
  %started = load atomic i64, ptr @started monotonic, align 8
  %self = sub i64 %started, 1
  %is_caller = icmp eq i64 %self, 0
  br i1 %is_caller, label %stopped, label %end
end:
  %worker = getelementptr %Worker, ptr @workers, i64 %self
  %condition = getelementptr %Worker, ptr %worker, i64 0, i32 3
  %context = getelementptr %Worker, ptr %worker, i64 0, i32 4
  %handle = getelementptr %Worker, ptr %worker, i64 0, i32 5
  call void @wake_worker(ptr %worker)
  call void @join_thread(ptr %handle, ptr %condition)
  call void @tensel_dispose(ptr %context)
  store atomic i64 %self, ptr @started monotonic, align 8
  br label %count
stopped:
  store atomic i64 0, ptr @stop_requested monotonic, align 8
  store atomic i64 0, ptr @hiring release, align 8
  br label %free
free:
  %freed = phi i64 [ 0, %stopped ], [ %next.freed, %free ]
  %own = getelementptr %Job, ptr @jobs, i64 %freed, i32 1
  store atomic i64 0, ptr %own release, align 8
  %next.freed = add i64 %freed, 1
  %frees_more = icmp ult i64 %next.freed, 16
  br i1 %frees_more, label %free, label %done
done:
  call void @tensel_trim()
  ret void
}
