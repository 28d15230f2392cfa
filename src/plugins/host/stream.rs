//! Streams as threads, and events as marks in their queues.

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};
use std::{ptr, thread};

use parking_lot::{Condvar, Mutex};

use super::faults;
use super::module::{Call, Kernel};
use crate::plugins::{
    Address, Dims, Error, ErrorKind, PackedArgs, RawEvent, RawKernel, RawStream, Result, Side, own, system,
};

/// What a program's main thread usually gets.
const STACK_SIZE: usize = 8 << 20;
/// A signal handler can wake nobody, so waiters look for a fault this often.
const FAULT_POLL: Duration = Duration::from_millis(50);

/// A point in a queue, and when it was reached.
#[derive(Default)]
struct Mark {
    reached: Mutex<Option<Instant>>,
    changed: Condvar,
}

impl Mark {
    fn wait(&self, deadline: Option<Instant>) -> Result<bool> {
        let mut reached = self.reached.lock();
        while reached.is_none() {
            faults::check()?;
            let now = Instant::now();
            if deadline.is_some_and(|deadline| now >= deadline) {
                return Ok(false);
            }
            self.changed
                .wait_until(&mut reached, deadline.map_or(now + FAULT_POLL, |at| at.min(now + FAULT_POLL)));
        }
        Ok(true)
    }
}

enum Work {
    Copy { to: Address, from: Address, len: usize },
    Fill { to: Address, value: u8, len: usize },
    Call(Call),
    Reach(Arc<Mark>),
    Await(Arc<Mark>),
}

impl Work {
    fn run(self) -> Result<()> {
        match self {
            // SAFETY: whoever queued the copy keeps both ranges valid until it has completed.
            Self::Copy { to, from, len } => unsafe { ptr::copy(from as *const u8, to as *mut u8, len) },
            // SAFETY: likewise.
            Self::Fill { to, value, len } => unsafe { ptr::write_bytes(to as *mut u8, value, len) },
            // SAFETY: whoever queued the call vouched for it, and keeps its module loaded.
            Self::Call(call) => faults::watch(|| unsafe { call.run() }),
            Self::Reach(mark) => {
                *mark.reached.lock() = Some(Instant::now());
                mark.changed.notify_all();
            }
            Self::Await(mark) => drop(mark.wait(None)?),
        }
        Ok(())
    }
}

pub(super) struct Stream {
    /// Without one, work runs on the calling thread.
    queue: Option<mpsc::Sender<Work>>,
    /// A mark behind all queued work, if one is there already.
    end: Option<Arc<Mark>>,
}

impl Stream {
    pub fn new() -> Result<Self> {
        let (queue, receiver) = mpsc::channel();
        let builder = thread::Builder::new().stack_size(STACK_SIZE);
        system::spawn(builder, "stream", move || receiver.into_iter().try_for_each(Work::run))?;
        Ok(Self { queue: Some(queue), end: None })
    }

    pub fn inline() -> Self {
        Self { queue: None, end: None }
    }

    fn push(&mut self, work: Work) -> Result<()> {
        faults::check()?;
        self.end = None;
        let Some(queue) = &self.queue else { return work.run() };
        queue.send(work).map_err(|_| Error::new(ErrorKind::Driver, "the stream's thread has ended"))
    }

    fn mark(&mut self) -> Result<Arc<Mark>> {
        let mark = Arc::<Mark>::default();
        self.push(Work::Reach(mark.clone()))?;
        Ok(self.end.insert(mark).clone())
    }
}

impl RawStream for Stream {
    unsafe fn copy(&mut self, to: Side, from: Side, len: usize) -> Result<()> {
        self.push(Work::Copy { to: to.address(), from: from.address(), len })
    }

    unsafe fn fill(&mut self, to: Address, value: u8, len: usize) -> Result<()> {
        self.push(Work::Fill { to, value, len })
    }

    unsafe fn launch(&mut self, kernel: &dyn RawKernel, _dims: &Dims, args: &PackedArgs) -> Result<()> {
        self.push(Work::Call(own::<Kernel>(kernel)?.bind(args)?))
    }

    fn record(&mut self, event: &dyn RawEvent) -> Result<()> {
        *own::<Event>(event)?.0.lock() = Some(self.mark()?);
        Ok(())
    }

    fn wait(&mut self, event: &dyn RawEvent) -> Result<()> {
        own::<Event>(event)?.mark().map_or(Ok(()), |mark| self.push(Work::Await(mark)))
    }

    fn sync(&mut self, deadline: Option<Instant>) -> Result<bool> {
        if self.queue.is_none() {
            return Ok(true);
        }
        self.end.clone().map_or_else(|| self.mark(), Ok)?.wait(deadline)
    }
}

#[derive(Default)]
pub(super) struct Event(Mutex<Option<Arc<Mark>>>);

impl Event {
    fn mark(&self) -> Option<Arc<Mark>> {
        self.0.lock().clone()
    }
}

impl RawEvent for Event {
    fn sync(&self, deadline: Option<Instant>) -> Result<bool> {
        self.mark().map_or(Ok(true), |mark| mark.wait(deadline))
    }

    fn since(&self, start: &dyn RawEvent) -> Result<Duration> {
        let time = |event: &Self| event.mark().and_then(|mark| *mark.reached.lock());
        let times = time(self).zip(time(own(start)?));
        times.map(|(end, start)| end - start).ok_or_else(|| Error::invalid("the event has not completed"))
    }
}
