//! Queues a `nowait` region behind those that it depends on, before libomp starts its task.
//!
//! libomp shows libomptarget no dependences, so `omptgt flags` leads two of its functions through here. It still gets
//! every task with all its dependences, and completes them in order. Only the launch comes early, and only if
//!
//! - every earlier task that names the same memory has a kernel queued, and copies nothing;
//! - the task's code was such a region when it last ran. Until then it could be the host's version of one.
//!
//! Tasks of different parents count as if they were siblings, which can only order more.

use std::cell::Cell;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::chain::{self, Link, Predecessors, Start, Submitted};
use super::suspension::{self, Pending};
use crate::omp::abi::libomp::{self, Access, TaskCalls};
use crate::omp::abi::{Dependences, Ident, Task, TaskEntry};
use crate::omp::program::{PROCESS, or_abort};
use crate::runtime::{Error, Result};
use crate::sync::{Condvar, Mutex};

/// Only so many of the oldest tasks are looked at, which bounds the search and the streams in use.
const WINDOW: usize = 32;
/// The window moves on only after so many tasks have completed, as one thread launches several kernels in a row at half
/// the cost of each alone.
const WINDOW_STEP: usize = 16;
const HAS_DESTRUCTORS: i32 = 0x8;

/// A filter of the addresses that untracked tasks have named. Those may be incomplete at any later time. It takes no
/// lock, so as not to slow a program of host tasks.
struct Untracked([AtomicU64; 1024]);

static UNTRACKED: Untracked = Untracked([const { AtomicU64::new(0) }; 1024]);

impl Untracked {
    fn bit(&self, address: usize) -> (&AtomicU64, u64) {
        let hash = (address as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 48;
        (&self.0[hash as usize / 64], 1 << (hash % 64))
    }

    fn may_have(&self, address: usize) -> bool {
        let (word, bit) = self.bit(address);
        word.load(Relaxed) & bit != 0
    }

    fn add(&self, access: Access) {
        match access {
            Access::AllMemory => self.0.iter().for_each(|word| word.store(u64::MAX, Relaxed)),
            Access::Reads(address) | Access::Writes(address) | Access::Excludes(address) => {
                if !self.may_have(address) {
                    let (word, bit) = self.bit(address);
                    word.fetch_or(bit, Relaxed);
                }
            }
        }
    }
}

/// An incomplete target task.
struct Tracked {
    task: usize,
    code: TaskEntry,
    default_device: i32,
    /// Each address, and whether it is written.
    uses: Vec<(usize, bool)>,
    may_start_early: bool,
    /// Another thread is running its code early.
    is_starting: bool,
    pending: Option<Box<dyn Pending>>,
    link: Option<Link>,
    is_last_in_stream: bool,
}

impl Tracked {
    fn conflicts_with(&self, other: &Self) -> bool {
        let conflicts = |&(address, writes): &(usize, bool)| {
            other.uses.iter().any(|&(same, also_writes)| same == address && (writes || also_writes))
        };
        self.uses.iter().any(conflicts)
    }

    /// Another library may be loaded where its code was.
    fn code_id(&self) -> (usize, u64) {
        (self.code as usize, PROCESS.generation())
    }
}

#[derive(Default)]
struct Tasks {
    /// Numbered in the order of their creation.
    incomplete: BTreeMap<u64, Tracked>,
    numbers: HashMap<usize, u64>,
    created: u64,
    completed: usize,
    /// The code that last made a region which copies nothing.
    linkable: HashSet<(usize, u64)>,
    /// Whether a further task may have become able to start.
    has_changed: bool,
}

static TASKS: LazyLock<(Mutex<Tasks>, Condvar)> = LazyLock::new(Default::default);

impl Tasks {
    /// The oldest task that can start early, with the numbers of its predecessors, latest first.
    fn find_startable(&self) -> Option<(u64, Vec<u64>)> {
        let window = self.incomplete.iter().take(WINDOW - self.completed % WINDOW_STEP);
        let is_candidate = |task: &Tracked| task.may_start_early && self.linkable.contains(&task.code_id());
        window.filter(|(_, task)| is_candidate(task)).find_map(|(&number, task)| {
            let earlier =
                self.incomplete.range(..number).rev().filter(|(_, other)| other.conflicts_with(task));
            let queued: Vec<_> =
                earlier.map(|(&number, other)| other.link.as_ref().map(|_| number)).collect::<Option<_>>()?;
            // Without any, libomp is about to start it.
            (!queued.is_empty()).then_some((number, queued))
        })
    }

