; The reserve: a process-wide cache of large free blocks. Arenas and scratch buffers come here when
; a call ends, and results when their owner frees them. A later call of any model reuses them, and
; so avoids the page faults of fresh memory.
;
; A block serves only requests of at least about half its size, so small calls keep no large block
; alive. A block that stays unused for 500 ticks is freed. Each call counts as one tick, and each
; second as 50.

; For each kind, a list of blocks with the latest first, and their total capacity.
@reserve = internal global [2 x ptr] zeroinitializer
@reserved_bytes = internal global [2 x i64] zeroinitializer
; The process that holds the reserve's lock, or 0.
@reserve_owner = internal global i64 0, align 128
; The most bytes of freed results that the reserve keeps.
@allowance = internal global i64 0
; How many calls have ended, and the tick at which expired blocks were last looked for.
@calls = internal global i64 0, align 128
@last_sweep = internal global i64 0

; One iteration of a spin-wait. Every 1,024th yields the core, in case the awaited thread needs it.
define internal void @spin_once(i64 %turn) {
  %phase = and i64 %turn, 1023
  %long = icmp eq i64 %phase, 1023
  br i1 %long, label %offer, label %spin
offer:
  call void @yield_thread()
  ret void
spin:
  call void @pause()
  ret void
}

; Takes a spin lock, which holds the id of its process, or 0. Returns what it held before: an id
; means that the lock was inherited through a fork, and that its holder is gone.
define internal i64 @spin_lock(ptr %lock) {
start:
  %process = call i64 @tensel_process_id()
  br label %ask
ask:
  %turn = phi i64 [ 0, %start ], [ %next.turn, %queue ]
  %holder = atomicrmw xchg ptr %lock, i64 %process acquire
  %busy = icmp eq i64 %holder, %process
  br i1 %busy, label %queue, label %held
queue:
  call void @spin_once(i64 %turn)
  %next.turn = add i64 %turn, 1
  br label %ask
held:
  ret i64 %holder
}

; A holder that was lost in a fork may have left the lists half changed, so the child empties them.
define internal void @lock_reserve() {
  %holder = call i64 @spin_lock(ptr @reserve_owner)
  %was_free = icmp eq i64 %holder, 0
  br i1 %was_free, label %done, label %forget
forget:
  store [2 x ptr] zeroinitializer, ptr @reserve
  store [2 x i64] zeroinitializer, ptr @reserved_bytes
  br label %done
done:
  ret void
}

define internal void @unlock_reserve() {
  store atomic i64 0, ptr @reserve_owner release, align 8
  ret void
}

define internal i64 @tick() {
  %calls = load atomic i64, ptr @calls monotonic, align 8
  %seconds = call i64 @wall_clock_seconds()
  %weighted = mul i64 %seconds, 50
  %tick = add i64 %calls, %weighted
  ret i64 %tick
}

; The caller holds the reserve's lock.
define internal void @remove_from_reserve(ptr %block) {
  %kind = call i64 @kind_of(ptr %block)
  %capacity = call i64 @capacity_of(ptr %block)
  %bytes.at = getelementptr i64, ptr @reserved_bytes, i64 %kind
  %before = load i64, ptr %bytes.at
  %after = sub i64 %before, %capacity
  store i64 %after, ptr %bytes.at
  call void @unlink(ptr %block)
  ret void
}

; Puts a large block into the reserve, unless that would then hold more than %most bytes of its
; kind. Any other block is freed.
define internal void @reserve_or_free(ptr %block, i64 %most) {
  %capacity = call i64 @capacity_of(ptr %block)
  %is_large = call i1 @is_large(i64 %capacity)
  br i1 %is_large, label %measure, label %free
measure:
  %kind = call i64 @kind_of(ptr %block)
  %bytes.at = getelementptr i64, ptr @reserved_bytes, i64 %kind
  call void @lock_reserve()
  %before = load i64, ptr %bytes.at
  %after = add i64 %before, %capacity
  %has_room = icmp ule i64 %after, %most
  br i1 %has_room, label %keep, label %full
keep:
  %tick = call i64 @tick()
  %since.at = getelementptr %Block, ptr %block, i64 0, i32 6
  store i64 %tick, ptr %since.at
  %head = getelementptr ptr, ptr @reserve, i64 %kind
  call void @link(ptr %head, ptr %block)
  store i64 %after, ptr %bytes.at
  call void @unlock_reserve()
  ret void
full:
  call void @unlock_reserve()
  br label %free
free:
  call void @free_block(ptr %block)
  ret void
}

; Removes and returns the latest block with a capacity from %least to %most, or returns null. The
; caller holds the reserve's lock.
define internal ptr @take_reserved(i64 %kind, i64 %least, i64 %most) {
start:
  %head = getelementptr ptr, ptr @reserve, i64 %kind
  %first = load ptr, ptr %head
  br label %test
test:
  %block = phi ptr [ %first, %start ], [ %next, %measure ]
  %is_end = icmp eq ptr %block, null
  br i1 %is_end, label %done, label %measure
measure:
  %capacity = call i64 @capacity_of(ptr %block)
  %next = call ptr @next_of(ptr %block)
  %is_enough = icmp uge i64 %capacity, %least
  %is_modest = icmp ule i64 %capacity, %most
  %fits = and i1 %is_enough, %is_modest
  br i1 %fits, label %found, label %test
found:
  call void @remove_from_reserve(ptr %block)
  br label %done
done:
  ret ptr %block
}

