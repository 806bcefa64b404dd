; The process's work-stealing thread pool.
;
; A job is one parallel loop, and one job runs at a time. Each thread owns an equal, contiguous
; range of the iterations, so that it meets the same data from one job to the next. When its own
; range is finished, it steals from the others. The caller never waits for a worker to join a job,
; only for those that have joined to leave.

; The next iteration and the end of its range, padding, whether it sleeps, its mutex, its condition
; variable, its context, and its thread handle. Worker 0 is the calling thread. The padding prevents
; false sharing.
%Worker = type { i64, i64, [14 x i64], i64, [15 x i64], [16 x i64], %Context, [12 x i64] }

; The loop body, its closure, the iterations claimed at a time, the number of threads, whether the
; job has failed, the first failure's error record, and the caller's floating-point mode.
%Job = type { ptr, ptr, i64, i64, i64, [10 x i64], i64 }

@workers = internal global [256 x %Worker] zeroinitializer, align 128
@job = internal global %Job zeroinitializer, align 128

; Bits 32 and up count jobs, bits 16 to 31 are the threads that may join (0 once the job is closed),
; and bits 0 to 15 count the workers inside.
@state = internal global i64 0, align 128

; The process that is using the pool, or 0; the process that started the workers; and the number of
; threads, the caller included. The child of a fork has no workers, and can tell because these ids
; are not its own.
@pool_owner = internal global i64 0, align 128
@workers_process = internal global i64 0
@started = internal global i64 0
; Whether the workers are to end.
@stop_requested = internal global i64 0, align 128

; Runs iterations of the open job until none are left.
define internal void @run_job(i64 %self, ptr %context) {
start:
  %body = load ptr, ptr @job
  %closure = load ptr, ptr getelementptr (%Job, ptr @job, i64 0, i32 1)
  %grain = load i64, ptr getelementptr (%Job, ptr @job, i64 0, i32 2)
  %threads = load i64, ptr getelementptr (%Job, ptr @job, i64 0, i32 3)
  br label %choose
choose:
  %step = phi i64 [ 0, %start ], [ %next.step, %move_on ]
  %ahead = add i64 %self, %step
  %victim = urem i64 %ahead, %threads
  %cursor = getelementptr %Worker, ptr @workers, i64 %victim
  %end.at = getelementptr %Worker, ptr %cursor, i64 0, i32 1
  %end = load i64, ptr %end.at
  br label %claim
claim:
  %first = atomicrmw add ptr %cursor, i64 %grain monotonic
  %remains = icmp slt i64 %first, %end
  br i1 %remains, label %run, label %move_on
run:
  %beyond = add i64 %first, %grain
  %last = call i64 @llvm.smin.i64(i64 %beyond, i64 %end)
  %status = call i32 %body(ptr %context, ptr %closure, i64 %first, i64 %last)
  %fine = icmp eq i32 %status, 0
  br i1 %fine, label %claim, label %fail
move_on:
  %next.step = add i64 %step, 1
  %more = icmp ult i64 %next.step, %threads
  br i1 %more, label %choose, label %done
fail:
  %earlier = atomicrmw xchg ptr getelementptr (%Job, ptr @job, i64 0, i32 4), i64 1 monotonic
  %is_first = icmp eq i64 %earlier, 0
  br i1 %is_first, label %report, label %done
report:
  %record.at = getelementptr %Context, ptr %context, i64 0, i32 6
  %record = load [10 x i64], ptr %record.at
  store [10 x i64] %record, ptr getelementptr (%Job, ptr @job, i64 0, i32 5)
  br label %done
done:
  ret void
}

; Whether a job is open that is newer than job number %seen, and has room for worker %self.
define internal i1 @may_join(i64 %state, i64 %self, i64 %seen) {
  %number = lshr i64 %state, 32
  %shifted = lshr i64 %state, 16
  %threads = and i64 %shifted, 65535
  %is_new = icmp ne i64 %number, %seen
  %has_room = icmp ult i64 %self, %threads
  %invited = and i1 %is_new, %has_room
  ret i1 %invited
}

