; What Linux adds to posix.ll.

declare i64 @syscall(i64, ...)

; 1 if Linux lets this process use AMX's tiles, 0 if not, and -1 until it has been asked.
@may_use_amx = internal global i32 -1

; Only code for a processor with AMX calls this. It is asked late, because the permission makes
; every signal's frame larger. The child of a fork inherits it.
define i32 @tensel_may_use_amx() {
  %known = load atomic i32, ptr @may_use_amx acquire, align 4
  %is_open = icmp slt i32 %known, 0
  br i1 %is_open, label %ask, label %done
done:
  ret i32 %known
ask:
  ; arch_prctl(ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA)
  %status = call i64 (i64, ...) @syscall(i64 158, i64 4131, i64 18)
  %is_granted = icmp eq i64 %status, 0
  %answer = zext i1 %is_granted to i32
  store atomic i32 %answer, ptr @may_use_amx release, align 4
  ret i32 %answer
}

; Asks for pages of 2 MiB. Where the system refuses, nothing is lost.
define internal void @prefer_huge_pages(ptr %memory, i64 %bytes) {
  tail call void @advise(ptr %memory, i64 %bytes, i32 14) ; MADV_HUGEPAGE
  ret void
}
