//! Reads and writes of the program's memory, at addresses that the caller of an entry point vouched for.

use std::ops::Range;
use std::slice;

use crate::plugins::Address;

pub(super) fn with_bytes<T>(range: Range<Address>, read: impl FnOnce(&[u8]) -> T) -> T {
    if range.is_empty() {
        return read(&[]);
    }
    // SAFETY: the program named this range, and leaves it alone while we are called.
    read(unsafe { slice::from_raw_parts(range.start as *const u8, (range.end - range.start) as usize) })
}

pub(super) fn with_bytes_mut<T>(start: Address, len: usize, write: impl FnOnce(&mut [u8]) -> T) -> T {
    if len == 0 {
        return write(&mut []);
    }
    // SAFETY: the program named this range as a destination, and leaves it alone while we are called.
    write(unsafe { slice::from_raw_parts_mut(start as *mut u8, len) })
}

pub(super) fn to_vec(range: Range<Address>) -> Vec<u8> {
    with_bytes(range, <[u8]>::to_vec)
}

pub(super) fn copy(to: Address, from: Address, len: usize) {
    // SAFETY: each range is the program's, as above, or our own.
    unsafe { std::ptr::copy(from as *const u8, to as *mut u8, len) }
}

/// The value of a pointer, which may lie in a packed struct.
pub(super) fn pointer(at: Address) -> Address {
    // SAFETY: the program named a pointer at this address.
    unsafe { (at as *const Address).read_unaligned() }
}

pub(super) fn set_pointer(at: Address, value: Address) {
    // SAFETY: the program named a pointer at this address as a destination.
    unsafe { (at as *mut Address).write_unaligned(value) }
}