; A worker rounds and flushes denormals as the caller does, or the bits of a result would depend on
; which thread made them.
define internal void @follow_float_mode() {
  %wanted = load i64, ptr getelementptr (%Job, ptr @job, i64 0, i32 6)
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

; The main loop of a worker thread. After a job it spins for about a millisecond, which spans the
; gap between two calls, and then sleeps on its condition variable.
define internal ptr @worker_main(ptr %argument) {
start:
  %self = ptrtoint ptr %argument to i64
  %asleep = getelementptr %Worker, ptr @workers, i64 %self, i32 3
  %mutex = getelementptr %Worker, ptr @workers, i64 %self, i32 4
  %condition = getelementptr %Worker, ptr @workers, i64 %self, i32 5
  %context = getelementptr %Worker, ptr @workers, i64 %self, i32 6
  br label %watch
watch:
  %seen = phi i64 [ -1, %start ], [ %seen, %join ], [ %number, %run ], [ %seen, %idle ], [ %seen, %wake ]
  %turn = phi i64 [ 0, %start ], [ 0, %join ], [ 0, %run ], [ %next.turn, %idle ], [ 0, %wake ]
  %state = load atomic i64, ptr @state monotonic, align 8
  %invited = call i1 @may_join(i64 %state, i64 %self, i64 %seen)
  br i1 %invited, label %join, label %idle
join:
  %inside = add i64 %state, 1
  %attempt = cmpxchg ptr @state, i64 %state, i64 %inside acquire monotonic
  %joined = extractvalue { i64, i1 } %attempt, 1
  br i1 %joined, label %run, label %watch
run:
  %number = lshr i64 %state, 32
  call void @follow_float_mode()
  call void @run_job(i64 %self, ptr %context)
  call void @end_job(ptr %context)
  atomicrmw sub ptr @state, i64 1 release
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
  %latest = load atomic i64, ptr @state seq_cst, align 8
  %needed = call i1 @may_join(i64 %latest, i64 %self, i64 %seen)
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
  %asleep = getelementptr %Worker, ptr %worker, i64 0, i32 3
  %mutex = getelementptr %Worker, ptr %worker, i64 0, i32 4
  %condition = getelementptr %Worker, ptr %worker, i64 0, i32 5
  call void @lock_mutex(ptr %mutex)
  store atomic i64 0, ptr %asleep seq_cst, align 8
  call void @unlock_mutex(ptr %mutex)
  call void @signal_condition(ptr %condition)
  ret void
}

; Starts workers until there are %wanted threads, the caller included, and returns how many it got.
define internal i64 @start_workers(i64 %process, i64 %wanted) {
  %parent = load i64, ptr @workers_process
  %forked = icmp ne i64 %parent, %process
  br i1 %forked, label %forget, label %count
forget:
  store i64 %process, ptr @workers_process
  store i64 1, ptr @started
  store atomic i64 0, ptr @state monotonic, align 8
  store atomic i64 0, ptr @stop_requested monotonic, align 8
  br label %count
count:
  %started = load i64, ptr @started
  %enough = icmp uge i64 %started, %wanted
  br i1 %enough, label %done, label %add_worker
add_worker:
  %worker = getelementptr %Worker, ptr @workers, i64 %started
  call void @llvm.memset.p0.i64(ptr %worker, i8 0, i64 640, i1 false)
  %mutex = getelementptr %Worker, ptr %worker, i64 0, i32 4
  %condition = getelementptr %Worker, ptr %worker, i64 0, i32 5
  %handle = getelementptr %Worker, ptr %worker, i64 0, i32 7
  %argument = inttoptr i64 %started to ptr
  %created = call i1 @start_thread(ptr %handle, ptr %mutex, ptr %condition, ptr @worker_main, ptr %argument)
  br i1 %created, label %added, label %done
added:
  %one_more = add i64 %started, 1
  store i64 %one_more, ptr @started
  br label %count
done:
  %threads = call i64 @llvm.umin.i64(i64 %started, i64 %wanted)
  ret i64 %threads
}

; Divides the iterations among the threads, opens the job, and wakes the job's sleeping workers.
define internal void @open_job(i64 %count, i64 %threads) {
start:
  %padded = add i64 %count, %threads
  %ceiling = sub i64 %padded, 1
  %share = udiv i64 %ceiling, %threads
  br label %deal
deal:
  %index = phi i64 [ 0, %start ], [ %next.index, %deal ]
  %next.index = add i64 %index, 1
  %first = mul i64 %index, %share
  %beyond = add i64 %first, %share
  %end = call i64 @llvm.umin.i64(i64 %beyond, i64 %count)
  %cursor = getelementptr %Worker, ptr @workers, i64 %index
  %end.at = getelementptr %Worker, ptr %cursor, i64 0, i32 1
  store atomic i64 %first, ptr %cursor monotonic, align 8
  store i64 %end, ptr %end.at
  %more = icmp ult i64 %next.index, %threads
  br i1 %more, label %deal, label %announce
announce:
  %room = shl i64 %threads, 16
  %opening = add i64 %room, 4294967296
  atomicrmw add ptr @state, i64 %opening seq_cst
  br label %visit
visit:
  %previous = phi i64 [ 0, %announce ], [ %self, %look ], [ %self, %signal ]
  %self = add i64 %previous, 1
  %invited = icmp ult i64 %self, %threads
  br i1 %invited, label %look, label %done
look:
  %asleep = getelementptr %Worker, ptr @workers, i64 %self, i32 3
  %flag = load atomic i64, ptr %asleep seq_cst, align 8
  %sleeps = icmp ne i64 %flag, 0
  br i1 %sleeps, label %signal, label %visit
signal:
  %worker = getelementptr %Worker, ptr @workers, i64 %self
  call void @wake_worker(ptr %worker)
  br label %visit
done:
  ret void
}

; Runs `body(context, closure, first, end)` over the iterations below %count, each of which takes
; about %cost cycles. One thread is used for every 8,192 cycles of work, and it claims about 2,048
; cycles at a time. A loop that is too small for two threads, or that finds the pool busy, runs on
; the calling thread.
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
  %holder = atomicrmw xchg ptr @pool_owner, i64 %process acquire
  %busy = icmp eq i64 %holder, %process
  br i1 %busy, label %alone, label %share
alone:
  %status = call i32 %body(ptr %context, ptr %closure, i64 0, i64 %count)
  ret i32 %status
share:
  %threads = call i64 @start_workers(i64 %process, i64 %wanted)
  %quarter = udiv i64 %worthwhile, 4
  %grain = call i64 @llvm.umax.i64(i64 %quarter, i64 1)
  store ptr %body, ptr @job
  store ptr %closure, ptr getelementptr (%Job, ptr @job, i64 0, i32 1)
  store i64 %grain, ptr getelementptr (%Job, ptr @job, i64 0, i32 2)
  store i64 %threads, ptr getelementptr (%Job, ptr @job, i64 0, i32 3)
  store atomic i64 0, ptr getelementptr (%Job, ptr @job, i64 0, i32 4) monotonic, align 8
  %mode = call i64 @get_float_mode()
  store i64 %mode, ptr getelementptr (%Job, ptr @job, i64 0, i32 6)
  call void @open_job(i64 %count, i64 %threads)
  call void @run_job(i64 0, ptr %context)
  atomicrmw and ptr @state, i64 -4294901761 monotonic
  br label %drain
drain:
  %turn = phi i64 [ 0, %share ], [ %next.turn, %linger ]
  %state = load atomic i64, ptr @state acquire, align 8
  %inside = and i64 %state, 65535
  %empty = icmp eq i64 %inside, 0
  br i1 %empty, label %finish, label %linger
linger:
  call void @spin_once(i64 %turn)
  %next.turn = add i64 %turn, 1
  br label %drain
finish:
  %flag = load atomic i64, ptr getelementptr (%Job, ptr @job, i64 0, i32 4) monotonic, align 8
  %failed = trunc i64 %flag to i32
  %fine = icmp eq i32 %failed, 0
  br i1 %fine, label %leave, label %report
report:
  %record = load [10 x i64], ptr getelementptr (%Job, ptr @job, i64 0, i32 5)
  %record.at = getelementptr %Context, ptr %context, i64 0, i32 6
  store [10 x i64] %record, ptr %record.at
  br label %leave
leave:
  store atomic i64 0, ptr @pool_owner release, align 8
  ret i32 %failed
}

