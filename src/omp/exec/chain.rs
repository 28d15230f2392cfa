//! What a `nowait` region and the tracker of dependences tell each other. The code that clang wrote for its task
//! stands between them, so this goes through the thread.

use std::cell::Cell;
use std::ffi::c_void;
use std::sync::Arc;

use super::suspension::Pending;
use crate::omp::abi::libomp;
use crate::omp::program::Device;
use crate::runtime::{Event, Result, Stream};
use crate::sync::Mutex;

/// The kernel of a region that copies nothing. Others can be queued behind it.
#[derive(Clone)]
pub(super) struct Link {
    device: &'static Device,
    /// A chain shares one, as the GPU has few queues of its own, and a wait for an event takes longer.
    stream: Arc<Mutex<Stream>>,
    pub end: Arc<Event>,
}

impl Link {
    pub fn shares_stream_with(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.stream, &other.stream)
    }
}

/// The kernels that a region must follow.
#[derive(Default)]
pub(super) struct Predecessors {
    /// One that is the last in its stream.
    pub continued: Option<Link>,
    pub others: Vec<Link>,
}

impl Predecessors {
    fn ends(&self) -> impl Iterator<Item = &Event> {
        self.continued.iter().chain(&self.others).map(|link| &*link.end)
    }

    pub fn sync(&self) -> Result<()> {
        self.ends().try_for_each(Event::sync)
    }

    pub fn follow(
        &self,
        device: &'static Device,
        launch: impl FnOnce(&mut Stream) -> Result<()>,
    ) -> Result<Link> {
        let continued = self.continued.as_ref().filter(|link| link.device.number == device.number);
        let stream = match continued {
            Some(link) => link.stream.clone(),
            None => Arc::new(Mutex::new(device.open()?.stream()?)),
        };
        let mut queue = stream.lock();
        self.ends().skip(continued.iter().len()).try_for_each(|end| queue.wait(end))?;
        let end = launch(&mut queue).and_then(|()| queue.record())?;
        drop(queue);
        Ok(Link { device, stream, end: Arc::new(end) })
    }
}

/// Why the code of a task is being run.
pub(super) enum Start {
    /// libomp has started the task with this slot, so all before it has completed.
    InTurn(*mut *mut c_void),
    /// It is not yet its turn. If it cannot be queued on a GPU it must do nothing, and is run again later.
    Early { predecessors: Predecessors, default_device: i32 },
}

/// A region that has been submitted, for its task to complete.
pub(super) struct Submitted {
    pub pending: Box<dyn Pending>,
    pub link: Option<Link>,
}

/// These are pointers, as a thread's first use of a variable with a destructor takes the dynamic loader's lock.
type Exchange = (*const Start, *mut Option<Submitted>);

thread_local!(static EXCHANGE: Cell<Option<Exchange>> = const { Cell::new(None) });

/// Runs the code of a task, and gives what its region has handed over.
pub(super) fn run(start: &Start, code: impl FnOnce()) -> Option<Submitted> {
    let mut submitted = None;
    let outer = EXCHANGE.replace(Some((start, &raw mut submitted)));
    code();
    EXCHANGE.set(outer);
    submitted
}

/// Calls a `nowait` region with its [`Start`] and the place to hand it over, if [`run`] is running its task.
pub(super) fn receive<T>(region: impl FnOnce(Option<(&Start, &mut Option<Submitted>)>) -> T) -> T {
    // SAFETY: `run` keeps both until its code has returned, and they are taken only once.
    let exchange = EXCHANGE.take().map(|(start, submitted)| unsafe { (&*start, &mut *submitted) });
    // A region that falls back to the host may have libomp run other tasks meanwhile.
    region(exchange.filter(|(start, _)| match start {
        Start::InTurn(slot) => libomp::slot_of_task() == Some(*slot),
        Start::Early { .. } => true,
    }))
}
