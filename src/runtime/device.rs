//! An open device.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;

use super::pool::Pool;
use super::staging::Staging;
use super::trace::DeviceTrace;
use super::{Buffer, DeviceInfo, Error, ErrorKind, Module, Options, PinnedBuffer, Result, Stream};
use crate::compat;
use crate::image::Image;
use crate::plugins::{MemoryKind, RawDevice, RawEvent, RawStream};
use crate::text;

/// Pinned memory is taken from the whole system, so less of it is kept.
const PINNED_POOL_LIMIT: usize = 64 << 20;

/// An open device. Clones share it, and it may be used from many threads.
#[derive(Clone)]
pub struct Device(pub(super) Arc<Shared>);

pub(super) struct Shared {
    pub info: DeviceInfo,
    pub raw: Arc<dyn RawDevice>,
    pub memory: Arc<Pool>,
    pub pinned: Arc<Pool>,
    pub staging: Option<Staging>,
    pub trace: Option<DeviceTrace>,
    pub idle_streams: Mutex<Vec<Box<dyn RawStream>>>,
    /// Untimed events, then timed ones.
    pub idle_events: [Mutex<Vec<Box<dyn RawEvent>>>; 2],
    peers: Mutex<HashSet<String>>,
}

impl Device {
    pub(super) fn new(info: DeviceInfo, raw: Arc<dyn RawDevice>, options: &Options) -> Result<Self> {
        let pinned = Pool::new(raw.clone(), MemoryKind::Pinned, options.pool_limit.min(PINNED_POOL_LIMIT));
        Ok(Self(Arc::new(Shared {
            memory: Pool::new(raw.clone(), MemoryKind::Device, options.pool_limit),
            staging: Staging::new(&raw, &pinned, options.staging_threads),
            trace: options.trace.as_ref().map(|trace| DeviceTrace::new(trace, &info, &*raw)).transpose()?,
            idle_streams: Mutex::default(),
            idle_events: Default::default(),
            peers: Mutex::default(),
            pinned,
            info,
            raw,
        })))
    }

    /// What it is.
    pub fn info(&self) -> &DeviceInfo {
        &self.0.info
    }

    /// Allocates device memory, with unspecified contents.
    pub fn alloc(&self, len: usize) -> Result<Buffer> {
        let block = self.0.memory.take(len).map_err(|error| self.cannot_allocate(error, len))?;
        Ok(Buffer::new(self.clone(), block.address, len, Arc::new(block)))
    }

    /// Allocates zeroed host memory that the device can reach, for copies at full speed that do not block.
    pub fn alloc_pinned(&self, len: usize) -> Result<PinnedBuffer> {
        let block = self.0.pinned.take(len).map_err(|error| self.cannot_allocate(error, len))?;
        Ok(PinnedBuffer::zeroed(self.clone(), block, len))
    }

    /// Locks memory that the caller already has, such as a `Vec<u8>` or a mapping, and uses it in place.
    pub fn pin(&self, memory: impl AsMut<[u8]> + Send + Sync + 'static) -> Result<PinnedBuffer> {
        let failed = |error: Error| error.context(format_args!("cannot pin memory for {}", self.0.info.id));
        PinnedBuffer::lent(self.clone(), memory).map_err(failed)
    }

    fn cannot_allocate(&self, error: Error, len: usize) -> Error {
        error.context(format_args!("cannot allocate {} for {}", text::bytes(len as u64), self.0.info.id))
    }

    /// A queue of work, independent of all others.
    pub fn stream(&self) -> Result<Stream> {
        let idle = self.0.idle_streams.lock().pop();
        Ok(Stream::new(
            self.clone(),
            idle.map_or_else(|| self.0.memory.making_room(|| self.0.raw.stream()), Ok)?,
        ))
    }

    /// Loads the best fit among `images`, which are alternatives such as those of one container.
    ///
    /// # Safety
    /// The image must be trusted. Drivers are not hardened against bad images, and a host image's
    /// constructors run in this process.
    pub unsafe fn load<'a>(&self, images: impl IntoIterator<Item = &'a Image>) -> Result<Module> {
        let image = self.0.info.choose(images)?;
        // SAFETY: by the caller's promise.
        self.traced(format_args!("load {}", image.target()), || unsafe { Module::load(self.clone(), image) })
    }

    /// Records something that the host does for this device.
    pub(super) fn traced<T>(&self, name: fmt::Arguments, work: impl FnOnce() -> T) -> T {
        match &self.0.trace {
            Some(trace) => trace.on_host(name.to_string(), work),
            None => work(),
        }
    }

    pub(super) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub(super) fn shares_plugin_with(&self, other: &Self) -> bool {
        self.0.info.plugin() == other.0.info.plugin()
    }

    /// Opens the way for copies to and from another device of the same plugin.
    pub(super) fn connect(&self, peer: &Self) -> Result<()> {
        for (from, to) in [(self, peer), (peer, self)] {
            let mut peers = from.0.peers.lock();
            if from.0.info.id != to.0.info.id && !peers.contains(&to.0.info.id) {
                from.0.raw.connect(&*to.0.raw)?;
                peers.insert(to.0.info.id.clone());
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Device").field(&self.0.info.id).finish()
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
