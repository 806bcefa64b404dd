; Rolls an array of the state back. `tensel.runtime.undo_log` gives the format of a log.

; Puts back the old values that a log holds, where %width is an element's bytes. The last record
; goes first, so an element that was written twice gets its oldest value.
define void @tensel_undo(ptr %array, ptr %log, i64 %width) {
start:
  %count = load i64, ptr %log
  %records = getelementptr i8, ptr %log, i64 8
  %total = mul i64 %count, %width
  br label %test
test:
  %end = phi i64 [ %total, %start ], [ %values, %restore ]
  %more = icmp sgt i64 %end, 0
  br i1 %more, label %restore, label %done
restore:
  %trailer = sub i64 %end, 16
  %first.at = getelementptr i8, ptr %records, i64 %trailer
  %length.at = getelementptr i8, ptr %first.at, i64 8
  %first = load i64, ptr %first.at, align 1
  %length = load i64, ptr %length.at, align 1
  %offset = mul i64 %first, %width
  %bytes = mul i64 %length, %width
  %values = sub i64 %trailer, %bytes
  %source = getelementptr i8, ptr %records, i64 %values
  %target = getelementptr i8, ptr %array, i64 %offset
  call void @llvm.memcpy.p0.p0.i64(ptr %target, ptr %source, i64 %bytes, i1 false)
  br label %test
done:
  ret void
}
