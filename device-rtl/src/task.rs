//! Tasks. Each runs at once on the thread that makes it, so its dependences are met and nothing is left to wait for.

use core::cell::Cell;

use crate::schedule::Span;
use crate::settings::Failure;
use crate::thread::{FINAL, GROUP_CANCELLED, IN_TASK, OWNS_RECORD, Thread};
use crate::{Opaque, arch, record, report, scratch, task_reduction};

pub const IS_FINAL: u32 = 0x2;
const HAS_DESTRUCTOR: u32 = 0x8;
pub const BY_GRAINSIZE: i32 = 1;
pub const BY_NUMBER: i32 = 2;

/// The bytes of a task without private variables, and of one for a loop.
const PLAIN_SIZE: usize = 40;
const PLAIN_LOOP_SIZE: usize = 80;

pub type Routine = extern "C" fn(thread: i32, task: *mut Task) -> i32;
/// Initialises the private variables of a further task of a loop.
pub type Duplicate = extern "C" fn(to: *mut Task, from: *mut Task, has_last: i32);

/// The start of what clang fills in. A loop's bounds and the private variables follow it.
#[repr(C)]
pub struct Task {
    pub shared: *mut u8,
    routine: Routine,
    part: i32,
    destructor: Option<Routine>,
}

/// In front of each task.
#[repr(C, align(16))]
struct Header {
    flags: u32,
    /// Of the task and its pointers to shared variables.
    size: usize,
    /// The thread as it was before, while the task runs.
    outer: Cell<Option<Thread>>,
    /// An untied task submits itself again at each scheduling point, and returns.
    has_more_parts: Cell<bool>,
}

/// A task from `allocate` that has not been destroyed, which is all that clang ever passes.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Handle(pub *mut Task);

impl Handle {
    fn allocate(flags: u32, size: usize) -> Self {
        let header = scratch::from_heap(size_of::<Header>() + size).cast::<Header>();
        // SAFETY: the block is new, and has room for both.
        unsafe {
            header.write(Header { flags, size, outer: Cell::new(None), has_more_parts: Cell::new(true) });
            Self(header.add(1).cast())
        }
    }

