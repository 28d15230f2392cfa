//! Where `device-rtl/shim/host.ll` leads two of libomp's functions.

use omptgt::omp::abi::{Dependence, Dependences, Ident, Task, TaskEntry};
use omptgt::omp::exec;

#[unsafe(no_mangle)]
unsafe extern "C" fn __omptgt_target_task_alloc(
    place: *const Ident,
    thread: i32,
    flags: i32,
    size: usize,
    shared_size: usize,
    code: TaskEntry,
    device: i64,
) -> *mut Task {
    // SAFETY: clang passes the arguments.
    unsafe { exec::new_target_task(place, thread, flags, [size, shared_size], code, device) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __omptgt_task_with_deps(
    place: *const Ident,
    thread: i32,
    task: *mut Task,
    count: i32,
    list: *const Dependence,
    no_alias_count: i32,
    no_alias_list: *const Dependence,
) -> i32 {
    let dependences = Dependences::of_task((count, list), (no_alias_count, no_alias_list));
    // SAFETY: clang passes the arguments.
    unsafe { exec::start_task(place, thread, task, &dependences) }
}
