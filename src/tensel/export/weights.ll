; Reads the file of weights, which `weights.py` lays out: a label of 64 bytes, weights, then state.
; Every opening checks the whole file. Instances that read it share one copy of the weights.
;
; The constants `front_bytes`, `state_bytes` and `own_bytes` are the sizes of the label and the
; weights; of the state; and of the state with its undo logs.

@label = private constant [64 x i8] c"$label"

@copy = internal global ptr null
@copy.users = internal global i64 0
@copy.lock = internal global %Lock zeroinitializer

declare ptr @mmap(ptr, i64, i32, i32, i32, i64)
declare i32 @munmap(ptr, i64)
declare i32 @memcmp(ptr, ptr, i64)
declare i64 @fread(ptr, i64, i64, ptr)
declare i32 @fgetc(ptr)
declare i32 @ferror(ptr)
declare i32 @fileno(ptr)

@no_file = private constant [19 x i8] c"cannot read %s: %m\00"
@wrong_file = private constant [83 x i8] c"%s is truncated, or is not the file of weights that was exported with this library\00"
@damaged_file = private constant [37 x i8] c"%s is damaged: it fails its checksum\00"

; Maps a file read-only, or writable zeros if %file is -1. Returns null on failure.
define internal ptr @map_pages(i64 %bytes, i32 %file) {
  %is_blank = icmp eq i32 %file, -1
  %protection = select i1 %is_blank, i32 3, i32 1 ; PROT_READ, with PROT_WRITE
  %flags = select i1 %is_blank, i32 34, i32 2 ; MAP_PRIVATE, with MAP_ANONYMOUS
  %pages = call ptr @mmap(ptr null, i64 %bytes, i32 %protection, i32 %flags, i32 %file, i64 0)
  %is_refused = icmp eq ptr %pages, inttoptr (i64 -1 to ptr)
  %result = select i1 %is_refused, ptr null, ptr %pages
  ret ptr %result
}

define internal void @unmap_pages(ptr %pages, i64 %bytes) {
  %is_absent = icmp eq ptr %pages, null
  br i1 %is_absent, label %done, label %unmap
unmap:
  call i32 @munmap(ptr %pages, i64 %bytes)
  br label %done
done:
  ret void
}

; The part of `checksum` in weights.py that comes from %bytes at %data, found at %offset in the
; file.
define internal i64 @checksum(ptr %data, i64 %bytes, i64 %offset) {
start:
  br label %add
add:
  %at = phi i64 [ 0, %start ], [ %next.at, %add ]
  %sum = phi i64 [ 0, %start ], [ %next.sum, %add ]
  %word.at = getelementptr i8, ptr %data, i64 %at
  %word = load i64, ptr %word.at
  %place = add i64 %offset, %at
  %salt = mul i64 %place, u0x9E3779B97F4A7C15
  %salted = add i64 %word, %salt
  %high = lshr i64 %salted, 32
  %folded = xor i64 %salted, %high
  %spread = mul i64 %folded, u0xD6E8FEB86659FD93
  %high.again = lshr i64 %spread, 32
  %folded.again = xor i64 %spread, %high.again
  %spread.again = mul i64 %folded.again, u0xD6E8FEB86659FD93
  %high.last = lshr i64 %spread.again, 32
  %mixed = xor i64 %spread.again, %high.last
  %next.sum = add i64 %sum, %mixed
  %next.at = add i64 %at, 8
  %more = icmp ult i64 %next.at, %bytes
  br i1 %more, label %add, label %done
done:
  ret i64 %next.sum
}

