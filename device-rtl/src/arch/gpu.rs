//! The functions of `shim/*.ll`.

use core::ffi::c_char;

use crate::settings::Settings;

// SAFETY: the shims define these with the same types, and none of the safe ones follows a pointer.
unsafe extern "C" {
    #[link_name = "gpu.thread_id"]
    pub safe fn thread_id() -> u32;
    #[link_name = "gpu.block_size"]
    pub safe fn block_size() -> u32;
    #[link_name = "gpu.block_id"]
    pub safe fn block_id() -> u32;
    #[link_name = "gpu.block_count"]
    pub safe fn block_count() -> u32;
    // The same along an axis, from 0 to 2. Only a bare kernel has more than the first.
    #[link_name = "gpu.thread_id_along"]
    pub safe fn thread_id_along(axis: u32) -> u32;
    #[link_name = "gpu.block_size_along"]
    pub safe fn block_size_along(axis: u32) -> u32;
    #[link_name = "gpu.block_id_along"]
    pub safe fn block_id_along(axis: u32) -> u32;
    #[link_name = "gpu.block_count_along"]
    pub safe fn block_count_along(axis: u32) -> u32;
    /// A thread's place in its warp, in a block of any shape.
    #[link_name = "gpu.hardware_lane"]
    pub safe fn hardware_lane() -> u32;
    #[link_name = "gpu.warp_size"]
    pub safe fn warp_size() -> u32;
    /// Its low bits differ between kernels that run at the same time.
    #[link_name = "gpu.launch_id"]
    pub safe fn launch_id() -> u32;
    /// Whether a lane can wait for another of its warp.
    #[link_name = "gpu.lanes_are_independent"]
    pub safe fn lanes_are_independent() -> bool;

    #[link_name = "gpu.active_lanes"]
    pub safe fn active_lanes() -> u64;
    #[link_name = "gpu.sync_lanes"]
    pub safe fn sync_lanes(lanes: u64);
    #[link_name = "gpu.any_lane"]
    pub safe fn any_lane(lanes: u64, condition: bool) -> bool;
    #[link_name = "gpu.ballot"]
    pub safe fn ballot(lanes: u64, condition: bool) -> u64;
    /// The value of another lane, or rubbish if that is not among `lanes`.
    #[link_name = "gpu.shuffle"]
    pub safe fn shuffle(lanes: u64, value: u32, from: u32) -> u32;

    /// Waits for the threads of the block that have not ended. Each warp may call it from a place of its own.
    #[link_name = "gpu.sync_block"]
    pub safe fn sync_block();
    #[link_name = "gpu.sync_block_aligned"]
    pub safe fn bare_aligned_barrier();
    safe fn __kmpc_barrier_simple_spmd(place: *const u8, thread: u32);
    /// Waits for the first `threads`, which are whole warps. It is false at once if the hardware cannot.
    #[link_name = "gpu.try_sync_warps"]
    pub safe fn try_sync_warps(threads: u32) -> bool;
    #[link_name = "gpu.fence_team"]
    pub safe fn fence_team();
    #[link_name = "gpu.fence_system"]
    pub safe fn fence_system();
    #[link_name = "gpu.pause"]
    pub safe fn pause(nanoseconds: u32);
    #[link_name = "gpu.clock"]
    pub safe fn clock() -> u64;

    /// 0 if other threads can reach the address. For one on this thread's stack, at least the size of its variable.
    #[link_name = "gpu.stack_extent"]
    pub safe fn stack_extent(address: *const u8) -> usize;
    #[link_name = "gpu.settings"]
    pub safe fn settings() -> &'static Settings;
    /// Whether the optimiser knows the value once the program is linked. It may always answer no.
    #[link_name = "gpu.is_constant"]
    pub safe fn is_constant(value: u32) -> bool;
    /// Any value. The optimiser finds out only late that it need not be stored.
    #[link_name = "gpu.late_rubbish"]
    pub safe fn late_rubbish() -> u32;
    /// Makes the compiler warn of a miscompiled `teams loop`, if the call is left in the program.
    #[link_name = "gpu.warn_of_teams_loop"]
    pub safe fn warn_of_teams_loop();
    #[link_name = "gpu.trap"]
    pub safe fn trap() -> !;

    /// NVIDIA's driver has these, and `heap` has AMD's.
    pub safe fn malloc(size: usize) -> *mut u8;
    pub fn free(block: *mut u8);
    /// NVIDIA's driver has this, and `print` has AMD's.
    pub fn vprintf(format: *const c_char, arguments: *const u8) -> i32;
}

/// As [`sync_block`], where all threads come to one call.
pub fn sync_block_aligned() {
    __kmpc_barrier_simple_spmd(core::ptr::null(), 0);
}

pub(super) fn team_copy<T>(variable: *mut T) -> *mut T {
    variable
}
