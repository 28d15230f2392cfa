; A library for the host that `omptgt flags` puts before libomp. It shows our libomptarget the dependences of tasks,
; which then passes the calls on.
;
; libomptarget cannot come first itself, as libomp looks for it among the libraries that follow. And in a plugin these
; functions would keep it loaded for good, since libomp calls one of them too.

declare ptr @__omptgt_target_task_alloc(ptr, i32, i32, i64, i64, ptr, i64)
declare i32 @__omptgt_task_with_deps(ptr, i32, ptr, i32, ptr, i32, ptr)

define ptr @__kmpc_omp_target_task_alloc(ptr %place, i32 %thread, i32 %flags, i64 %size, i64 %shared_size, ptr %code, i64 %device) nounwind {
  %task = musttail call ptr @__omptgt_target_task_alloc(ptr %place, i32 %thread, i32 %flags, i64 %size, i64 %shared_size, ptr %code, i64 %device)
  ret ptr %task
}

define i32 @__kmpc_omp_task_with_deps(ptr %place, i32 %thread, ptr %task, i32 %count, ptr %list, i32 %no_alias_count, ptr %no_alias_list) nounwind {
  %status = musttail call i32 @__omptgt_task_with_deps(ptr %place, i32 %thread, ptr %task, i32 %count, ptr %list, i32 %no_alias_count, ptr %no_alias_list)
  ret i32 %status
}
