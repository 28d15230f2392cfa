//! Constructs for one thread of a team: `single` and `masked`.

use core::cell::Cell;

use crate::thread::Thread;
use crate::{Opaque, arch, barrier, cancel, scratch};

/// Assigns each variable of one list to that of another.
type Assign = extern "C" fn(to: *const *mut u8, from: *const *mut u8);

per_team! {
    static BROADCAST: Cell<*const *mut u8>;
}

#[unsafe(no_mangle)]
pub extern "C" fn __kmpc_masked(_: Opaque, _: i32, filter: u32) -> i32 {
    (Thread::get().number() == filter).into()
}

#[unsafe(no_mangle)]
extern "C" fn __kmpc_master(place: Opaque, thread: i32) -> i32 {
    __kmpc_masked(place, thread, 0)
}

#[unsafe(no_mangle)]
extern "C" fn __kmpc_single(place: Opaque, thread: i32) -> i32 {
    __kmpc_masked(place, thread, 0)
}

#[unsafe(no_mangle)]
extern "C" fn __kmpc_end_masked(_: Opaque, _: i32) {}

#[unsafe(no_mangle)]
extern "C" fn __kmpc_end_master(_: Opaque, _: i32) {}

#[unsafe(no_mangle)]
extern "C" fn __kmpc_end_single(_: Opaque, _: i32) {}

/// Copies a list and its variables to where the other threads can read them, which a stack is not. clang does not
/// tell their sizes, so each gets room for as much as the stack could hold of it.
fn publish(variables: &[*mut u8], assign: Assign) -> *const *mut u8 {
    const ALIGNMENT: usize = 16;
    let room = |variable: *mut u8| arch::stack_extent(variable).next_multiple_of(ALIGNMENT);
    let list_size = size_of_val(variables).next_multiple_of(ALIGNMENT);
    let size = list_size + variables.iter().map(|&variable| room(variable)).sum::<usize>();
    let (block, mut offset) = (scratch::from_heap(size), list_size);
    // SAFETY: the block has the list, and then the room of each variable.
    unsafe {
        block.write_bytes(0, size);
        for (index, &variable) in variables.iter().enumerate() {
            let copy = if room(variable) == 0 { variable } else { block.add(offset) };
            block.cast::<*mut u8>().add(index).write(copy);
            offset += room(variable);
        }
    }
    assign(block.cast(), variables.as_ptr());
    block.cast()
}

/// # Safety
/// The list has `size` bytes of pointers, to variables that `assign` copies.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __kmpc_copyprivate(
    _: Opaque,
    _: i32,
    size: usize,
    list: *const *mut u8,
    assign: Assign,
    is_source: i32,
) {
    let thread = Thread::get();
    if !thread.is_in_team() {
        return;
    }
    if is_source != 0 {
        // SAFETY: by the caller's promise.
        BROADCAST
            .set(publish(unsafe { core::slice::from_raw_parts(list, size / size_of::<Opaque>()) }, assign));
    }
    barrier::wait();
    if is_source == 0 && !cancel::is_region_cancelled(thread) {
        assign(list, BROADCAST.get());
    }
    barrier::wait();
    if is_source != 0 {
        // SAFETY: `publish` allocated it, and all have read it.
        unsafe { arch::free(BROADCAST.get().cast_mut().cast()) };
    }
}
