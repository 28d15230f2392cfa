//! The library calls that clang makes for an `atomic` on a type that no instruction covers, such as a complex number.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicU64, fence};

use crate::{arch, lock};

/// Each guards the objects whose addresses lead to it.
static LOCKS: [AtomicU64; 256] = [const { AtomicU64::new(0) }; 256];

/// The object as one word, if it is one. Other code may use instructions on that, which would not see a lock.
///
/// # Safety
/// The object has `size` bytes.
unsafe fn as_word<'a>(size: usize, object: *mut u8) -> Option<&'a AtomicU64> {
    // SAFETY: by the caller's promise, and it is aligned.
    (size == 8 && object.addr().is_multiple_of(8)).then(|| unsafe { AtomicU64::from_ptr(object.cast()) })
}

/// Lets one lane of the warp at a time run `work` under the object's lock.
fn exclusively(object: *mut u8, mut work: impl FnMut()) {
    let (lock, lanes) = (&LOCKS[object.addr() / 16 % LOCKS.len()], arch::active_lanes());
    let mut waiting = lanes;
    while waiting != 0 {
        if arch::lane_id() == waiting.trailing_zeros() {
            lock::set(lock);
            work();
            lock::unset(lock);
        }
        arch::sync_lanes(lanes);
        waiting &= waiting - 1;
    }
}

/// # Safety
/// Each pointer leads to `size` bytes. That holds for every function here.
#[cfg_attr(feature = "gpu", unsafe(export_name = "__atomic_load"))]
#[inline(never)]
pub unsafe extern "C" fn load(size: usize, object: *mut u8, value: *mut u8, _order: i32) {
    fence(SeqCst);
    // SAFETY: by the caller's promise.
    unsafe {
        match as_word(size, object) {
            Some(word) => value.cast::<u64>().write_unaligned(word.load(Relaxed)),
            None => exclusively(object, || value.copy_from_nonoverlapping(object, size)),
        }
    }
    fence(SeqCst);
}

/// # Safety
/// As for [`load`]; `old` may be null.
#[cfg_attr(feature = "gpu", unsafe(export_name = "__atomic_exchange"))]
#[inline(never)]
pub unsafe extern "C" fn exchange(size: usize, object: *mut u8, new: *mut u8, old: *mut u8, _order: i32) {
    fence(SeqCst);
    // SAFETY: by the caller's promise.
    unsafe {
        if let Some(word) = as_word(size, object) {
            let was = word.swap(new.cast::<u64>().read_unaligned(), Relaxed);
            if !old.is_null() {
                old.cast::<u64>().write_unaligned(was);
            }
        } else {
            exclusively(object, || {
                // Byte by byte, as `new` and `old` may be the same.
                for at in 0..size {
                    let was = object.add(at).replace(new.add(at).read());
                    if !old.is_null() {
                        old.add(at).write(was);
                    }
                }
            });
        }
    }
    fence(SeqCst);
}

/// # Safety
/// As for [`load`].
#[cfg_attr(feature = "gpu", unsafe(export_name = "__atomic_store"))]
pub unsafe extern "C" fn store(size: usize, object: *mut u8, value: *mut u8, order: i32) {
    // SAFETY: by the caller's promise.
    unsafe { exchange(size, object, value, core::ptr::null_mut(), order) }
}

/// # Safety
/// As for [`load`].
#[cfg_attr(feature = "gpu", unsafe(export_name = "__atomic_compare_exchange"))]
#[inline(never)]
pub unsafe extern "C" fn compare_exchange(
    size: usize,
    object: *mut u8,
    expected: *mut u8,
    new: *mut u8,
    _order: i32,
    _order_on_failure: i32,
) -> bool {
    let mut is_equal = false;
    fence(SeqCst);
    // SAFETY: by the caller's promise.
    unsafe {
        if let Some(word) = as_word(size, object) {
            let (expected, new) = (expected.cast::<u64>(), new.cast::<u64>().read_unaligned());
            match word.compare_exchange(expected.read_unaligned(), new, Relaxed, Relaxed) {
                Ok(_) => is_equal = true,
                Err(found) => expected.write_unaligned(found),
            }
        } else {
            exclusively(object, || {
                is_equal = (0..size).all(|at| object.add(at).read() == expected.add(at).read());
                let (to, from) = if is_equal { (object, new) } else { (expected, object) };
                to.copy_from_nonoverlapping(from, size);
            });
        }
    }
    fence(SeqCst);
    is_equal
}
