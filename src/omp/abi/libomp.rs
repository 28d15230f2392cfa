//! Calls into LLVM's libomp, which the program brings. Without it, every answer is that of a plain thread.

use std::cell::Cell;
use std::ffi::{CStr, c_int, c_void};
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

use super::source::Ident;
use crate::omp::{exit, report};
use crate::sync::init_without_waiting;

/// `kmp_depend_info`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Dependence {
    address: usize,
    len: usize,
    flags: u8,
}

/// What a [`Dependence`] orders.
pub(in crate::omp) enum Access {
    Reads(usize),
    /// `inoutset` counts as this, which orders more.
    Writes(usize),
    /// `mutexinoutset`, which also excludes later tasks.
    Excludes(usize),
    AllMemory,
}

impl Dependence {
    pub(in crate::omp) fn access(&self) -> Access {
        const IN: u8 = 0x1;
        const MUTEX: u8 = 0x4;
        const ALL: u8 = 0x80;
        match self.flags {
            flags if flags & ALL != 0 || self.address == usize::MAX => Access::AllMemory,
            flags if flags & MUTEX != 0 => Access::Excludes(self.address),
            IN => Access::Reads(self.address),
            _ => Access::Writes(self.address),
        }
    }
}

/// `dep_pack_t`: the lists of a directive's `depend` clauses.
#[repr(C)]
pub struct Dependences {
    count: i32,
    no_alias_count: i32,
    list: *const Dependence,
    no_alias_list: *const Dependence,
}

impl Dependences {
    /// `count` of them, at `list`.
    pub fn new(count: i32, list: *const Dependence) -> Self {
        Self { count, no_alias_count: 0, list, no_alias_list: ptr::null() }
    }

    /// As a task has them, in two lists.
    pub fn of_task((count, list): (i32, List), (no_alias_count, no_alias_list): (i32, List)) -> Self {
        Self { count, no_alias_count, list, no_alias_list }
    }

    /// # Safety
    /// The lists are those that clang passed.
    pub(in crate::omp) unsafe fn iter(&self) -> impl Iterator<Item = &Dependence> {
        // SAFETY: each list has so many.
        let all = |list: List, count: i32| (0..count).map(move |index| unsafe { &*list.add(index as usize) });
        all(self.list, self.count).chain(all(self.no_alias_list, self.no_alias_count))
    }

    /// Waits for the tasks that they name.
    ///
    /// # Safety
    /// The lists, the place and the thread's number are those that clang passed.
    pub unsafe fn wait(&self, place: *const Ident, thread: i32) {
        let &Self { count, no_alias_count, list, no_alias_list } = self;
        if let Some(libomp) = libomp().filter(|_| count > 0 || no_alias_count > 0) {
            // SAFETY: clang made these arguments for this very call.
            unsafe { (libomp.wait_for)(place, thread, count, list, no_alias_count, no_alias_list, 0) }
        }
    }
}

/// `kmp_task_t`.
#[repr(C)]
pub struct Task {
    shareds: *mut *mut Deferred,
    pub(in crate::omp) routine: TaskEntry,
    rest: [usize; 3],
}

type Deferred = Box<dyn FnOnce() + Send>;
/// The code of a task.
pub type TaskEntry = unsafe extern "C" fn(thread: i32, *mut Task) -> i32;
type List = *const Dependence;
type NewTask = unsafe extern "C" fn(*const Ident, i32, i32, usize, usize, TaskEntry, i64) -> *mut Task;
type StartTask = unsafe extern "C" fn(*const Ident, i32, *mut Task, i32, List, i32, List) -> i32;

const NEW_TASK: &CStr = c"__kmpc_omp_target_task_alloc";
const START_TASK: &CStr = c"__kmpc_omp_task_with_deps";
const HAS_TASK_TEAM: &CStr = c"__kmpc_omp_has_task_team";

/// The two functions of libomp that `omptgt flags` leads through this library.
pub(in crate::omp) struct TaskCalls {
    pub new_target_task: NewTask,
    start_task: StartTask,
    /// Whether the calls of every library come this way, which they do if a file with those flags comes before libomp.
    pub are_all_seen: bool,
}