    fn header(self) -> &'static Header {
        // SAFETY: `allocate` put it there.
        unsafe { &*self.0.cast::<Header>().sub(1) }
    }

    /// For AMD, clang 23 passes half of each address to the function that finds the private variables.
    fn check_private_variables(self, plain_size: usize) {
        // SAFETY: the task is whole.
        let size = unsafe { (*self.0).shared.addr() - self.0.addr() };
        if size > plain_size && arch::settings().misplaces_private_variables != 0 {
            report::fail(Failure::PrivateVariables);
        }
    }

    #[inline(never)]
    fn run(self) {
        self.begin();
        self.finish();
    }

    fn begin(self) {
        let outer = Thread::get();
        self.header().outer.set(Some(outer));
        outer.without(OWNS_RECORD).with(IN_TASK).with_if(self.header().flags & IS_FINAL != 0, FINAL).set();
    }

    fn finish(self) {
        while self.header().has_more_parts.take() && !Thread::get().has(GROUP_CANCELLED) {
            // SAFETY: the task is whole.
            (unsafe { (*self.0).routine })(0, self.0);
        }
        record::close();
        if let Some(outer) = self.header().outer.get() {
            outer.with_if(Thread::get().has(GROUP_CANCELLED), GROUP_CANCELLED).set();
        }
        self.destroy();
    }

    fn destroy(self) {
        // SAFETY: the flag says that clang has set the destructor, and nothing uses the task after this.
        unsafe {
            if self.header().flags & HAS_DESTRUCTOR != 0 {
                (*self.0).destructor.map(|destructor| destructor(0, self.0));
            }
            arch::free(self.0.cast::<Header>().sub(1).cast());
        }
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn __kmpc_omp_task_alloc(
    _: Opaque,
    _: i32,
    flags: u32,
    size: usize,
    shared_size: usize,
    routine: Routine,
) -> Handle {
    let size = size.next_multiple_of(size_of::<Opaque>());
    let task = Handle::allocate(flags, size + shared_size);
    // SAFETY: every task has these three fields, and the pointers to shared variables follow it.
    unsafe {
        ((*task.0).shared, (*task.0).routine, (*task.0).part) = (task.0.cast::<u8>().add(size), routine, 0)
    };
    task
}

#[unsafe(no_mangle)]
pub extern "C" fn __kmpc_omp_task(_: Opaque, _: i32, task: Handle) -> i32 {
    if task.header().outer.get().is_some() {
        task.header().has_more_parts.set(true);
    } else {
        task.check_private_variables(PLAIN_SIZE);
        task.run();
    }
    0
}

#[unsafe(no_mangle)]
extern "C" fn __kmpc_omp_task_with_deps(
    place: Opaque,
    thread: i32,
    task: Handle,
    _: i32,
    _: Opaque,
    _: i32,
    _: Opaque,
) -> i32 {
    __kmpc_omp_task(place, thread, task)
}

/// clang itself calls the task between this and the next.
#[unsafe(no_mangle)]
extern "C" fn __kmpc_omp_task_begin_if0(_: Opaque, _: i32, task: Handle) {
    task.check_private_variables(PLAIN_SIZE);
    task.header().has_more_parts.set(false);
    task.begin();
}

#[unsafe(no_mangle)]
extern "C" fn __kmpc_omp_task_complete_if0(_: Opaque, _: i32, task: Handle) {
    task.finish();
}

/// The iterations of a loop's task number `index`.
fn part(span: Span, index: u64, measure: i32, amount: u64, is_strict: bool) -> Option<Span> {
    match measure {
        BY_GRAINSIZE if is_strict => span.chunk(index, amount.max(1)),
        BY_GRAINSIZE => span.block(index, (span.len() / amount.max(1)).max(1)),
        BY_NUMBER => span.block(index, amount.max(1)),
        _ => span.block(index, 1),
    }
}

/// clang puts a task group around the loop itself.
///
/// # Safety
/// `first` and `last` point into the task.
#[unsafe(no_mangle)]
#[inline(never)]
pub unsafe extern "C" fn __kmpc_taskloop_5(
    _: Opaque,
    _: i32,
    pattern: Handle,
    _condition: i32,
    first: *mut u64,
    last: *mut u64,
    _step: i64,
    _has_no_group: i32,
    measure: i32,
    amount: u64,
    is_strict: i32,
    duplicate: Option<Duplicate>,
) {
    // SAFETY: by the caller's promise. The last iteration of an empty loop is -1.
    let span = unsafe { Span::of(*first as i64, *last as i64) };
    pattern.check_private_variables(PLAIN_LOOP_SIZE);
    let mut index = 0;
    while let Some(part) = span.and_then(|span| part(span, index, measure, amount, is_strict != 0)) {
        let Header { flags, size, .. } = *pattern.header();
        let task = Handle::allocate(flags, size);
        // SAFETY: the copy has the pattern's size and layout.
        unsafe {
            let in_copy = move |field: *mut u8| task.0.cast::<u8>().add(field.addr() - pattern.0.addr());
            task.0.cast::<u8>().copy_from_nonoverlapping(pattern.0.cast(), size);
            (*task.0).shared = in_copy((*pattern.0).shared);
            in_copy(first.cast()).cast::<u64>().write(part.first);
            in_copy(last.cast()).cast::<u64>().write(part.last);
            duplicate.inspect(|duplicate| duplicate(task.0, pattern.0, (part.last == *last).into()));
        }
        task.run();
        index += 1;
    }
    pattern.destroy();
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __kmpc_taskloop(
    place: Opaque,
    thread: i32,
    pattern: Handle,
    condition: i32,
    first: *mut u64,
    last: *mut u64,
    step: i64,
    no_group: i32,
    measure: i32,
    amount: u64,
    duplicate: Option<Duplicate>,
) {
    // SAFETY: clang passes the same as there.
    unsafe {
        __kmpc_taskloop_5(
            place, thread, pattern, condition, first, last, step, no_group, measure, amount, 0, duplicate,
        );
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn __kmpc_taskgroup(_: Opaque, _: i32) {
    task_reduction::open_group();
}

#[unsafe(no_mangle)]
pub extern "C" fn __kmpc_end_taskgroup(_: Opaque, _: i32) {
    task_reduction::close_group();
    Thread::get().without(GROUP_CANCELLED).set();
}

#[unsafe(no_mangle)]
extern "C" fn __kmpc_omp_taskwait(_: Opaque, _: i32) -> i32 {
    0
}

#[unsafe(no_mangle)]
extern "C" fn __kmpc_omp_taskwait_deps_51(_: Opaque, _: i32, _: i32, _: Opaque, _: i32, _: Opaque, _: i32) {}

#[unsafe(no_mangle)]
extern "C" fn __kmpc_omp_taskyield(_: Opaque, _: i32, _: i32) -> i32 {
    0
}

#[unsafe(no_mangle)]
extern "C" fn __kmpc_omp_reg_task_with_affinity(_: Opaque, _: i32, _: Handle, _: i32, _: Opaque) -> i32 {
    0
}
