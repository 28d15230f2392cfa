; The functions of src/arch/gpu.rs for NVIDIA.

target datalayout = "e-p6:32:32-i64:64-i128:128-i256:256-v16:16-v32:32-n16:32:64"
target triple = "nvptx64-nvidia-cuda"

attributes #0 = { convergent nocallback nofree nounwind "llvm.assume"="ompx_no_call_asm" }

define i32 @gpu.thread_id() alwaysinline {
  %id = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  ret i32 %id
}

define i32 @gpu.block_size() alwaysinline {
  %size = call i32 @llvm.nvvm.read.ptx.sreg.ntid.x()
  ret i32 %size
}

define i32 @gpu.block_id() alwaysinline {
  %id = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
  ret i32 %id
}

define i32 @gpu.block_count() alwaysinline {
  %count = call i32 @llvm.nvvm.read.ptx.sreg.nctaid.x()
  ret i32 %count
}

declare i32 @gpu.along(i32, i32, i32, i32)

define i32 @gpu.thread_id_along(i32 %axis) alwaysinline {
  %x = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %y = call i32 @llvm.nvvm.read.ptx.sreg.tid.y()
  %z = call i32 @llvm.nvvm.read.ptx.sreg.tid.z()
  %value = call i32 @gpu.along(i32 %axis, i32 %x, i32 %y, i32 %z)
  ret i32 %value
}

define i32 @gpu.block_size_along(i32 %axis) alwaysinline {
  %x = call i32 @llvm.nvvm.read.ptx.sreg.ntid.x()
  %y = call i32 @llvm.nvvm.read.ptx.sreg.ntid.y()
  %z = call i32 @llvm.nvvm.read.ptx.sreg.ntid.z()
  %value = call i32 @gpu.along(i32 %axis, i32 %x, i32 %y, i32 %z)
  ret i32 %value
}

define i32 @gpu.block_id_along(i32 %axis) alwaysinline {
  %x = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
  %y = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.y()
  %z = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.z()
  %value = call i32 @gpu.along(i32 %axis, i32 %x, i32 %y, i32 %z)
  ret i32 %value
}

define i32 @gpu.block_count_along(i32 %axis) alwaysinline {
  %x = call i32 @llvm.nvvm.read.ptx.sreg.nctaid.x()
  %y = call i32 @llvm.nvvm.read.ptx.sreg.nctaid.y()
  %z = call i32 @llvm.nvvm.read.ptx.sreg.nctaid.z()
  %value = call i32 @gpu.along(i32 %axis, i32 %x, i32 %y, i32 %z)
  ret i32 %value
}

define i32 @gpu.hardware_lane() alwaysinline {
  %lane = call i32 @llvm.nvvm.read.ptx.sreg.laneid()
  ret i32 %lane
}

define i32 @gpu.warp_size() alwaysinline {
  ret i32 32
}

define i32 @gpu.launch_id() alwaysinline {
  %id = call i32 @llvm.nvvm.read.ptx.sreg.gridid()
  ret i32 %id
}

; The compiler answers this once it knows the chip.
@arch = private unnamed_addr constant [12 x i8] c"__CUDA_ARCH\00"
declare i32 @__nvvm_reflect(ptr) nounwind nosync nocallback willreturn memory(none)

define zeroext i1 @gpu.lanes_are_independent() alwaysinline {
  %arch = call i32 @__nvvm_reflect(ptr @arch)
  %is_volta = icmp uge i32 %arch, 700
  ret i1 %is_volta
}

define i64 @gpu.active_lanes() alwaysinline convergent {
  %lanes = call i32 @llvm.nvvm.activemask()
  %wide = zext i32 %lanes to i64
  ret i64 %wide
}

define void @gpu.sync_lanes(i64 %wide) alwaysinline convergent {
  %lanes = trunc i64 %wide to i32
  call void @llvm.nvvm.bar.warp.sync(i32 %lanes)
  ret void
}

define zeroext i1 @gpu.any_lane(i64 %wide, i1 zeroext %condition) alwaysinline convergent {
  %lanes = trunc i64 %wide to i32
  %any = call i1 @llvm.nvvm.vote.any.sync(i32 %lanes, i1 %condition)
  ret i1 %any
}

define i64 @gpu.ballot(i64 %wide, i1 zeroext %condition) alwaysinline convergent {
  %lanes = trunc i64 %wide to i32
  %votes = call i32 @llvm.nvvm.vote.ballot.sync(i32 %lanes, i1 %condition)
  %wide_votes = zext i32 %votes to i64
  ret i64 %wide_votes
}

define i32 @gpu.shuffle(i64 %wide, i32 %value, i32 %from) alwaysinline convergent {
  %lanes = trunc i64 %wide to i32
  %fetched = call i32 @llvm.nvvm.shfl.sync.idx.i32(i32 %lanes, i32 %value, i32 %from, i32 31)
  ret i32 %fetched
}

; `barrier.sync` makes ptxas claim all 16 barriers, which leaves room for four blocks on a multiprocessor of Hopper. So
; a warp gathers first. It is assembly, since the optimiser takes the intrinsic to mean that all warps are at one place.
define void @gpu.sync_block() alwaysinline convergent {
  call void asm sideeffect "bar.warp.sync -1; bar.sync 1;", "~{memory}"() #0
  ret void
}

define void @gpu.sync_block_aligned() alwaysinline convergent {
  call void @llvm.nvvm.barrier.cta.sync.aligned.all(i32 0)
  ret void
}

define zeroext i1 @gpu.try_sync_warps(i32 %threads) alwaysinline convergent {
  call void asm sideeffect "bar.warp.sync -1; bar.sync 2, $0;", "r,~{memory}"(i32 %threads) #0
  ret i1 true
}

define void @gpu.fence_team() alwaysinline {
  fence syncscope("block") acq_rel
  ret void
}

define void @gpu.fence_system() alwaysinline {
  fence acq_rel
  ret void
}

; In assembly, so that it is only a string until the branch is known.
define void @gpu.pause(i32 %nanoseconds) alwaysinline {
  %can_sleep = call i1 @gpu.lanes_are_independent()
  br i1 %can_sleep, label %sleep, label %done
sleep:
  call void asm sideeffect "nanosleep.u32 $0;", "r"(i32 %nanoseconds) #0
  br label %done
done:
  ret void
}

define i64 @gpu.clock() alwaysinline {
  %ticks = call i64 @llvm.readsteadycounter()
  ret i64 %ticks
}

; A stack grows down from the end of a 16 MiB window, and has at most 512 KiB.
define i64 @gpu.stack_extent(ptr %address) alwaysinline {
  %is_on_stack = call i1 @llvm.nvvm.isspacep.local(ptr %address)
  %number = ptrtoint ptr %address to i64
  %offset = and i64 %number, 16777215
  %above = sub i64 16777216, %offset
  %most = call i64 @llvm.umin.i64(i64 %above, i64 524288)
  %extent = select i1 %is_on_stack, i64 %most, i64 0
  ret i64 %extent
}