    /// Keeps only the latest of each stream.
    fn predecessors(&mut self, numbers: &[u64]) -> Predecessors {
        let mut all = Predecessors::default();
        for number in numbers {
            let Some(Tracked { link: Some(link), is_last_in_stream, .. }) = self.incomplete.get_mut(number)
            else {
                continue;
            };
            if all.continued.iter().chain(&all.others).any(|later| later.shares_stream_with(link)) {
                continue;
            }
            if all.continued.is_none() && std::mem::take(is_last_in_stream) {
                all.continued = Some(link.clone());
            } else {
                all.others.push(link.clone());
            }
        }
        all
    }

    /// Notes what the code of a task has done.
    fn note_start(&mut self, number: u64, submitted: Option<Submitted>) {
        let Some(task) = self.incomplete.get_mut(&number) else { return };
        (task.pending, task.link) = submitted.map_or((None, None), |it| (Some(it.pending), it.link));
        match task.link {
            Some(_) => self.linkable.insert(task.code_id()),
            None => self.linkable.remove(&task.code_id()),
        };
        (task.is_starting, self.has_changed) = (false, true);
    }
}

/// Queues the kernels of all tasks that can start early. Their code may set control variables of the running task, so
/// that must be a target task whose own code has run.
fn start_early() {
    let ((tasks, started), Some(thread)) = (&*TASKS, libomp::thread_number()) else { return };
    let mut all = tasks.lock();
    while let Some((number, earlier)) =
        std::mem::take(&mut all.has_changed).then(|| all.find_startable()).flatten()
    {
        let predecessors = all.predecessors(&earlier);
        let Some(task) = all.incomplete.get_mut(&number) else { return };
        (task.may_start_early, task.is_starting) = (false, true);
        let (code, address, default_device) = (task.code, task.task, task.default_device);
        drop(all);
        // SAFETY: the code only submits a region. The task lasts until `run_task` returns, which waits for this.
        let call = || _ = unsafe { code(thread, address as *mut Task) };
        let submitted = chain::run(&Start::Early { predecessors, default_device }, call);
        all = tasks.lock();
        all.note_start(number, submitted);
        started.notify_all();
    }
}

/// The construct of a tracked task. Whoever looks after it also starts the tasks that follow.
struct Turn {
    number: u64,
    pending: Option<Box<dyn Pending>>,
}

impl Pending for Turn {
    fn is_ready(&mut self) -> Result<bool> {
        start_early();
        self.pending.as_mut().map_or(Ok(true), |pending| pending.is_ready())
    }

