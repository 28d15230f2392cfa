//! How a `nowait` construct gives its thread back to libomp while the device works.

use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::SeqCst};
use std::time::Duration;

use super::work::Work;
use crate::omp::abi::libomp;
use crate::omp::map::{Mapping, Step};
use crate::omp::program::PROCESS;
use crate::runtime::{Result, Wait};

/// How long a thread waits for the only construct in flight before it looks for other tasks.
const WAIT_WHEN_ALONE: Duration = Duration::from_micros(50);
/// How long it sleeps between looks, where waits are not to spin.
const PAUSE: Duration = Duration::from_micros(50);

const SEEN_WITHOUT_DESTRUCTORS: u8 = 1;
const MAY_HAVE_DESTRUCTORS: u8 = 2;
static TARGET_TASKS: AtomicU8 = AtomicU8::new(0);

/// A construct whose work has been queued. Any thread may complete it.
pub(super) trait Pending: Send {
    /// Takes the steps that need no long wait, and tells whether only [`Self::complete`] is left, and needs none.
    fn is_ready(&mut self) -> Result<bool>;

    fn complete(self: Box<Self>) -> Result<()>;
}

/// Leaves a construct to the running task, or completes it if it is ready or libomp cannot keep that task open.
pub(super) fn suspend_or_complete(mut pending: Box<dyn Pending>) -> Result<()> {
    match libomp::slot_of_task() {
        // SAFETY: the slot is this task's, and only `take` empties it.
        Some(slot) if !pending.is_ready()? => unsafe { *slot = Box::into_raw(Box::new(pending)).cast() },
        _ => pending.complete()?,
    }
    Ok(())
}

/// # Safety
/// The slot is that of the running task.
pub(super) unsafe fn take(slot: &mut *mut c_void) -> Option<Box<dyn Pending>> {
    let pending = std::mem::take(slot).cast::<Box<dyn Pending>>();
    // SAFETY: only `suspend_or_complete` fills a slot.
    (!pending.is_null()).then(|| *unsafe { Box::from_raw(pending) })
}

/// Completes a `nowait` construct if its work has ended, and then empties the slot.
///
/// # Safety
/// The slot is that of the running task.
pub unsafe fn poll(slot: &mut *mut c_void) -> Result<()> {
    // SAFETY: the slot owns the construct, and libomp gives a task to one thread at a time.
    unsafe {
        let pending = slot.cast::<Box<dyn Pending>>().as_mut();
        if pending.map_or(Ok(false), |pending| pending.is_ready())? {
            take(slot).map_or(Ok(()), Pending::complete)?;
        }
    }
    Ok(())
}

/// Whether device work has ended, after a short wait if there is nothing else to do.
pub(super) fn ends_soon(is_alone: bool, wait: impl FnOnce(Duration) -> Result<bool>) -> Result<bool> {
    let has_ended = wait(if is_alone { WAIT_WHEN_ALONE } else { Duration::ZERO })?;
    if !has_ended && PROCESS.settings.runtime.wait == Wait::Sleep {
        std::thread::sleep(PAUSE);
    }
    Ok(has_ended)
}

/// Whether the copies that are queued can end without their construct's thread.
pub(super) fn can_leave_copies(work: &mut Work) -> bool {
    !(work.has_tools || work.stream.copies_inline() || work.stream.has_deliveries())
}

/// Lets whoever needs the memory of a step settle it, once the copies that are queued have ended.
pub(super) fn leave_copies(work: &mut Work, step: Step, dead: Vec<Arc<Mapping>>) -> Result<()> {
    let end = work.stream.record()?;
    // The construct reports a failure.
    work.device.table.leave_unattended(step, dead, Arc::new(move || _ = end.sync()));
    Ok(())
}

/// Notes whether a new target task has private copies with destructors, or another that is not seen could have.
pub(super) fn note_target_task(may_have_destructors: bool) {
    let kind = if may_have_destructors { MAY_HAVE_DESTRUCTORS } else { SEEN_WITHOUT_DESTRUCTORS };
    TARGET_TASKS.fetch_or(kind, SeqCst);
}

/// libomp runs the destructors of a task's private copies each time that it gives its thread back.
pub(super) fn keeps_private_copies() -> bool {
    TARGET_TASKS.load(SeqCst) == SEEN_WITHOUT_DESTRUCTORS
}