impl TaskCalls {
    fn find() -> Option<&'static Self> {
        static CALLS: OnceLock<Option<TaskCalls>> = OnceLock::new();
        // SAFETY: the look-ups run no code, and the signatures are those of kmp.h.
        let find = || unsafe {
            let [own, first] = [library_of(HAS_TASK_TEAM)?, libc::dlopen(ptr::null(), libc::RTLD_LAZY)]
                .map(|library| [NEW_TASK, START_TASK].map(|name| libc::dlsym(library, name.as_ptr())));
            Some(Self {
                new_target_task: std::mem::transmute::<*mut c_void, Option<NewTask>>(own[0])?,
                start_task: std::mem::transmute::<*mut c_void, Option<StartTask>>(own[1])?,
                are_all_seen: first.iter().zip(own).all(|(&first, own)| !first.is_null() && first != own),
            })
        };
        init_without_waiting(&CALLS, find).as_ref()
    }

    pub fn get() -> &'static Self {
        Self::find()
            .unwrap_or_else(|| report::fatal("the program has tasks, and LLVM's libomp is not loaded"))
    }

    /// # Safety
    /// The arguments are those that clang passed.
    pub unsafe fn start(&self, place: *const Ident, thread: i32, task: *mut Task, all: &Dependences) -> i32 {
        let &Dependences { count, no_alias_count, list, no_alias_list } = all;
        // SAFETY: clang made these arguments for this very call.
        unsafe { (self.start_task)(place, thread, task, count, list, no_alias_count, no_alias_list) }
    }
}

struct Libomp {
    default_device: extern "C" fn() -> c_int,
    level: extern "C" fn() -> c_int,
    is_final: extern "C" fn() -> c_int,
    can_cancel: extern "C" fn() -> c_int,
    thread: unsafe extern "C" fn(*const Ident) -> i32,
    new_task: NewTask,
    start_task: StartTask,
    wait_for_children: unsafe extern "C" fn(*const Ident, i32) -> i32,
    wait_for: unsafe extern "C" fn(*const Ident, i32, i32, List, i32, List, i32),
}

/// The first of the program's libraries that has a symbol. It stays loaded for good.
fn library_of(name: &CStr) -> Option<*mut c_void> {
    // SAFETY: these calls only look up what is loaded.
    unsafe {
        let mut owner = std::mem::zeroed();
        (libc::dladdr(libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()), &mut owner) != 0)
            .then(|| libc::dlopen(owner.dli_fname, libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE))
    }
}

/// Finds a function among the program's libraries, and keeps its library loaded for good.
///
/// # Safety
/// `F` is a pointer to a function of that signature.
pub(in crate::omp) unsafe fn function<F>(name: &CStr) -> Option<F> {
    // SAFETY: the call only looks up what is loaded, and the caller vouches for the type.
    library_of(name)
        .map(|_| unsafe { std::mem::transmute_copy(&libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr())) })
}

fn libomp() -> Option<&'static Libomp> {
    static LIBOMP: OnceLock<Option<Libomp>> = OnceLock::new();
    // SAFETY: the signatures are those of omp.h and kmp.h.
    let find = || unsafe {
        Some(Libomp {
            default_device: function(c"omp_get_default_device")?,
            level: function(c"omp_get_level")?,
            is_final: function(c"omp_in_final")?,
            can_cancel: function(c"omp_get_cancellation")?,
            thread: function(c"__kmpc_global_thread_num")?,
            new_task: function(NEW_TASK)?,
            start_task: function(START_TASK)?,
            wait_for_children: function(c"__kmpc_omp_taskwait")?,
            wait_for: function(c"__kmpc_omp_taskwait_deps_51")?,
        })
    };
    // libomp ends its threads at exit, holding its locks, and their destructors may call us.
    init_without_waiting(&LIBOMP, find).as_ref().filter(|_| !exit::is_another_thread_exiting())
}

/// What lets a target task end its turn on a thread before its work has ended.
struct Suspension {
    can_be_queued: unsafe extern "C" fn(i32) -> bool,
    slot: unsafe extern "C" fn(i32) -> *mut *mut c_void,
}

static SUSPENSION: OnceLock<Option<Suspension>> = OnceLock::new();

/// libomp looks for our side once, among the program's own libraries, and calls it even if it found nothing.
fn find_suspension() -> Option<Suspension> {
    // SAFETY: the look-ups run no code, and the signatures are those of kmp.h.
    unsafe {
        let program = libc::dlopen(ptr::null(), libc::RTLD_LAZY);
        if libc::dlsym(program, c"__tgt_target_nowait_query".as_ptr()).is_null() {
            return None;
        }
        let slot = function(c"__kmpc_omp_get_target_async_handle_ptr")?;
        Some(Suspension { can_be_queued: function(HAS_TASK_TEAM)?, slot })
    }
}

