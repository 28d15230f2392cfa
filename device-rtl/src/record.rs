//! The state that few threads ever have, and that therefore lives on the heap: control variables that were set,
//! task reductions, and the bounds of a dynamic loop with one thread. A region or task that changes it gets a copy.

use core::cell::Cell;
use core::ptr::{from_ref, null};

use crate::arch::{self, MAX_THREADS};
use crate::schedule::Span;
use crate::scratch;
use crate::task_reduction::Group;
use crate::thread::{HAS_RECORD, OWNS_RECORD, Thread};

per_team! {
    static RECORDS: [Cell<*const Record>; MAX_THREADS];
}

/// The control variables of a task. Zero is the default of each.
#[derive(Clone, Copy, Default)]
pub struct Controls {
    pub threads: u32,
    /// An `omp_sched_t`.
    pub schedule: u32,
    pub chunk: u32,
    pub is_dynamic: bool,
    /// The most active levels were set to 0.
    pub is_serial: bool,
    pub default_device: i32,
    pub allocator: usize,
}

pub struct Record {
    outer: *const Record,
    pub controls: Cell<Controls>,
    pub group: Cell<*const Group>,
    pub span: Cell<Span>,
}

fn slot(thread: u32) -> &'static Cell<*const Record> {
    &RECORDS[thread as usize % MAX_THREADS]
}

/// It lasts until the end of the region or task that is running.
pub fn current() -> Option<&'static Record> {
    // SAFETY: the flag says that the slot was written, and `close` takes a record out of it before freeing it.
    Thread::get().has(HAS_RECORD).then(|| unsafe { &*slot(arch::thread_id()).get() })
}

pub fn controls() -> Controls {
    current().map_or_else(Controls::default, |record| record.controls.get())
}

/// The record of the innermost region or task, which may be changed.
#[inline(never)]
pub fn own() -> &'static Record {
    let (thread, outer) = (Thread::get(), current());
    if let Some(own) = outer.filter(|_| thread.has(OWNS_RECORD)) {
        return own;
    }
    let record = scratch::leak(Record {
        outer: outer.map_or(null(), from_ref),
        controls: Cell::new(controls()),
        group: Cell::new(outer.map_or(null(), |outer| outer.group.get())),
        span: Cell::default(),
    });
    slot(arch::thread_id()).set(record);
    thread.with(HAS_RECORD | OWNS_RECORD).set();
    record
}

/// Starts a worker with the record of the thread that forked it.
pub fn inherit(parent: u32) {
    if Thread::get().has(HAS_RECORD) {
        slot(arch::thread_id()).set(slot(parent).get());
    }
}

/// Ends a region or task. The caller then puts the outer word back.
pub fn close() {
    if Thread::get().has(OWNS_RECORD) {
        discard();
    }
}

#[inline(never)]
fn discard() {
    if let Some(record) = current() {
        slot(arch::thread_id()).set(record.outer);
        // SAFETY: `own` allocated it, and what was nested in its region has ended.
        unsafe { arch::free(from_ref(record).cast_mut().cast()) };
    }
}
