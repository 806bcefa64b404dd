; The support code of a host function for a GPU. abi.py describes the commands.
;
; The functions that are named tensel_gpu_* are linked in place of the memory manager's. A block is
; still the host's, for its reference count, but holds only a placeholder for a device address.

; The call's context, the bytes read and written, the words in the log, the placeholders used so
; far, the function that carries out the log, whether that function has failed, and the log.
%Recording = type { %Context, [2 x i64], i64, i64, ptr, i64, [$LOG_WORDS x i64] }

declare ptr @tensel_acquire(ptr, i64, i64)
declare void @tensel_release(ptr, ptr)
declare void @tensel_end(ptr, i32)

; Has Python carry out the log, and returns 1 if that has ever failed. Python clears the flag as its
; last step, so an exception counts as a failure wherever it strikes.
define internal i32 @flush(ptr %context) {
  %length.at = getelementptr %Recording, ptr %context, i64 0, i32 2
  %flush.at = getelementptr %Recording, ptr %context, i64 0, i32 4
  %failed.at = getelementptr %Recording, ptr %context, i64 0, i32 5
  %before = load i64, ptr %failed.at
  %fine = icmp eq i64 %before, 0
  br i1 %fine, label %run, label %done
run:
  store i64 1, ptr %failed.at
  %flush = load ptr, ptr %flush.at
  call void %flush()
  br label %done
done:
  store i64 0, ptr %length.at
  %failed = load i64, ptr %failed.at
  %status = trunc i64 %failed to i32
  ret i32 %status
}

define i32 @tensel_record(ptr %context, ptr %words, i64 %count) {
  %length.at = getelementptr %Recording, ptr %context, i64 0, i32 2
  %before = load i64, ptr %length.at
  %wanted = add i64 %before, %count
  %fits = icmp ule i64 %wanted, $LOG_WORDS
  br i1 %fits, label %append, label %full
full:
  call i32 @flush(ptr %context)
  br label %append
append:
  %length = load i64, ptr %length.at
  %end = getelementptr %Recording, ptr %context, i64 0, i32 6, i64 %length
  %bytes = mul i64 %count, 8
  call void @llvm.memcpy.p0.p0.i64(ptr %end, ptr %words, i64 %bytes, i1 false)
  %longer = add i64 %length, %count
  store i64 %longer, ptr %length.at
  %failed.at = getelementptr %Recording, ptr %context, i64 0, i32 5
  %failed = load i64, ptr %failed.at
  %status = trunc i64 %failed to i32
  ret i32 %status
}

; Records a command with the first %count of three operands.
define internal void @command(ptr %context, i64 %kind, i64 %count, i64 %a, i64 %b, i64 %c) {
  %words = alloca [5 x i64]
  %with.kind = insertvalue [5 x i64] poison, i64 %kind, 0
  %with.count = insertvalue [5 x i64] %with.kind, i64 %count, 1
  %with.a = insertvalue [5 x i64] %with.count, i64 %a, 2
  %with.b = insertvalue [5 x i64] %with.a, i64 %b, 3
  %whole = insertvalue [5 x i64] %with.b, i64 %c, 4
  store [5 x i64] %whole, ptr %words
  %length = add i64 %count, 2
  call i32 @tensel_record(ptr %context, ptr %words, i64 %length)
  ret void
}

define i32 @tensel_transfer(ptr %context, i64 %kind, i64 %to, i64 %from, i64 %bytes) {
  %is.write = icmp eq i64 %kind, $WRITE
  %direction = zext i1 %is.write to i64
  %copied.at = getelementptr %Recording, ptr %context, i64 0, i32 1, i64 %direction
  %before = load i64, ptr %copied.at
  %copied = add i64 %before, %bytes
  store i64 %copied, ptr %copied.at
  call void @command(ptr %context, i64 %kind, i64 3, i64 %to, i64 %from, i64 %bytes)
  %status = call i32 @flush(ptr %context)
  ret i32 %status
}

; Returns null if the size or the number of placeholders does not fit in an address.
define ptr @tensel_gpu_acquire(ptr %context, i64 %bytes, i64 %kind) {
  %is.for.host = icmp eq i64 %kind, $ON_HOST
  br i1 %is.for.host, label %host, label %device
host:
  %padded = add i64 %bytes, $ALIGNMENT
  %own = call ptr @tensel_acquire(ptr %context, i64 %padded, i64 0)
  %exists = icmp ne ptr %own, null
  br i1 %exists, label %mark, label %refuse
mark:
  %mark.at = getelementptr i8, ptr %own, i64 $BLOCK_HEADER
  store i64 0, ptr %mark.at
  ret ptr %own
device:
  %used.at = getelementptr %Recording, ptr %context, i64 0, i32 3
  %used = load i64, ptr %used.at
  %number = add i64 %used, 1
  %is.small = icmp ult i64 %bytes, $PLACEHOLDER_BYTES
  %is.left = icmp ult i64 %number, $PLACEHOLDERS
  %fits = and i1 %is.small, %is.left
  br i1 %fits, label %allocate, label %refuse
allocate:
  %block = call ptr @tensel_acquire(ptr %context, i64 8, i64 0)
  %granted = icmp ne ptr %block, null
  br i1 %granted, label %record, label %refuse
record:
  store i64 %number, ptr %used.at
  %address = mul i64 %number, $PLACEHOLDER_BYTES
  %address.at = getelementptr i8, ptr %block, i64 $BLOCK_HEADER
  store i64 %address, ptr %address.at
  call void @command(ptr %context, i64 $ALLOCATE, i64 2, i64 %address, i64 %bytes, i64 0)
  ret ptr %block
refuse:
  ret ptr null
}

define void @tensel_gpu_release(ptr %context, ptr %block) {
  %borrowed = icmp eq ptr %block, null
  br i1 %borrowed, label %done, label %count
count:
  %references = load i64, ptr %block
  %is.last = icmp eq i64 %references, 1
  %address.at = getelementptr i8, ptr %block, i64 $BLOCK_HEADER
  %address = load i64, ptr %address.at
  %is.on.device = icmp ne i64 %address, 0
  %frees = and i1 %is.last, %is.on.device
  br i1 %frees, label %record, label %done
record:
  call void @command(ptr %context, i64 $FREE, i64 1, i64 %address, i64 0, i64 0)
  br label %done
done:
  call void @tensel_release(ptr %context, ptr %block)
  ret void
}

define ptr @tensel_gpu_append(ptr %context, ptr %block, i64 %data, i64 %bytes, i64 %more, i64 %count) {
  %total = add i64 %bytes, %count
  %new = call ptr @tensel_gpu_acquire(ptr %context, i64 %total, i64 0)
  %granted = icmp ne ptr %new, null
  br i1 %granted, label %copy, label %done
copy:
  %address.at = getelementptr i8, ptr %new, i64 $BLOCK_HEADER
  %address = load i64, ptr %address.at
  %rest = add i64 %address, %bytes
  call void @command(ptr %context, i64 $COPY, i64 3, i64 %address, i64 %data, i64 %bytes)
  call void @command(ptr %context, i64 $COPY, i64 3, i64 %rest, i64 %more, i64 %count)
  br label %done
done:
  ret ptr %new
}

; Python sees from a result's address whether it shares memory, and copies it then.
define ptr @tensel_gpu_isolate(ptr %context, ptr %tensor, i64 %bytes) {
  ret ptr %tensor
}

; Results are known by their addresses, so their blocks are freed, as all are after a failure.
define void @tensel_gpu_end(ptr %context, i32 %status) {
  call void @tensel_end(ptr %context, i32 1)
  ret void
}
