//! The hardware. Both vendors offer the same functions through a shim in LLVM's language, and host threads imitate
//! them for tests.
//!
//! Atomics and fences from `core` are retargeted to the scope of the device. Every atomic is relaxed, with explicit
//! fences around it, as the NVPTX back end does not honour every ordering.

use core::cell::UnsafeCell;
use core::mem::MaybeUninit;
use core::ops::Deref;

#[cfg(feature = "gpu")]
mod gpu;
#[cfg(not(feature = "gpu"))]
mod threads;

#[cfg(feature = "gpu")]
pub use gpu::*;
#[cfg(not(feature = "gpu"))]
pub use threads::*;

pub const MAX_THREADS: usize = 1024;

/// A variable of which each team has its own. It holds rubbish until the team writes it.
#[repr(transparent)]
pub struct PerTeam<T>(UnsafeCell<MaybeUninit<T>>);

// SAFETY: each use orders its accesses by barriers, or has all threads write the same value.
unsafe impl<T> Sync for PerTeam<T> {}

impl<T> PerTeam<T> {
    pub const fn new() -> Self {
        Self(UnsafeCell::new(MaybeUninit::uninit()))
    }
}

impl<T> Deref for PerTeam<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: these are cells and atomics of plain data, which last as long as the team.
        unsafe { &*team_copy(self.0.get().cast::<T>()) }
    }
}

/// Declares variables in shared memory. A kernel pays only for those that it can reach.
macro_rules! per_team {
    ($($(#[$note:meta])* static $name:ident: $type:ty;)*) => {$(
        $(#[$note])*
        #[cfg_attr(feature = "gpu", unsafe(link_section = ".gpu.shared"))]
        static $name: crate::arch::PerTeam<$type> = crate::arch::PerTeam::new();
    )*};
}

// These do not divide: the optimiser would narrow that to 16 bits, on which AMD's back end fails at -O0.
pub fn warp_of(thread: u32) -> u32 {
    thread >> warp_size().trailing_zeros()
}

pub fn lane_of(thread: u32) -> u32 {
    thread & (warp_size() - 1)
}

pub fn warps_for(threads: u32) -> u32 {
    warp_of(threads + warp_size() - 1)
}

pub fn lane_id() -> u32 {
    lane_of(thread_id())
}

/// The mask of the first `count` lanes, which is at least 1.
pub fn first_lanes(count: u32) -> u64 {
    u64::MAX >> (64 - count)
}