; Returns a block for %needed bytes, from the reserve if it has one, or null if memory runs out.
;
; A new large block gets a quarter more room, which costs nothing until it is written. So a tensor
; that grows a little on each call, as a key-value cache does, finds the same blocks again. A
; reserved block that the request has outgrown is freed when the new one is allocated.
define internal ptr @allocate_block(i64 %needed, i64 %kind) {
start:
  %is_large = call i1 @is_large(i64 %needed)
  br i1 %is_large, label %look, label %allocate
look:
  %quarter = lshr i64 %needed, 2
  %headroom = and i64 %quarter, -64
  ; An arena's capacity is rounded up by as much as a huge page.
  %is_transient = icmp eq i64 %kind, 0
  %rounding = select i1 %is_transient, i64 2097152, i64 0
  %twice = shl i64 %needed, 1
  %most = add i64 %twice, %rounding
  call void @lock_reserve()
  %kept = call ptr @take_reserved(i64 %kind, i64 %needed, i64 %most)
  %is_missing = icmp eq ptr %kept, null
  br i1 %is_missing, label %exchange, label %reuse
reuse:
  call void @unlock_reserve()
  ret ptr %kept
exchange:
  %half = lshr i64 %needed, 1
  %outgrown = call ptr @take_reserved(i64 %kind, i64 %half, i64 %needed)
  call void @unlock_reserve()
  %has_none = icmp eq ptr %outgrown, null
  br i1 %has_none, label %allocate, label %drop
drop:
  call void @free_block(ptr %outgrown)
  br label %allocate
allocate:
  %extra = phi i64 [ 0, %start ], [ %headroom, %exchange ], [ %headroom, %drop ]
  %block = call ptr @new_block(i64 %needed, i64 %extra, i64 %kind)
  %refused = icmp eq ptr %block, null
  br i1 %refused, label %last_resort, label %done
done:
  ret ptr %block
last_resort:
  call void @tensel_trim()
  %tight = call ptr @new_block(i64 %needed, i64 0, i64 %kind)
  ret ptr %tight
}

; Frees the blocks of a kind that have been in the reserve for %age ticks, and returns whether there
; were any. If the system's clock is set back, they all seem that old.
define internal i1 @expire(i64 %kind, i64 %age) {
start:
  %expired = alloca ptr
  store ptr null, ptr %expired
  call void @lock_reserve()
  %tick = call i64 @tick()
  %head = getelementptr ptr, ptr @reserve, i64 %kind
  %first = load ptr, ptr %head
  br label %test
test:
  %block = phi ptr [ %first, %start ], [ %next, %measure ], [ %next, %move ]
  %is_end = icmp eq ptr %block, null
  br i1 %is_end, label %free, label %measure
measure:
  %next = call ptr @next_of(ptr %block)
  %since.at = getelementptr %Block, ptr %block, i64 0, i32 6
  %since = load i64, ptr %since.at
  %idle = sub i64 %tick, %since
  %is_old = icmp uge i64 %idle, %age
  br i1 %is_old, label %move, label %test
move:
  call void @remove_from_reserve(ptr %block)
  call void @link(ptr %expired, ptr %block)
  br label %test
free:
  call void @unlock_reserve()
  %any = load ptr, ptr %expired
  %had_any = icmp ne ptr %any, null
  call void @free_all(ptr %expired)
  ret i1 %had_any
}

; Counts a finished call, whose large results take %result_bytes, and frees expired blocks.
;
; The reserve may keep freed results up to twice that size plus 64 MiB: enough for the next call,
; but not everything that a program collects and then drops. When a result's block expires, the
; allowance was too high, so it is computed afresh from the calls that follow.
define internal void @count_call(i64 %result_bytes) {
  atomicrmw add ptr @calls, i64 1 monotonic
  %tick = call i64 @tick()
  %last = load atomic i64, ptr @last_sweep monotonic, align 8
  %passed = sub i64 %tick, %last
  %is_due = icmp uge i64 %passed, 50
  br i1 %is_due, label %sweep, label %swept
sweep:
  store atomic i64 %tick, ptr @last_sweep monotonic, align 8
  call i1 @expire(i64 0, i64 500)
  %had_results = call i1 @expire(i64 1, i64 500)
  br i1 %had_results, label %reset, label %swept
reset:
  store atomic i64 0, ptr @allowance monotonic, align 8
  br label %swept
swept:
  %has_large = icmp ne i64 %result_bytes, 0
  br i1 %has_large, label %allow, label %done
allow:
  %twice = shl i64 %result_bytes, 1
  %allowance = add i64 %twice, 67108864
  atomicrmw umax ptr @allowance, i64 %allowance monotonic
  br label %done
done:
  ret void
}

; Frees the block of a result, or keeps it in the reserve. Any thread may call this, at any time.
define void @tensel_free(ptr %block) {
  %is_absent = icmp eq ptr %block, null
  br i1 %is_absent, label %done, label %give_up
give_up:
  %allowance = load atomic i64, ptr @allowance monotonic, align 8
  call void @reserve_or_free(ptr %block, i64 %allowance)
  br label %done
done:
  ret void
}

; Empties the reserve, and keeps freed results out of it until the next call.
define void @tensel_trim() {
  store atomic i64 0, ptr @allowance monotonic, align 8
  call i1 @expire(i64 0, i64 0)
  call i1 @expire(i64 1, i64 0)
  ret void
}
