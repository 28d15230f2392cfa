//! `malloc` on AMD, in memory that the host provides. It takes no lock, as lanes could not wait for each other.
//!
//! Sizes are rounded up to a power of two, and a freed block serves only its own size again.

use core::ptr::{null_mut, with_exposed_provenance_mut};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicU64, fence};

use crate::settings::Settings;

/// Blocks are measured and aligned in these, and the one in front of each is its [`Header`].
const UNIT: u64 = 16;
const CLASSES: usize = 32;

#[repr(C)]
struct Header {
    class: AtomicU32,
    next_free: AtomicU32,
}

pub struct Heap {
    used_units: AtomicU64,
    /// The unit at which the first free block of each class starts, or 0. The upper half counts changes, so that a
    /// block which was taken and freed in between is noticed.
    free: [AtomicU64; CLASSES],
}

fn changed(head: u64, unit: u32) -> u64 {
    (head | u64::from(u32::MAX)).wrapping_add(1) | u64::from(unit)
}

fn block(settings: &Settings, unit: u32) -> *mut u8 {
    with_exposed_provenance_mut((settings.heap + u64::from(unit) * UNIT) as usize)
}

fn header(settings: &Settings, unit: u32) -> &'static Header {
    // SAFETY: every unit that is passed here starts a block within the heap.
    unsafe { &*block(settings, unit - 1).cast() }
}

impl Heap {
    pub const fn new() -> Self {
        Self { used_units: AtomicU64::new(0), free: [const { AtomicU64::new(0) }; CLASSES] }
    }

    fn reuse(&self, settings: &Settings, class: usize) -> Option<u32> {
        loop {
            let head = self.free[class].load(Relaxed);
            let unit = Some(head as u32).filter(|&unit| unit != 0)?;
            fence(Acquire);
            let next = header(settings, unit).next_free.load(Relaxed);
            if self.free[class].compare_exchange(head, changed(head, next), Relaxed, Relaxed).is_ok() {
                return Some(unit);
            }
        }
    }

    fn extend(&self, settings: &Settings, class: usize) -> Option<u32> {
        let (units, capacity) = (1 + (1 << class), (settings.heap_size / UNIT).min(u32::MAX.into()));
        let grow = |used| Some(used + units).filter(|&used| used <= capacity);
        let unit = self.used_units.fetch_update(Relaxed, Relaxed, grow).ok()? as u32 + 1;
        header(settings, unit).class.store(class as u32, Relaxed);
        Some(unit)
    }

    pub fn allocate(&self, settings: &Settings, size: usize) -> *mut u8 {
        let class = (size as u64).div_ceil(UNIT).next_power_of_two().trailing_zeros() as usize;
        if class >= CLASSES {
            return null_mut();
        }
        let unit = self.reuse(settings, class).or_else(|| self.extend(settings, class));
        unit.map_or(null_mut(), |unit| block(settings, unit))
    }

    /// # Safety
    /// The block is null, or came from [`Self::allocate`] and is no longer used.
    pub unsafe fn release(&self, settings: &Settings, block: *mut u8) {
        if block.is_null() {
            return;
        }
        let unit = ((block.addr() as u64 - settings.heap) / UNIT) as u32;
        let header = header(settings, unit);
        let list = &self.free[header.class.load(Relaxed) as usize % CLASSES];
        let _ = list.fetch_update(Relaxed, Relaxed, |head| {
            header.next_free.store(head as u32, Relaxed);
            fence(Release);
            Some(changed(head, unit))
        });
    }
}

#[cfg(feature = "amdgpu")]
mod exports {
    use crate::arch::settings;

    static HEAP: super::Heap = super::Heap::new();

    #[unsafe(no_mangle)]
    #[inline(never)]
    extern "C" fn malloc(size: usize) -> *mut u8 {
        HEAP.allocate(settings(), size)
    }

    #[unsafe(no_mangle)]
    #[inline(never)]
    unsafe extern "C" fn free(block: *mut u8) {
        // SAFETY: that is what C asks of the caller.
        unsafe { HEAP.release(settings(), block) }
    }
}
