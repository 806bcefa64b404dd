; The memory manager that generated code calls, and the start and end of a call.
;
; A context owns the blocks of its call, and only one thread uses it at a time, so there are no
; locks here. A block whose last reference is released joins the context's spare blocks. Large spare
; blocks move to the process-wide reserve (reserve.ll) when the call ends.

; Returns a block with one reference and room for %bytes, or null.
;
; Only the spare block that was released last is considered. Arenas and scratch buffers nest like a
; stack, so each level finds its own block again. A lasting block is reused only if it is at most
; twice the size needed, since the caller may keep it.
define ptr @tensel_acquire(ptr %context, i64 %bytes, i64 %kind) {
start:
  %possible = icmp ult i64 %bytes, 4611686018427387904
  br i1 %possible, label %look, label %fail
look:
  %padded = add i64 %bytes, 63
  %needed = and i64 %padded, -64
  %spares = getelementptr %Context, ptr %context, i64 0, i32 5, i64 %kind
  %spare = load ptr, ptr %spares
  %none = icmp eq ptr %spare, null
  br i1 %none, label %allocate, label %measure
measure:
  %capacity = call i64 @capacity_of(ptr %spare)
  %excess = sub i64 %capacity, %needed
  %transient = icmp eq i64 %kind, 0
  %allowed = select i1 %transient, i64 %capacity, i64 %needed
  %fits = icmp ule i64 %excess, %allowed
  br i1 %fits, label %reuse, label %misfit
reuse:
  call void @unlink(ptr %spare)
  br label %take
misfit:
  ; A large request must visit the reserve on every call anyway, so a small spare block is kept for
  ; a later request. Any other spare block that does not fit is given up.
  %needs_large = call i1 @is_large(i64 %needed)
  %has_large = call i1 @is_large(i64 %capacity)
  %passes_over = icmp ugt i1 %needs_large, %has_large
  br i1 %passes_over, label %allocate, label %discard
discard:
  call void @unlink(ptr %spare)
  call void @reserve_or_free(ptr %spare, i64 -1)
  br label %allocate
allocate:
  %new = call ptr @allocate_block(i64 %needed, i64 %kind)
  %refused = icmp eq ptr %new, null
  br i1 %refused, label %fail, label %take
take:
  %block = phi ptr [ %spare, %reuse ], [ %new, %allocate ]
  store i64 1, ptr %block
  %filled.at = getelementptr %Block, ptr %block, i64 0, i32 5
  store i64 -1, ptr %filled.at
  %used = getelementptr %Context, ptr %context, i64 0, i32 4
  call void @link(ptr %used, ptr %block)
  ret ptr %block
fail:
  ret ptr null
}

; `tensel_retain` and `tensel_release` count references. They ignore the null block of inputs and
; weights.
define void @tensel_retain(ptr %block) {
  %borrowed = icmp eq ptr %block, null
  br i1 %borrowed, label %done, label %count
count:
  %before = load i64, ptr %block
  %after = add i64 %before, 1
  store i64 %after, ptr %block
  br label %done
done:
  ret void
}

define void @tensel_release(ptr %context, ptr %block) {
  %borrowed = icmp eq ptr %block, null
  br i1 %borrowed, label %done, label %count
count:
  %before = load i64, ptr %block
  %after = sub i64 %before, 1
  store i64 %after, ptr %block
  %unused = icmp eq i64 %after, 0
  br i1 %unused, label %keep, label %done
keep:
  %kind.at = getelementptr %Block, ptr %block, i64 0, i32 2
  %kind = load i64, ptr %kind.at
  %spares = getelementptr %Context, ptr %context, i64 0, i32 5, i64 %kind
  call void @unlink(ptr %block)
  call void @link(ptr %spares, ptr %block)
  br label %done
done:
  ret void
}

; Makes a result, whose block and data are the two words at %tensor, the only user of its block.
; Returns that block, or null if a copy was needed and there is no memory for it.
define ptr @tensel_isolate(ptr %context, ptr %tensor, i64 %bytes) {
  %block = load ptr, ptr %tensor
  %borrowed = icmp eq ptr %block, null
  br i1 %borrowed, label %allocate, label %count
count:
  %references = load i64, ptr %block
  %alone = icmp eq i64 %references, 1
  br i1 %alone, label %keep, label %allocate
keep:
  ret ptr %block
allocate:
  %new = call ptr @tensel_acquire(ptr %context, i64 %bytes, i64 1)
  %refused = icmp eq ptr %new, null
  br i1 %refused, label %done, label %copy
copy:
  %data.at = getelementptr i64, ptr %tensor, i64 1
  %source = load ptr, ptr %data.at
  %target = getelementptr i8, ptr %new, i64 64
  call void @llvm.memcpy.p0.p0.i64(ptr %target, ptr %source, i64 %bytes, i1 false)
  store ptr %new, ptr %tensor
  store ptr %target, ptr %data.at
  call void @tensel_release(ptr %context, ptr %block)
  br label %done
done:
  ret ptr %new
}

