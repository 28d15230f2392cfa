//! The host's clock and the GPUs' counter, which is derived from it.

pub const HOST_HZ: u64 = 1_000_000_000;
/// Unlike the host's rate, so that a timestamp used without conversion is plainly wrong.
pub const GPU_HZ: u64 = 100_000_000;

pub fn host_ticks() -> u64 {
    let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `now` is a valid place for the result.
    unsafe { libc::clock_gettime(libc::CLOCK_BOOTTIME, &mut now) };
    now.tv_sec as u64 * HOST_HZ + now.tv_nsec as u64
}

pub fn gpu_ticks() -> u64 {
    host_ticks() / (HOST_HZ / GPU_HZ)
}