; Reads from the current position, which is %first, to %end, and adds to the checksum at %sum.at.
; The bytes go to %target unless that is null. Returns false if the file ends too soon.
define internal i1 @read_part(ptr %file, ptr %target, i64 %first, i64 %end, ptr %sum.at) noinline {
start:
  %scratch = alloca [32768 x i8], align 8
  %is_dropped = icmp eq ptr %target, null
  br label %test
test:
  %offset = phi i64 [ %first, %start ], [ %next.offset, %add ]
  %rest = sub i64 %end, %offset
  %is_done = icmp eq i64 %rest, 0
  br i1 %is_done, label %done, label %read
read:
  %bytes = call i64 @llvm.umin.i64(i64 %rest, i64 32768)
  %so_far = sub i64 %offset, %first
  %in_target = getelementptr i8, ptr %target, i64 %so_far
  %piece = select i1 %is_dropped, ptr %scratch, ptr %in_target
  %count = call i64 @fread(ptr %piece, i64 1, i64 %bytes, ptr %file)
  %is_whole = icmp eq i64 %count, %bytes
  br i1 %is_whole, label %add, label %done
add:
  %part = call i64 @checksum(ptr %piece, i64 %bytes, i64 %offset)
  %sum = load i64, ptr %sum.at
  %next.sum = add i64 %sum, %part
  store i64 %next.sum, ptr %sum.at
  %next.offset = add i64 %offset, %bytes
  br label %test
done:
  ret i1 %is_done
}

; Reads and checks the whole file. Returns the format of an error message, or null if all is well.
define internal ptr @read_file(ptr %file, ptr %weights, ptr %state) {
start:
  %label = alloca [64 x i8]
  %sum.at = alloca i64
  store i64 0, ptr %sum.at
  %has_label = call i1 @read_part(ptr %file, ptr %label, i64 0, i64 64, ptr %sum.at)
  br i1 %has_label, label %compare, label %refuse
compare:
  %difference = call i32 @memcmp(ptr %label, ptr @label, i64 64)
  %is_own = icmp eq i32 %difference, 0
  br i1 %is_own, label %read_weights, label %refuse
read_weights:
  %has_weights = call i1 @read_part(ptr %file, ptr %weights, i64 64, i64 $front_bytes, ptr %sum.at)
  br i1 %has_weights, label %read_state, label %refuse
read_state:
  %end = add i64 $front_bytes, $state_bytes
  %has_state = call i1 @read_part(ptr %file, ptr %state, i64 $front_bytes, i64 %end, ptr %sum.at)
  %beyond = call i32 @fgetc(ptr %file)
  %is_at_end = icmp slt i32 %beyond, 0
  %is_whole = and i1 %has_state, %is_at_end
  br i1 %is_whole, label %judge, label %refuse
judge:
  %sum = load i64, ptr %sum.at
  %is_intact = icmp eq i64 %sum, $checksum
  %verdict = select i1 %is_intact, ptr null, ptr @damaged_file
  ret ptr %verdict
refuse:
  %trouble = call i32 @ferror(ptr %file)
  %is_readable = icmp eq i32 %trouble, 0
  %cause = select i1 %is_readable, ptr @wrong_file, ptr @no_file
  ret ptr %cause
}

; Checks the file, and maps it as the instance's weights. Returns a status.
define internal i32 @map_weights(ptr %model, ptr %file, ptr %state, ptr %path, ptr %error) {
start:
  %fault = call ptr @read_file(ptr %file, ptr null, ptr %state)
  %is_good = icmp eq ptr %fault, null
  br i1 %is_good, label %map, label %refuse
map:
  %descriptor = call i32 @fileno(ptr %file)
  %pages = call ptr @map_pages(i64 $front_bytes, i32 %descriptor)
  %is_mapped = icmp ne ptr %pages, null
  br i1 %is_mapped, label %done, label %refuse
done:
  store ptr %pages, ptr %model
  ret i32 0
refuse:
  %format = phi ptr [ %fault, %start ], [ @no_file, %map ]
  %status = call i32 @fail(ptr %error, i32 3, ptr %format, ptr %path)
  ret i32 %status
}

