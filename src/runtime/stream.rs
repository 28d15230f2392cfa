//! Ordered work on a device, and the lifetimes of what it uses. Its copies are in `transfer`.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::memory::Owner;
use super::trace::Pending;
use super::{Arg, Device, Dims, Error, ErrorKind, Event, Kernel, Result, args, limits};
use crate::plugins::{PackedArgs, RawStream};
use crate::text::printable;

/// With this many things held, a stream that is never synchronised starts to let go of finished ones.
const BATCH: usize = 256;

/// A queue of copies and launches that run in order. Dropping it waits for them.
pub struct Stream {
    pub(super) device: Device,
    /// Present until the drop hands it back to the device.
    raw: Option<Box<dyn RawStream>>,
    /// What the work since the last batch uses.
    held: Vec<Owner>,
    batches: VecDeque<(Event, Vec<Owner>)>,
    is_idle: bool,
    /// The latest kernel that is not known to have completed, to be named in a fault.
    pub(super) last_kernel: Option<Kernel>,
    args: PackedArgs,
    traced: Vec<Pending>,
    /// Its row in a trace.
    track: u32,
}

impl Stream {
    pub(super) fn new(device: Device, raw: Box<dyn RawStream>) -> Self {
        Self {
            track: device.0.trace.as_ref().map_or(0, |trace| trace.new_track()),
            device,
            raw: Some(raw),
            held: Vec::new(),
            batches: VecDeque::new(),
            is_idle: true,
            last_kernel: None,
            args: PackedArgs::default(),
            traced: Vec::new(),
        }
    }

    /// Its device.
    pub fn device(&self) -> &Device {
        &self.device
    }

    pub(super) fn raw(&mut self) -> &mut dyn RawStream {
        self.is_idle = false;
        self.raw.as_deref_mut().expect("a stream has its handle until it is dropped")
    }

    /// Keeps `owner` alive until the next piece of work has completed.
    pub(super) fn hold(&mut self, owner: Owner) {
        if !self.held.iter().rev().take(8).any(|held| Arc::ptr_eq(held, &owner)) {
            self.held.push(owner);
        }
    }

    /// Queues one piece of work, which a trace shows as `name`.
    pub(super) fn submit(
        &mut self,
        name: fmt::Arguments,
        work: impl FnOnce(&mut dyn RawStream) -> Result<()>,
    ) -> Result<()> {
        let start = self.device.0.trace.is_some().then(|| self.record_timed()).transpose()?;
        work(self.raw()).map_err(|error| self.blame(error))?;
        if let Some(start) = start {
            let end = self.record_timed()?;
            self.traced.push(Pending { name: name.to_string(), start, end });
        }
        if self.held.len() >= BATCH {
            self.close_batch()?;
        }
        Ok(())
    }

    /// Lets go of the batches that have completed, and starts a new one.
    pub(super) fn close_batch(&mut self) -> Result<()> {
        while self.batches.front().map_or(Ok(false), |(event, _)| event.is_done())? {
            self.batches.pop_front();
        }
        let event = self.record()?;
        self.batches.push_back((event, std::mem::take(&mut self.held)));
        Ok(())
    }

    /// Queues a kernel, after checking the arguments and the shape against what its image and device allow.
    ///
    /// # Safety
    /// A kernel can read and write any memory of its device, which on the host is the whole process. The
    /// caller vouches that it does no harm with these arguments, and keeps alive any memory that it reaches
    /// other than through them.
    pub unsafe fn launch(&mut self, kernel: &Kernel, dims: Dims, args: &[Arg]) -> Result<()> {
        if !kernel.device().is(&self.device) {
            let (home, here) = (&kernel.device().info().id, &self.device.info().id);
            return Err(Error::invalid(format!("the kernel is loaded on {home}, not on {here}")));
        }
        limits::check(self.device.info(), kernel.info(), &dims)
            .map_err(|refusal| Error::invalid(refusal.reason))?;
        let mut packed = std::mem::take(&mut self.args);
        args::pack(kernel.info(), args, &mut packed)?;
        for arg in args {
            arg.owner(&self.device)?.into_iter().for_each(|owner| self.hold(owner));
        }
        self.hold(kernel.0.clone());
        self.submit(format_args!("{}", kernel.info().demangled), |raw| {
            // SAFETY: the caller vouches for the kernel, and we hold it and its buffers until it has completed.
            let launch = || unsafe { raw.launch(&*kernel.0.raw, &dims, &packed) };
            // A launch can need memory for its threads' stacks.
            kernel.device().0.memory.making_room(launch)
        })?;
        self.args = packed;
        self.last_kernel = Some(kernel.clone());
        Ok(())
    }

    /// An event that completes when the work queued so far has.
    pub fn record(&mut self) -> Result<Event> {
        self.mark(false)
    }

    /// As [`Self::record`], for an event that also takes the time, which costs a little more.
    pub fn record_timed(&mut self) -> Result<Event> {
        self.mark(true)
    }

    fn mark(&mut self, timed: bool) -> Result<Event> {
        let event = Event::new(&self.device, timed)?;
        self.raw().record(event.raw()).map_err(|error| self.blame(error))?;
        Ok(event)
    }

    /// Holds back later work until `event` has completed. Only an event of another plugin blocks the caller.
    pub fn wait(&mut self, event: &Event) -> Result<()> {
        if event.device.shares_plugin_with(&self.device) {
            self.raw().wait(event.raw())
        } else {
            event.sync()
        }
    }

    /// Waits until all queued work has completed.
    pub fn sync(&mut self) -> Result<()> {
        self.sync_by(None).map(drop)
    }

    /// Waits at most `timeout`, and tells whether all queued work has completed.
    ///
    /// A running kernel cannot be stopped. To give up on one, [forget](std::mem::forget) the stream.
    pub fn sync_timeout(&mut self, timeout: Duration) -> Result<bool> {
        self.sync_by(Instant::now().checked_add(timeout))
    }

    fn sync_by(&mut self, deadline: Option<Instant>) -> Result<bool> {
        if !self.is_idle && !self.raw().sync(deadline).map_err(|error| self.blame(error))? {
            return Ok(false);
        }
        self.is_idle = true;
        self.last_kernel = None;
        self.held.clear();
        self.batches.clear();
        if let Some(trace) = &self.device.0.trace {
            self.traced.drain(..).try_for_each(|pending| trace.on_device(self.track, pending))?;
        }
        Ok(true)
    }

    fn blame(&self, error: Error) -> Error {
        match &self.last_kernel {
            Some(kernel) if error.kind() == ErrorKind::Fault => {
                let (name, device) = (printable(&kernel.info().demangled), &self.device.info().id);
                error.context(format_args!("{device} faulted, and the last kernel launched was {name}"))
            }
            _ => error,
        }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if self.sync().is_ok() {
            self.device.0.idle_streams.lock().extend(self.raw.take());
        } else {
            // Failed work may still be touching its memory.
            std::mem::forget((std::mem::take(&mut self.held), std::mem::take(&mut self.batches)));
        }
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Stream").field(&self.device).finish()
    }
}
