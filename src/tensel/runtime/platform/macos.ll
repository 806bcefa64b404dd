; What macOS adds to posix.ll. It has neither Intel's AMX, nor advice for huge pages, nor CPU quotas.

define i32 @tensel_may_use_amx() {
  ret i32 0
}

define internal void @prefer_huge_pages(ptr %memory, i64 %bytes) {
  ret void
}

define i64 @tensel_limit_by_cpu_quota(ptr %root, i64 %most) {
  ret i64 %most
}