/// Looks the functions up now, while this thread may already hold the loader's lock.
pub(in crate::omp) fn bind() {
    libomp();
    TaskCalls::find();
    init_without_waiting(&SUSPENSION, find_suspension);
}

/// An empty word in the running task. While it is not null, libomp keeps the task open and passes the word to
/// `__tgt_target_nowait_query` whenever a thread is free.
pub(in crate::omp) fn slot_of_task() -> Option<*mut *mut c_void> {
    let (libomp, suspension) = libomp().zip(SUSPENSION.get()?.as_ref())?;
    // A task within a final one has to end before its parent goes on, and libomp never asks about a cancelled one.
    if (libomp.is_final)() != 0 || can_cancel() {
        return None;
    }
    // SAFETY: the number is this thread's, and the slot is null or lies in its task.
    unsafe {
        let thread = (libomp.thread)(ptr::null());
        let slot = (suspension.can_be_queued)(thread).then(|| (suspension.slot)(thread))?;
        slot.as_ref()?.is_null().then_some(slot)
    }
}

/// Once libomp cannot be asked, it is the last answer to this thread, or else to any.
pub(in crate::omp) fn default_device() -> i32 {
    static LAST: AtomicI32 = AtomicI32::new(0);
    thread_local!(static OWN: Cell<Option<i32>> = const { Cell::new(None) });
    let Some(libomp) = libomp() else { return OWN.get().unwrap_or(LAST.load(Relaxed)) };
    let device = (libomp.default_device)();
    if OWN.replace(Some(device)) != Some(device) {
        LAST.store(device, Relaxed);
    }
    device
}

/// `OMP_CANCELLATION`, which has many spellings.
pub(in crate::omp) fn can_cancel() -> bool {
    libomp().is_some_and(|libomp| (libomp.can_cancel)() != 0)
}

/// What libomp calls this thread.
pub(in crate::omp) fn thread_number() -> Option<i32> {
    // SAFETY: libomp ignores the place.
    libomp().map(|libomp| unsafe { (libomp.thread)(ptr::null()) })
}

/// Whether this thread belongs to a team, as libomp's helper threads also do.
pub(in crate::omp) fn is_in_team() -> bool {
    libomp().is_some_and(|libomp| (libomp.level)() > 0)
}

/// Waits for the tasks that the main thread has left, if it is the caller and outside any team.
pub(in crate::omp) fn finish_initial_task() {
    // SAFETY: these take nothing, or the thread's own number; libomp ignores the place.
    unsafe {
        if let Some(libomp) =
            libomp().filter(|_| libc::syscall(libc::SYS_gettid) == i64::from(libc::getpid()) && !is_in_team())
        {
            (libomp.wait_for_children)(ptr::null(), (libomp.thread)(ptr::null()));
        }
    }
}

/// Runs `work` as a target task that depends on `objects`.
///
/// # Safety
/// Each object is an initialised `omp_depend_t`.
pub(in crate::omp) unsafe fn defer(objects: &[*const Dependence], work: Deferred) {
    unsafe extern "C" fn run(_thread: i32, task: *mut Task) -> i32 {
        // SAFETY: `defer` stored the box, and libomp runs a task once.
        (unsafe { Box::from_raw(*(*task).shareds) })();
        0
    }
    let Some(libomp) = libomp() else { return work() };
    // SAFETY: an object points to its dependences, and the record before them holds their number. libomp
    // makes room for one pointer behind the task, and copies the list.
    unsafe {
        let each = |&object: &List| std::slice::from_raw_parts(object, (*object.sub(1)).address);
        let list: Vec<Dependence> = objects.iter().flat_map(each).copied().collect();
        let (place, none) = (ptr::null(), ptr::null());
        let thread = (libomp.thread)(place);
        let task = (libomp.new_task)(place, thread, 0, size_of::<Task>(), size_of::<usize>(), run, -1);
        *(*task).shareds = Box::into_raw(Box::new(work));
        (libomp.start_task)(place, thread, task, list.len() as i32, list.as_ptr(), 0, none);
    }
}
