//! An open device. The modules above add the methods that hand out its memory, streams and modules.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use super::driver::Driver;
use super::observe::DeviceTrace;
use super::options::Options;
use super::queue::Queue;
use super::resources::Resources;
use super::transfer::Engine;
use crate::compat;
use crate::image::Image;
use crate::plugins::{DeviceInfo, Error, ErrorKind, RawDevice, Result, StreamKind};
use crate::sync::Mutex;

/// Each may have a thread, or pinned memory.
const MOST_IDLE_QUEUES: usize = 128;

/// An open device. Clones share it, and it may be used from many threads.
#[derive(Clone)]
pub struct Device(Arc<Shared>);

struct Shared {
    #[expect(clippy::vec_box, reason = "a queue is large, and moves in and out for each OpenMP construct")]
    idle_queues: Mutex<Vec<Box<Queue>>>,
    engine: Arc<Engine>,
    trace: Option<DeviceTrace>,
    peers: Mutex<HashSet<String>>,
    /// The sizes of the stack and of the heap that have been asked for.
    reserved: Mutex<[Option<usize>; 2]>,
}

impl Device {
    pub(super) fn new(info: DeviceInfo, raw: Arc<dyn RawDevice>, options: &Options) -> Self {
        let trace = options.trace.as_ref().map(|trace| DeviceTrace::new(trace, &info));
        let engine = Engine::new(Resources::new(Driver::new(info, raw), options.pool_limit), options);
        Self(Arc::new(Shared {
            idle_queues: Mutex::default(),
            engine,
            trace,
            peers: Mutex::default(),
            reserved: Mutex::default(),
        }))
    }

    /// What it is.
    pub fn info(&self) -> &DeviceInfo {
        &self.driver().info
    }

    pub(super) fn engine(&self) -> &Engine {
        &self.0.engine
    }

    pub(super) fn resources(&self) -> &Resources {
        &self.0.engine.resources
    }

    pub(super) fn driver(&self) -> &Driver {
        &self.resources().driver
    }

    pub(super) fn take_queue(&self, kind: StreamKind) -> Result<Box<Queue>> {
        // A forked child must not be handed what its parent kept.
        self.driver().raw()?;
        let kind = if self.info().capabilities.is_cpu { kind } else { StreamKind::Asynchronous };
        let mut idle = self.0.idle_queues.lock();
        if let Some(index) = idle.iter().rposition(|queue| queue.kind == kind) {
            return Ok(idle.remove(index));
        }
        drop(idle);
        let mut queue = Queue::new(self.0.engine.clone(), kind)?;
        queue.timeline.observers.extend(self.0.trace.iter().map(DeviceTrace::new_row));
        Ok(queue)
    }

    /// Takes back an idle queue. Of its observers it keeps only its row of the trace.
    pub(super) fn return_queue(&self, mut queue: Box<Queue>) {
        queue.timeline.observers.truncate(self.0.trace.iter().len());
        let mut idle = self.0.idle_queues.lock();
        if idle.len() < MOST_IDLE_QUEUES {
            idle.push(queue);
        }
    }

    /// Sets the bytes of stack for each thread and of heap for `malloc`, where the driver manages those.
    pub(crate) fn reserve(&self, stack: Option<usize>, heap: Option<usize>) -> Result<()> {
        let [old_stack, old_heap] = self.reserved();
        *self.0.reserved.lock() = [stack.or(old_stack), heap.or(old_heap)];
        self.resources().making_room(|| self.driver().raw()?.reserve(stack, heap))
    }

    /// Pins the memory for large copies, which the first of them would wait for. It stops once `goes_on` is false.
    pub(crate) fn pin_ahead(&self, goes_on: impl Fn() -> bool) {
        self.engine().pin_ahead(goes_on);
    }

    pub(super) fn reserved(&self) -> [Option<usize>; 2] {
        *self.0.reserved.lock()
    }

    /// The vendor's own handles of the device and of its context.
    pub(crate) fn native_handles(&self) -> Result<[Option<usize>; 2]> {
        Ok(self.driver().raw()?.native())
    }

    pub(super) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub(super) fn shares_plugin_with(&self, other: &Self) -> bool {
        self.info().plugin() == other.info().plugin()
    }

    /// Opens the way for copies to and from another device of the same plugin.
    pub(super) fn connect(&self, peer: &Self) -> Result<()> {
        for (from, to) in [(self, peer), (peer, self)] {
            let mut peers = from.0.peers.lock();
            if from.info().id != to.info().id && !peers.contains(&to.info().id) {
                from.driver().raw()?.connect(to.driver().raw()?)?;
                peers.insert(to.info().id.clone());
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Device").field(&self.info().id).finish()
    }
}

impl DeviceInfo {
    /// The image to load here. One that only may fit is left for the driver to judge.
    pub(crate) fn choose<'a>(&self, images: impl IntoIterator<Item = &'a Image>) -> Result<&'a Image> {
        let choice = compat::choose_loadable(images, &self.platform());
        choice.image.ok_or_else(|| {
            let message = format!("no image runs on {} ({}, {})\n{choice}", self.id, self.name, self.target);
            Error::new(ErrorKind::Incompatible, message)
        })
    }
}
