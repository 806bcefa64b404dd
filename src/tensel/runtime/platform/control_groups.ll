; The CPU quota of Linux's control groups (cgroups), by which a container is limited to the time of
; a few processors. This is LLVM IR so that Python and exported libraries share one implementation.
;
; %root is put before every path. It is empty except in tests, which pass a mock tree.
; The functions are `optnone` because each process compiles them as it starts, and hardly runs them.

declare ptr @fopen(ptr, ptr)
declare i32 @fclose(ptr)
declare i32 @snprintf(ptr, i64, ptr, ...)
declare i32 @fscanf(ptr, ptr, ...)
declare i32 @sscanf(ptr, ptr, ...)
declare ptr @fgets(ptr, i32, ptr)
declare ptr @strstr(ptr, ptr)
declare ptr @strrchr(ptr, i32)

@for_reading = private constant [3 x i8] c"re\00"
@memberships = private constant [20 x i8] c"%s/proc/self/cgroup\00"
; The format of a line of that file, in version 2 and in version 1 of control groups.
@line_v2 = private constant [13 x i8] c"0::%4095[^\0A]\00"
@line_v1 = private constant [23 x i8] c"%*d:%255[^:]:%4095[^\0A]\00"
@among_commas = private constant [5 x i8] c",%s,\00"
@cpu_controller = private constant [6 x i8] c",cpu,\00"
@both_v2 = private constant [27 x i8] c"%s/sys/fs/cgroup%s/cpu.max\00"
@quota_v1 = private constant [40 x i8] c"%s/sys/fs/cgroup/cpu%s/cpu.cfs_quota_us\00"
@period_v1 = private constant [41 x i8] c"%s/sys/fs/cgroup/cpu%s/cpu.cfs_period_us\00"
@two_numbers = private constant [10 x i8] c"%lld %lld\00"

; Opens the file whose path is %pattern with %root and %group filled in, or returns null.
define internal ptr @open_group_file(ptr %pattern, ptr %root, ptr %group) noinline optnone {
  %path = alloca [4160 x i8]
  call i32 (ptr, i64, ptr, ...) @snprintf(ptr %path, i64 4160, ptr %pattern, ptr %root, ptr %group)
  %file = call ptr @fopen(ptr %path, ptr @for_reading)
  ret ptr %file
}

; Reads up to two numbers from a file of a group. %first and %second keep their values if the file
; is missing, or does not start with a number.
define internal void @read_numbers(ptr %pattern, ptr %root, ptr %group, ptr %first, ptr %second) noinline optnone {
  %file = call ptr @open_group_file(ptr %pattern, ptr %root, ptr %group)
  %is_absent = icmp eq ptr %file, null
  br i1 %is_absent, label %done, label %read
read:
  call i32 (ptr, ptr, ...) @fscanf(ptr %file, ptr @two_numbers, ptr %first, ptr %second)
  call i32 @fclose(ptr %file)
  br label %done
done:
  ret void
}

; Returns the least of %most and the quotas of a group and its ancestors, each rounded up to whole
; processors. A container may see its own group as the root, so the folders below that need not
; exist. The string %group is cut short in place.
define internal i64 @limit_by_group(ptr %root, ptr %group, i1 %is_v2, i64 %most) noinline optnone {
start:
  %quota.at = alloca i64
  %period.at = alloca i64
  br label %level
level:
  %least = phi i64 [ %most, %start ], [ %next.least, %go_up ]
  store i64 -1, ptr %quota.at
  store i64 1, ptr %period.at
  br i1 %is_v2, label %v2, label %v1
v2:
  call void @read_numbers(ptr @both_v2, ptr %root, ptr %group, ptr %quota.at, ptr %period.at)
  br label %divide
v1:
  call void @read_numbers(ptr @quota_v1, ptr %root, ptr %group, ptr %quota.at, ptr %period.at)
  call void @read_numbers(ptr @period_v1, ptr %root, ptr %group, ptr %period.at, ptr %period.at)
  br label %divide
divide:
  %quota = load i64, ptr %quota.at ; Without a limit it is -1, which is large when unsigned.
  %stated = load i64, ptr %period.at
  %period = call i64 @llvm.smax.i64(i64 %stated, i64 1)
  %less = sub i64 %quota, 1
  %whole = udiv i64 %less, %period
  %processors = add i64 %whole, 1
  %next.least = call i64 @llvm.umin.i64(i64 %least, i64 %processors)
  %slash = call ptr @strrchr(ptr %group, i32 47)
  %is_top = icmp eq ptr %slash, null
  br i1 %is_top, label %done, label %go_up
go_up:
  store i8 0, ptr %slash
  br label %level
done:
  ret i64 %next.least
}

; Applies `limit_by_group` to the group in a line of /proc/self/cgroup, unless the line is for other
; controllers than "cpu".
define internal i64 @limit_by_line(ptr %root, ptr %line, i64 %most) noinline optnone {
start:
  %group = alloca [4096 x i8]
  %controllers = alloca [256 x i8]
  %listed = alloca [258 x i8]
  %found_v2 = call i32 (ptr, ptr, ...) @sscanf(ptr %line, ptr @line_v2, ptr %group)
  %is_v2 = icmp eq i32 %found_v2, 1
  br i1 %is_v2, label %walk, label %try_v1
try_v1:
  %found_v1 = call i32 (ptr, ptr, ...) @sscanf(ptr %line, ptr @line_v1, ptr %controllers, ptr %group)
  %is_v1 = icmp eq i32 %found_v1, 2
  br i1 %is_v1, label %search, label %other
search:
  call i32 (ptr, i64, ptr, ...) @snprintf(ptr %listed, i64 258, ptr @among_commas, ptr %controllers)
  %cpu = call ptr @strstr(ptr %listed, ptr @cpu_controller)
  %has_cpu = icmp ne ptr %cpu, null
  br i1 %has_cpu, label %walk, label %other
walk:
  %least = call i64 @limit_by_group(ptr %root, ptr %group, i1 %is_v2, i64 %most)
  ret i64 %least
other:
  ret i64 %most
}

; Returns the least of %most and the processors that the control groups of this process allow.
define i64 @tensel_limit_by_cpu_quota(ptr %root, i64 %most) noinline optnone {
start:
  %line = alloca [4400 x i8]
  %file = call ptr @open_group_file(ptr @memberships, ptr %root, ptr null)
  %is_absent = icmp eq ptr %file, null
  br i1 %is_absent, label %unlimited, label %read
read:
  %least = phi i64 [ %most, %start ], [ %next.least, %limit ]
  %got = call ptr @fgets(ptr %line, i32 4400, ptr %file)
  %is_end = icmp eq ptr %got, null
  br i1 %is_end, label %done, label %limit
limit:
  %next.least = call i64 @limit_by_line(ptr %root, ptr %line, i64 %least)
  br label %read
done:
  call i32 @fclose(ptr %file)
  ret i64 %least
unlimited:
  ret i64 %most
}
