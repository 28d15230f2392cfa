//! Calls into LLVM's libomp, which the program brings. Without it, every answer is that of a plain thread.

use std::ffi::{CStr, c_int, c_void};
use std::ptr;
use std::sync::LazyLock;

use super::abi::Ident;
use super::report;
use crate::runtime::Result;

/// `kmp_depend_info`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Dependence {
    address: usize,
    len: usize,
    flags: u8,
}

/// `kmp_task_t`.
#[repr(C)]
struct Task {
    shareds: *mut *mut Deferred,
    rest: [usize; 4],
}

type Deferred = Box<dyn FnOnce() -> Result<()> + Send>;
type TaskEntry = unsafe extern "C" fn(i32, *mut Task) -> i32;
type Dependences = *const Dependence;

struct Libomp {
    default_device: extern "C" fn() -> c_int,
    level: extern "C" fn() -> c_int,
    thread: unsafe extern "C" fn(*const Ident) -> i32,
    new_task: unsafe extern "C" fn(*const Ident, i32, i32, usize, usize, TaskEntry, i64) -> *mut Task,
    start_task: unsafe extern "C" fn(*const Ident, i32, *mut Task, i32, Dependences, i32, Dependences) -> i32,
    wait_for: unsafe extern "C" fn(*const Ident, i32, i32, Dependences, i32, Dependences, i32),
}

/// Finds a function among the program's libraries, and keeps its library loaded for good.
///
/// # Safety
/// `F` is a pointer to a function of that signature.
pub(super) unsafe fn function<F>(name: &CStr) -> Option<F> {
    // SAFETY: these calls only look up what is loaded, and the caller vouches for the type.
    unsafe {
        let (address, mut owner) = (libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()), std::mem::zeroed());
        if libc::dladdr(address, &mut owner) == 0 {
            return None;
        }
        libc::dlopen(owner.dli_fname, libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE);
        Some(std::mem::transmute_copy::<*mut c_void, F>(&address))
    }
}

// SAFETY: the signatures are those of omp.h and kmp.h.
static LIBOMP: LazyLock<Option<Libomp>> = LazyLock::new(|| unsafe {
    Some(Libomp {
        default_device: function(c"omp_get_default_device")?,
        level: function(c"omp_get_level")?,
        thread: function(c"__kmpc_global_thread_num")?,
        new_task: function(c"__kmpc_omp_target_task_alloc")?,
        start_task: function(c"__kmpc_omp_task_with_deps")?,
        wait_for: function(c"__kmpc_omp_taskwait_deps_51")?,
    })
});

/// Looks the functions up now, while this thread may already hold the loader's lock.
pub(super) fn bind() {
    LazyLock::force(&LIBOMP);
}

pub(super) fn default_device() -> i32 {
    LIBOMP.as_ref().map_or(0, |libomp| (libomp.default_device)())
}

/// Whether this thread belongs to a team, as libomp's helper threads also do.
pub(super) fn is_in_team() -> bool {
    LIBOMP.as_ref().is_some_and(|libomp| (libomp.level)() > 0)
}

/// Waits for the tasks that a `depend` clause names.
///
/// # Safety
/// The arguments are those that clang passed.
pub(super) unsafe fn wait_for(place: *const Ident, thread: i32, count: i32, list: *const Dependence) {
    if let Some(libomp) = LIBOMP.as_ref().filter(|_| count > 0) {
        // SAFETY: by the caller's promise.
        unsafe { (libomp.wait_for)(place, thread, count, list, 0, ptr::null(), 0) }
    }
}

/// Runs `work` as a target task that depends on `objects`.
///
/// # Safety
/// Each object is an initialised `omp_depend_t`.
pub(super) unsafe fn defer(objects: &[*const Dependence], work: Deferred) -> Result<()> {
    unsafe extern "C" fn run(_thread: i32, task: *mut Task) -> i32 {
        // SAFETY: `defer` stored the box, and libomp runs a task once.
        report::or_abort(unsafe { Box::from_raw(*(*task).shareds) });
        0
    }
    let Some(libomp) = LIBOMP.as_ref() else { return work() };
    // SAFETY: an object points to its dependences, and the record before them holds their number. libomp
    // makes room for one pointer behind the task, and copies the list.
    unsafe {
        let each = |&object: &Dependences| std::slice::from_raw_parts(object, (*object.sub(1)).address);
        let list: Vec<Dependence> = objects.iter().flat_map(each).copied().collect();
        let (place, none) = (ptr::null(), ptr::null());
        let thread = (libomp.thread)(place);
        let task = (libomp.new_task)(place, thread, 0, size_of::<Task>(), size_of::<usize>(), run, -1);
        *(*task).shareds = Box::into_raw(Box::new(work));
        (libomp.start_task)(place, thread, task, list.len() as i32, list.as_ptr(), 0, none);
    }
    Ok(())
}