; Concatenates a tensor's %bytes at %data with the %count bytes at %more. Returns a new reference to
; the block that holds both, or null. If the tensor ends where its block is filled to and there is
; room, it grows in place. Otherwise it is copied to a block with room to grow, so that repeated
; appending takes linear time.
define ptr @tensel_append(ptr %context, ptr %block, ptr %data, i64 %bytes, ptr %more, i64 %count) {
start:
  %total = add i64 %bytes, %count
  %borrowed = icmp eq ptr %block, null
  br i1 %borrowed, label %allocate, label %measure
measure:
  %capacity.at = getelementptr %Block, ptr %block, i64 0, i32 1
  %capacity = load i64, ptr %capacity.at
  %old.at = getelementptr %Block, ptr %block, i64 0, i32 5
  %old = load i64, ptr %old.at
  %is_last = icmp eq i64 %old, %bytes
  %has_room = icmp ule i64 %total, %capacity
  %fits = and i1 %is_last, %has_room
  br i1 %fits, label %share, label %allocate
share:
  call void @tensel_retain(ptr %block)
  br label %write
allocate:
  %twice = call i64 @llvm.uadd.sat.i64(i64 %total, i64 %bytes)
  %new = call ptr @tensel_acquire(ptr %context, i64 %twice, i64 1)
  %refused = icmp eq ptr %new, null
  br i1 %refused, label %fail, label %copy
copy:
  %front = getelementptr i8, ptr %new, i64 64
  call void @llvm.memcpy.p0.p0.i64(ptr %front, ptr %data, i64 %bytes, i1 false)
  br label %write
write:
  %result = phi ptr [ %block, %share ], [ %new, %copy ]
  %first = getelementptr i8, ptr %result, i64 64
  %end = getelementptr i8, ptr %first, i64 %bytes
  call void @llvm.memcpy.p0.p0.i64(ptr %end, ptr %more, i64 %count, i1 false)
  %filled.at = getelementptr %Block, ptr %result, i64 0, i32 5
  store i64 %total, ptr %filled.at
  ret ptr %result
fail:
  ret ptr null
}

; Starts a call. Recursion may use one mebibyte of stack from here.
define void @tensel_begin(ptr %context) {
  %process = call i64 @tensel_process_id()
  %process.at = getelementptr %Context, ptr %context, i64 0, i32 2
  store i64 %process, ptr %process.at
  %frame = call ptr @llvm.frameaddress.p0(i32 0)
  %top = ptrtoint ptr %frame to i64
  %floor = sub i64 %top, 1048576
  %floor.at = getelementptr %Context, ptr %context, i64 0, i32 3
  store i64 %floor, ptr %floor.at
  ret void
}

; Calls the caller's poll function, between kernels. A result other than 0 cancels the call.
define i32 @tensel_poll(ptr %context) {
  %poll.at = getelementptr %Context, ptr %context, i64 0, i32 8
  %poll = load ptr, ptr %poll.at
  %is_absent = icmp eq ptr %poll, null
  br i1 %is_absent, label %go_on, label %ask
ask:
  %status = call i32 %poll(ptr %context)
  ret i32 %status
go_on:
  ret i32 0
}

; Keeps the first 16 blocks of a list that are smaller than %limit, and gives up the others.
define internal void @trim_free_list(ptr %head, i64 %limit) {
start:
  %first = load ptr, ptr %head
  br label %test
test:
  %block = phi ptr [ %first, %start ], [ %next, %measure ], [ %next, %drop ]
  %kept = phi i64 [ 0, %start ], [ %one_more, %measure ], [ %kept, %drop ]
  %is_end = icmp eq ptr %block, null
  br i1 %is_end, label %done, label %measure
measure:
  %next = call ptr @next_of(ptr %block)
  %capacity = call i64 @capacity_of(ptr %block)
  %one_more = add i64 %kept, 1
  %is_small = icmp ult i64 %capacity, %limit
  %is_few = icmp ult i64 %kept, 16
  %stays = and i1 %is_small, %is_few
  br i1 %stays, label %test, label %drop
drop:
  call void @unlink(ptr %block)
  call void @reserve_or_free(ptr %block, i64 -1)
  br label %test
done:
  ret void
}

define internal void @trim_free_lists(ptr %context, i64 %limit) {
  %transient = getelementptr %Context, ptr %context, i64 0, i32 5, i64 0
  %lasting = getelementptr %Context, ptr %context, i64 0, i32 5, i64 1
  call void @trim_free_list(ptr %transient, i64 %limit)
  call void @trim_free_list(ptr %lasting, i64 %limit)
  ret void
}

; A context may stay idle for ever, so it keeps no large block.
define internal void @release_large_blocks(ptr %context) {
  call void @trim_free_lists(ptr %context, i64 262144)
  ret void
}

; The total capacity of the large blocks in a list.
define internal i64 @large_bytes(ptr %first) {
start:
  br label %test
test:
  %block = phi ptr [ %first, %start ], [ %next, %add ]
  %sum = phi i64 [ 0, %start ], [ %next.sum, %add ]
  %is_end = icmp eq ptr %block, null
  br i1 %is_end, label %done, label %add
add:
  %next = call ptr @next_of(ptr %block)
  %capacity = call i64 @capacity_of(ptr %block)
  %is_large = call i1 @is_large(i64 %capacity)
  %counted = select i1 %is_large, i64 %capacity, i64 0
  %next.sum = add i64 %sum, %counted
  br label %test
done:
  ret i64 %sum
}

; Ends a call. After a success the blocks still in use are the results, which the caller now owns.
define void @tensel_end(ptr %context, i32 %status) {
  %used = getelementptr %Context, ptr %context, i64 0, i32 4
  %failed = icmp ne i32 %status, 0
  br i1 %failed, label %clean, label %done
clean:
  call void @free_all(ptr %used)
  br label %done
done:
  %first = load ptr, ptr %used
  store ptr null, ptr %used
  call void @release_large_blocks(ptr %context)
  %result_bytes = call i64 @large_bytes(ptr %first)
  call void @count_call(i64 %result_bytes)
  ret void
}

; Frees what a context keeps between calls. Those blocks are small, so none goes to the reserve.
define void @tensel_dispose(ptr %context) {
  call void @trim_free_lists(ptr %context, i64 0)
  ret void
}
