//! The state of a stream: its work, what that work keeps alive, and who observes it.

use std::any::Any;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use super::alloc::Block;
use super::driver::PooledEvent;
use super::observe::{Operation, Timeline};
use super::resources::StreamHandle;
use super::transfer::{Engine, Staged};
use crate::image::Kernel;
use crate::plugins::{Dims, Error, ErrorKind, PackedArgs, RawKernel, RawStream, Result, StreamKind};
use crate::text::printable;

/// With this many things held, or this many bytes of pinned memory, a stream that is never synchronised starts to
/// let go of finished ones.
const BATCH: usize = 256;
const BATCH_BYTES: usize = 4 << 20;

/// Whatever must live for as long as some memory or code is in use.
pub(super) type Owner = Arc<dyn Any + Send + Sync>;

/// What the work before an event uses.
struct Batch {
    end: PooledEvent,
    _held: Vec<Owner>,
    _blocks: Vec<Block>,
}

pub(super) struct Queue {
    raw: StreamHandle,
    pub kind: StreamKind,
    pub engine: Arc<Engine>,
    pub timeline: Timeline,
    /// What the work since the last batch uses.
    held: Vec<Owner>,
    staged: Staged,
    batches: VecDeque<Batch>,
    is_idle: bool,
    /// The latest kernel that is not known to have completed, to be named in a fault.
    last_kernel: Option<Arc<Kernel>>,
    /// Kept only for its capacity.
    pub args: PackedArgs,
}

impl Queue {
    pub fn new(engine: Arc<Engine>, kind: StreamKind) -> Result<Box<Self>> {
        let (timeline, held, staged, batches, last_kernel, args) = Default::default();
        let raw = engine.resources.stream(kind)?;
        Ok(Box::new(Self {
            raw,
            kind,
            engine,
            timeline,
            held,
            staged,
            batches,
            is_idle: true,
            last_kernel,
            args,
        }))
    }

    /// Makes the next `sync` ask the driver.
    pub fn assume_work(&mut self) {
        self.is_idle = false;
    }

    pub fn raw(&mut self) -> Result<&mut dyn RawStream> {
        Ok(&mut **self.raw.get_mut()?)
    }

    pub fn has_deliveries(&self) -> bool {
        self.staged.has_deliveries()
    }

    pub fn has_kernel_queued(&self) -> bool {
        self.last_kernel.is_some()
    }

    /// Keeps `owner` alive until the next piece of work has completed.
    pub fn hold(&mut self, owner: Owner) {
        if !self.held.iter().rev().take(8).any(|held| Arc::ptr_eq(held, &owner)) {
            self.held.push(owner);
        }
    }

    /// Does work that has completed when it returns. It may add to its operations what it has found out.
    #[inline]
    pub fn run<T>(
        &mut self,
        describe: impl FnOnce() -> Vec<Operation>,
        work: impl FnOnce(&mut Self, &mut [Operation]) -> Result<T>,
    ) -> Result<T> {
        if !self.timeline.is_observed() {
            return work(self, &mut []);
        }
        let mut group = self.timeline.start(describe());
        work(self, &mut group.operations).inspect(|_| self.timeline.finish(group))
    }

    /// Queues one piece of work. `describe` is called only if the stream is observed.
    #[inline]
    pub fn submit(
        &mut self,
        describe: impl FnOnce() -> Vec<Operation>,
        work: impl FnOnce(&Engine, &mut dyn RawStream, &mut Staged) -> Result<()>,
    ) -> Result<()> {
        let work = |queue: &mut Self| {
            queue.assume_work();
            work(&queue.engine, &mut **queue.raw.get_mut()?, &mut queue.staged)
                .map_err(|error| queue.blame(error))
        };
        if self.kind != StreamKind::Asynchronous || !self.timeline.is_observed() {
            self.run(describe, |queue, _| work(queue))?;
        } else {
            let (is_timed, group) = (self.timeline.needs_device_times(), self.timeline.start(describe()));
            let before = is_timed.then(|| self.record(true)).transpose()?;
            work(self)?;
            let markers = before.map(|before| self.record(true).map(|after| [before, after])).transpose()?;
            self.timeline.enqueue(group, markers);
            // A receive is not complete before its delivery.
            if self.timeline.queued_len() >= BATCH && !self.staged.has_deliveries() {
                self.timeline.poll()?;
            }
        }
        if self.held.len() + self.staged.sent.len() >= BATCH || self.staged.sent_bytes >= BATCH_BYTES {
            self.close_batch()?;
        }
        Ok(())
    }

    /// # Safety
    /// As for [`RawStream::launch`].
    pub unsafe fn launch(
        &mut self,
        raw: &dyn RawKernel,
        kernel: &Arc<Kernel>,
        dims: Dims,
        args: &PackedArgs,
    ) -> Result<()> {
        self.submit(
            || vec![Operation::Launch { kernel: kernel.clone(), dims }],
            // SAFETY: the contracts are the same. A launch can need memory for its threads' stacks.
            |engine, stream, _| engine.resources.making_room(|| unsafe { stream.launch(raw, &dims, args) }),
        )?;
        self.last_kernel = Some(kernel.clone());
        Ok(())
    }

    /// Lets go of the batches that have completed, and starts a new one.
    fn close_batch(&mut self) -> Result<()> {
        while self.batches.front().map_or(Ok(false), |batch| batch.end.is_done())? {
            self.batches.pop_front();
        }
        let end = self.record(false)?;
        let (_held, _blocks) = (std::mem::take(&mut self.held), std::mem::take(&mut self.staged.sent));
        self.staged.sent_bytes = 0;
        self.batches.push_back(Batch { end, _held, _blocks });
        Ok(())
    }

    pub fn record(&mut self, timed: bool) -> Result<PooledEvent> {
        let event = self.engine.resources.event(timed)?;
        self.assume_work();
        self.raw()?.record(event.raw()?).map_err(|error| self.blame(error))?;
        Ok(event)
    }

    /// It is submitted like work, so that what follows is drawn after the wait.
    pub fn wait(&mut self, event: &PooledEvent) -> Result<()> {
        self.submit(Vec::new, |_, stream, _| stream.wait(event.raw()?))
    }

    /// Whether all work completed by `deadline`.
    pub fn sync(&mut self, deadline: Option<Instant>) -> Result<bool> {
        if !self.is_idle {
            match self.raw().and_then(|stream| stream.sync(deadline)) {
                Ok(true) => {}
                Ok(false) => return Ok(false),
                Err(error) => {
                    self.staged.cancel_deliveries();
                    self.timeline.abandon();
                    return Err(self.blame(error));
                }
            }
        }
        // SAFETY: the stream has just been found idle.
        unsafe { self.engine.finish(&mut self.staged) };
        (self.is_idle, self.last_kernel) = (true, None);
        self.held.clear();
        self.batches.clear();
        self.timeline.complete_all().map(|()| true)
    }

    /// Drops it after a failure, but for the memory that its work may still be touching.
    pub fn abandon(self) {
        std::mem::forget((self.held, self.staged, self.batches));
    }

    fn blame(&self, error: Error) -> Error {
        match &self.last_kernel {
            Some(kernel) if error.kind() == ErrorKind::Fault => {
                let (name, device) = (printable(&kernel.demangled), &self.engine.resources.driver.info.id);
                error.context(format_args!("{device} faulted, and the last kernel launched was {name}"))
            }
            _ => error,
        }
    }
}