    fn complete(self: Box<Self>) -> Result<()> {
        self.pending.map_or(Ok(()), Pending::complete)?;
        let mut all = TASKS.0.lock();
        let task = all.incomplete.remove(&self.number);
        task.as_ref().map(|task| all.numbers.remove(&task.task));
        (all.completed, all.has_changed) = (all.completed + 1, true);
        // The last of a chain gives its stream back, which calls the driver.
        drop(all);
        Ok(())
    }
}

/// Takes a task out of reach of early starts, and gives its number, and its code unless that has done its work.
fn begin_turn(task: *mut Task) -> Result<(u64, Option<TaskEntry>)> {
    let (tasks, started) = &*TASKS;
    let mut all = tasks.lock();
    loop {
        let number = all.numbers.get(&task.addr()).copied();
        match number.and_then(|number| Some((number, all.incomplete.get_mut(&number)?))) {
            None => {
                return Err(Error::invalid("libomp runs a target task again, as for a recorded task graph"));
            }
            Some((_, task)) if task.is_starting => all = started.wait(all),
            Some((number, task)) => {
                task.may_start_early = false;
                return Ok((number, task.pending.is_none().then_some(task.code)));
            }
        }
    }
}

/// What libomp calls in place of the code of a tracked task.
unsafe extern "C" fn run_task(thread: i32, task: *mut Task) -> i32 {
    let ((number, code), slot) = (or_abort(|| begin_turn(task)), libomp::slot_of_task());
    // The code may be the host's version of a region, and so runs outside any call into this library.
    let submitted = code.map(|code| {
        // SAFETY: it is the task's own code, in its turn.
        let call = || _ = unsafe { code(thread, task) };
        chain::run(&Start::InTurn(slot.unwrap_or_default()), call)
    });
    or_abort(|| {
        let mut all = TASKS.0.lock();
        submitted.into_iter().for_each(|submitted| all.note_start(number, submitted));
        let region = all.incomplete.get_mut(&number).and_then(|task| task.pending.take());
        drop(all);
        // SAFETY: the slot is this task's. A directive that moves data leaves itself there.
        let pending = region.or_else(|| unsafe { suspension::take(&mut *slot?) });
        suspension::suspend_or_complete(Box::new(Turn { number, pending }))
    });
    0
}

thread_local! {
    /// The last target task that this thread made, with its code, as its address may be used again.
    static NEW_TARGET_TASK: Cell<(usize, usize)> = const { Cell::new((0, 0)) };
}

/// `__kmpc_omp_target_task_alloc`.
///
/// # Safety
/// The arguments are those that clang passes.
pub unsafe fn new_target_task(
    place: *const Ident,
    thread: i32,
    flags: i32,
    [size, shared_size]: [usize; 2],
    code: TaskEntry,
    device: i64,
) -> *mut Task {
    let calls = TaskCalls::get();
    suspension::note_target_task(flags & HAS_DESTRUCTORS != 0 || !calls.are_all_seen);
    // SAFETY: clang made these arguments for this very call.
    let task = unsafe { (calls.new_target_task)(place, thread, flags, size, shared_size, code, device) };
    NEW_TARGET_TASK.set((task.addr(), code as usize));
    task
}

/// `__kmpc_omp_task_with_deps`.
///
/// # Safety
/// The arguments are those that clang passes.
pub unsafe fn start_task(
    place: *const Ident,
    thread: i32,
    task: *mut Task,
    dependences: &Dependences,
) -> i32 {
    // SAFETY: the lists are clang's, and the task is this thread's until libomp has it.
    let (accesses, code) = unsafe { (|| dependences.iter().map(|it| it.access()), &mut (*task).routine) };
    let calls = TaskCalls::get();
    // libomp drops a cancelled task without a word.
    let can_track = NEW_TARGET_TASK.take() == (task.addr(), *code as usize)
        && calls.are_all_seen
        && PROCESS.settings.queues_ahead
        && !libomp::can_cancel();
    let as_use = |access| match access {
        Access::Reads(address) => Some((address, false)),
        Access::Writes(address) => Some((address, true)),
        Access::Excludes(_) | Access::AllMemory => None,
    };
    match can_track.then(|| accesses().map(as_use).collect::<Option<Vec<_>>>()).flatten() {
        None => accesses().for_each(|access| UNTRACKED.add(access)),
        Some(uses) => or_abort(|| {
            let tracked = Tracked {
                task: task.expose_provenance(),
                code: std::mem::replace(code, run_task),
                default_device: libomp::default_device(),
                may_start_early: !uses.iter().any(|&(address, _)| UNTRACKED.may_have(address)),
                uses,
                is_starting: false,
                pending: None,
                link: None,
                is_last_in_stream: true,
            };
            let all = &mut *TASKS.0.lock();
            (all.created, all.has_changed) = (all.created + 1, true);
            all.numbers.insert(tracked.task, all.created);
            all.incomplete.insert(all.created, tracked);
            Ok(())
        }),
    }
    // SAFETY: clang made these arguments for this very call.
    unsafe { calls.start(place, thread, task, dependences) }
}
