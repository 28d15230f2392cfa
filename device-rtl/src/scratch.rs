//! Memory for local variables that other threads may use, which a GPU's stack does not allow, and for the runtime's
//! own records. The serial code of a team has a small stack in shared memory; all else comes from the heap.

use core::cell::{Cell, UnsafeCell};

use crate::settings::Failure;
use crate::thread::{BORN_SPMD, IN_DISTRIBUTE, SHARES_VARIABLES, SPMD, Thread};
use crate::{arch, report};

const STACK_SIZE: usize = 2048;
const ALIGNMENT: usize = 16;

per_team! {
    static STACK: UnsafeCell<[u128; STACK_SIZE / ALIGNMENT]>;
    static USED: Cell<u32>;
    static FOR_ALL: Cell<*mut u8>;
}

pub fn start() {
    USED.set(0);
}

#[inline(never)]
pub fn from_heap(size: usize) -> *mut u8 {
    let block = arch::malloc(size.max(1));
    if block.is_null() {
        report::fail(Failure::HeapEmpty);
    }
    block
}

/// Moves a value to the heap, from which `arch::free` removes it.
pub fn leak<T>(value: T) -> &'static T {
    let block = from_heap(size_of::<T>()).cast::<T>();
    // SAFETY: the block is new, large enough, and aligned for anything here.
    unsafe {
        block.write(value);
        &*block
    }
}

fn owns_stack(thread: Thread) -> bool {
    thread.level() == 0 && (!thread.has(SPMD) || arch::thread_id() == 0)
}

fn push(thread: Thread, size: usize) -> *mut u8 {
    if !owns_stack(thread) || size >= STACK_SIZE - USED.get() as usize {
        return from_heap(size);
    }
    let offset = USED.replace(USED.get() + size.next_multiple_of(ALIGNMENT) as u32);
    STACK.get().cast::<u8>().wrapping_add(offset as usize)
}

/// # Safety
/// The block is the latest from `push` that is still in use.
unsafe fn pop(block: *mut u8) {
    match block.addr().wrapping_sub(STACK.get().addr()) {
        offset @ ..STACK_SIZE => USED.set(offset as u32),
        // SAFETY: by the caller's promise, it came from the heap.
        _ => unsafe { arch::free(block) },
    }
}

/// Whether all threads are making this call for one variable of the team. That is how the `lastprivate` value of
/// `distribute parallel for` gets from the thread that ran the last iteration to the one that copies it out.
fn is_for_all(thread: Thread) -> bool {
    thread.has(BORN_SPMD) && thread.level() == 0 && !thread.has(IN_DISTRIBUTE)
}

#[unsafe(no_mangle)]
pub extern "C" fn __kmpc_alloc_shared(size: usize) -> *mut u8 {
    let thread = Thread::get();
    let block = if is_for_all(thread) {
        arch::sync_block_aligned();
        if arch::thread_id() == 0 {
            FOR_ALL.set(push(thread, size));
        }
        arch::sync_block_aligned();
        FOR_ALL.get()
    } else {
        push(thread, size)
    };
    thread.with_if(is_for_all(thread), SHARES_VARIABLES).set();
    block
}

/// # Safety
/// The block is the latest from [`__kmpc_alloc_shared`] that is still in use.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __kmpc_free_shared(block: *mut u8, _size: usize) {
    let thread = Thread::get();
    if is_for_all(thread) {
        arch::sync_block_aligned();
    }
    if !is_for_all(thread) || arch::thread_id() == 0 {
        // SAFETY: by the caller's promise.
        unsafe { pop(block) };
    }
    thread.set();
}
