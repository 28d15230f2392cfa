; What both vendors have alike. Each has the rest of src/arch/gpu.rs in a file of its own.

; The host finds it by name, so it must outlive the optimiser.
@__omptgt_device_settings = weak protected addrspace(4) externally_initialized global [12 x i64] zeroinitializer, align 8
@llvm.used = appending global [1 x ptr] [ptr addrspacecast (ptr addrspace(4) @__omptgt_device_settings to ptr)], section "llvm.metadata"

define ptr @gpu.settings() alwaysinline {
  ret ptr addrspacecast (ptr addrspace(4) @__omptgt_device_settings to ptr)
}

define i32 @gpu.along(i32 %axis, i32 %x, i32 %y, i32 %z) alwaysinline {
  %is_x = icmp eq i32 %axis, 0
  %is_y = icmp eq i32 %axis, 1
  %other = select i1 %is_y, i32 %y, i32 %z
  %value = select i1 %is_x, i32 %x, i32 %other
  ret i32 %value
}

define zeroext i1 @gpu.is_constant(i32 %value) alwaysinline {
  %is_constant = call i1 @llvm.is.constant.i32(i32 %value)
  ret i1 %is_constant
}

declare i32 @gpu.thread_id()

; The size of an unknown object is at last taken to be all ones, and a shift by that is poison.
define i32 @gpu.late_rubbish() alwaysinline {
  %id = call i32 @gpu.thread_id()
  %unknown = inttoptr i32 %id to ptr
  %size = call i32 @llvm.objectsize.i32.p0(ptr %unknown, i1 false, i1 true, i1 false)
  %rubbish = shl i32 1, %size
  ret i32 %rubbish
}

define void @gpu.warn_of_teams_loop() alwaysinline {
  call void @teams_loop()
  ret void
}

define internal void @teams_loop() noinline "dontcall-warn"="clang miscompiles `target` with a separate `teams loop`, so this kernel will stop; write `target teams loop`" {
  call void asm sideeffect "", ""()
  ret void
}

define void @gpu.trap() alwaysinline {
  call void @llvm.trap()
  unreachable
}

declare void @omptgt_aligned_barrier()

; The optimiser finds this by its name and its assumption, and lifts `noinline` itself.
define hidden void @__kmpc_barrier_simple_spmd(ptr %place, i32 %thread) noinline convergent nounwind "llvm.assume"="ompx_aligned_barrier" {
  call void @omptgt_aligned_barrier()
  ret void
}

@dynamic_shared = external addrspace(3) global [0 x i8], align 16

define hidden ptr @llvm_omp_target_dynamic_shared_alloc() alwaysinline {
  ret ptr addrspacecast (ptr addrspace(3) @dynamic_shared to ptr)
}