; Checks the file, and gives the instance the process's copy of the weights, which the first
; instance reads. The caller holds `@copy.lock`. Returns a status.
define internal i32 @copy_weights(ptr %model, ptr %file, ptr %state, ptr %path, ptr %error) {
start:
  %users = load i64, ptr @copy.users
  %old = load ptr, ptr @copy
  %is_first = icmp eq i64 %users, 0
  br i1 %is_first, label %allocate, label %read
allocate:
  %made = call ptr @map_pages(i64 $front_bytes, i32 -1)
  %is_granted = icmp ne ptr %made, null
  br i1 %is_granted, label %advise, label %exhausted
advise:
  call i32 @madvise(ptr %made, i64 $front_bytes, i32 14) ; MADV_HUGEPAGE
  %after_label = getelementptr i8, ptr %made, i64 64
  br label %read
read:
  %new = phi ptr [ null, %start ], [ %made, %advise ]
  %target = phi ptr [ null, %start ], [ %after_label, %advise ]
  %fault = call ptr @read_file(ptr %file, ptr %target, ptr %state)
  %is_good = icmp eq ptr %fault, null
  br i1 %is_good, label %done, label %refuse
done:
  %pages = select i1 %is_first, ptr %new, ptr %old
  %more_users = add i64 %users, 1
  store ptr %pages, ptr @copy
  store atomic i64 %more_users, ptr @copy.users release, align 8 ; Last, in case of a fork.
  store ptr %pages, ptr %model
  ret i32 0
refuse:
  %bad_file = call i32 @fail(ptr %error, i32 3, ptr %fault, ptr %path)
  call void @unmap_pages(ptr %new, i64 $front_bytes)
  ret i32 %bad_file
exhausted:
  %no_memory = call i32 @fail(ptr %error, i32 2, ptr @no_memory, ptr null)
  ret i32 %no_memory
}

; Loads the weights and the state, and returns a status. Even after a failure, the caller must call
; `unload_instance`.
define internal i32 @load_instance(ptr %model, ptr %path, i1 %is_shared, ptr %error) {
start:
  %state = call ptr @map_pages(i64 $own_bytes, i32 -1)
  %state.at = getelementptr %Instance, ptr %model, i64 0, i32 5
  store ptr %state, ptr %state.at
  %is_granted = icmp ne ptr %state, null
  br i1 %is_granted, label %find, label %exhausted
find:
  call i32 @madvise(ptr %state, i64 $own_bytes, i32 15) ; MADV_NOHUGEPAGE: logs are hardly touched.
  call i32 @madvise(ptr %state, i64 $state_bytes, i32 14) ; MADV_HUGEPAGE
  %file = call ptr @fopen(ptr %path, ptr @for_reading)
  %is_open = icmp ne ptr %file, null
  br i1 %is_open, label %choose, label %unreadable
choose:
  %is_shared.at = getelementptr %Instance, ptr %model, i64 0, i32 6
  store i1 %is_shared, ptr %is_shared.at
  br i1 %is_shared, label %map, label %copy
map:
  %mapped = call i32 @map_weights(ptr %model, ptr %file, ptr %state, ptr %path, ptr %error)
  br label %done
copy:
  call void @take_lock(ptr @copy.lock)
  %copied = call i32 @copy_weights(ptr %model, ptr %file, ptr %state, ptr %path, ptr %error)
  call i32 @pthread_mutex_unlock(ptr @copy.lock)
  br label %done
done:
  %status = phi i32 [ %mapped, %map ], [ %copied, %copy ]
  call i32 @fclose(ptr %file)
  ret i32 %status
unreadable:
  %missing = call i32 @fail(ptr %error, i32 3, ptr @no_file, ptr %path)
  ret i32 %missing
exhausted:
  %no_memory = call i32 @fail(ptr %error, i32 2, ptr @no_memory, ptr null)
  ret i32 %no_memory
}

; Frees what `load_instance` allocated.
define internal void @unload_instance(ptr %model) {
start:
  %state.at = getelementptr %Instance, ptr %model, i64 0, i32 5
  %state = load ptr, ptr %state.at
  call void @unmap_pages(ptr %state, i64 $own_bytes)
  %pages = load ptr, ptr %model
  %is_shared.at = getelementptr %Instance, ptr %model, i64 0, i32 6
  %is_shared = load i1, ptr %is_shared.at
  %has_none = icmp eq ptr %pages, null
  %is_alone = or i1 %is_shared, %has_none
  br i1 %is_alone, label %unmap, label %leave
leave:
  call void @take_lock(ptr @copy.lock)
  %users = atomicrmw sub ptr @copy.users, i64 1 monotonic
  call i32 @pthread_mutex_unlock(ptr @copy.lock)
  %is_last = icmp eq i64 %users, 1
  br i1 %is_last, label %unmap, label %done
unmap:
  call void @unmap_pages(ptr %pages, i64 $front_bytes)
  br label %done
done:
  ret void
}