; Ends the workers, once the pool is free, and frees their memory and the reserve. The next job
; starts new ones.
define void @tensel_dismiss() {
  call i64 @spin_lock(ptr @pool_owner)
  %process = call i64 @tensel_process_id()
  call i64 @start_workers(i64 %process, i64 1) ; After a fork, this forgets the parent's workers.
  store atomic i64 1, ptr @stop_requested seq_cst, align 8
  br label %count
count:
  %started = load i64, ptr @started
  %self = sub i64 %started, 1
  %is_caller = icmp eq i64 %self, 0
  br i1 %is_caller, label %done, label %end
end:
  %worker = getelementptr %Worker, ptr @workers, i64 %self
  %condition = getelementptr %Worker, ptr %worker, i64 0, i32 5
  %context = getelementptr %Worker, ptr %worker, i64 0, i32 6
  %handle = getelementptr %Worker, ptr %worker, i64 0, i32 7
  call void @wake_worker(ptr %worker)
  call void @join_thread(ptr %handle, ptr %condition)
  call void @tensel_dispose(ptr %context)
  store i64 %self, ptr @started
  br label %count
done:
  store atomic i64 0, ptr @stop_requested monotonic, align 8
  store atomic i64 0, ptr @pool_owner release, align 8
  call void @tensel_trim()
  ret void
}
