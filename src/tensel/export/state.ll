; Calls of a model with state. They are serialised, and one that fails is undone, as in
; `tensel.runtime.undo_log`. `state.py` lays out the memory.

declare void @model.begin(ptr, i64)
declare void @model.roll_back(ptr)

; Undoes the last call unless it succeeded.
define internal void @undo_unless_committed(ptr %state, ptr %is_open.at) {
  %is_open = load atomic i8, ptr %is_open.at acquire, align 1
  %is_settled = icmp eq i8 %is_open, 0
  br i1 %is_settled, label %done, label %undo
undo:
  call void @model.roll_back(ptr %state)
  store atomic i8 0, ptr %is_open.at release, align 1
  br label %done
done:
  ret void
}

define internal i32 @call_with_state(ptr %wrapper, ptr %model, ptr %context, ptr %inputs, i64 %taken, ptr %outputs, i64 %given) {
  %lock = getelementptr %Instance, ptr %model, i64 0, i32 3
  %state.at = getelementptr %Instance, ptr %model, i64 0, i32 5
  %is_open.at = getelementptr %Instance, ptr %model, i64 0, i32 7
  %calls.at = getelementptr %Instance, ptr %model, i64 0, i32 8
  %state = load ptr, ptr %state.at
  call void @take_lock(ptr %lock)
  call void @undo_unless_committed(ptr %state, ptr %is_open.at) ; A fork may have cut a call short.
  %earlier = load i64, ptr %calls.at
  %calls = add i64 %earlier, 1
  store i64 %calls, ptr %calls.at
  call void @model.begin(ptr %state, i64 %calls)
  store atomic i8 1, ptr %is_open.at seq_cst, align 1
  %status = call i32 %wrapper(ptr %context, ptr %state, ptr %inputs, i64 %taken, ptr %outputs, i64 %given)
  %has_failed = icmp ne i32 %status, 0
  %stays_open = zext i1 %has_failed to i8
  store atomic i8 %stays_open, ptr %is_open.at release, align 1
  call void @undo_unless_committed(ptr %state, ptr %is_open.at)
  call i32 @pthread_mutex_unlock(ptr %lock)
  ret i32 %status
}
