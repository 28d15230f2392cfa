//! A stream with its own pinned scratch memory, so that a construct's small copies need one wait in all.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::LazyLock;

use parking_lot::RwLock;

use super::courier::Courier;
use super::crew::Crew;
use super::heap::Memory;
use super::host_memory;
use super::process::PROCESS;
use crate::plugins::{Address, Locked};
use crate::runtime::{Device, PinnedBuffer, Result, Stream};

/// Scratch memory starts small, since each thread has its own and pinning is slow.
const FIRST_SCRATCH: usize = 256 << 10;
const LARGEST_SCRATCH: usize = 4 << 20;
/// Larger copies are left to the runtime, which stages them on several threads.
const SMALL_COPY: usize = 1 << 20;
/// From here on, helpers repay the cost of waking them.
const SHARED_COPY: usize = 256 << 10;
const SLOT_ALIGNMENT: usize = 64;

/// Host memory that the program has pinned for a device.
pub(super) struct Pinned {
    pub len: usize,
    /// Present if it is the program's own memory, which the device may see at another address.
    pub lock: Option<Locked>,
}

/// By their host addresses.
pub(super) type PinnedRanges = RwLock<BTreeMap<Address, Pinned>>;

pub(super) struct Lane {
    pub stream: Stream,
    /// Its work runs on the calling thread.
    pub is_inline: bool,
    /// For the kernels of our device runtime that reduce across teams.
    pub environment: Option<Memory>,
    scratch: Option<PinnedBuffer>,
    used: usize,
    /// Copies from the scratch memory to the program's, due when the stream has caught up.
    owed: Vec<(Address, Address, usize)>,
}

fn copy(to: Address, from: Address, len: usize) {
    static CREW: LazyLock<Crew> =
        LazyLock::new(|| Crew::for_this_thread(PROCESS.settings.runtime.staging_threads));
    if len < SHARED_COPY { host_memory::copy(to, from, len) } else { CREW.copy(to, from, len) }
}

impl Lane {
    pub fn new(device: &Device, wants_inline: bool) -> Result<Self> {
        let inline = wants_inline.then(|| device.inline_stream()).flatten();
        let is_inline = inline.is_some();
        let stream = inline.map_or_else(|| device.stream(), Ok)?;
        Ok(Self { stream, is_inline, environment: None, scratch: None, used: 0, owed: Vec::new() })
    }

    fn slot(&mut self, len: usize) -> Result<Address> {
        let size = self.scratch.as_ref().map_or(0, PinnedBuffer::len);
        if self.used + len > size {
            self.finish()?;
            self.scratch.take_if(|_| size < LARGEST_SCRATCH);
        }
        let scratch = match &self.scratch {
            Some(scratch) => scratch,
            None => {
                let size = if size == 0 && len <= FIRST_SCRATCH { FIRST_SCRATCH } else { LARGEST_SCRATCH };
                self.scratch.insert(self.stream.device().alloc_pinned(size)?)
            }
        };
        let slot = scratch.address() + self.used as u64;
        self.used += len.next_multiple_of(SLOT_ALIGNMENT);
        Ok(slot)
    }

    /// The address at which the device can copy host memory directly.
    fn direct(&self, host: Address, len: usize, pinned: &PinnedRanges) -> Option<Address> {
        if self.stream.device().info().limits.is_none() {
            return Some(host);
        }
        let ranges = pinned.read();
        let (&start, range) = ranges.range(..=host).next_back()?;
        let seen_at = range.lock.as_ref().map_or(start, |lock| lock.address);
        (host - start + len as u64 <= range.len as u64).then_some(seen_at + (host - start))
    }

    /// Queues a copy of our own bytes, which may go away at once.
    pub fn send_bytes(&mut self, to: Address, bytes: &[u8]) -> Result<()> {
        for (chunk, to) in bytes.chunks(SMALL_COPY).zip((to..).step_by(SMALL_COPY)) {
            let mut from = chunk.as_ptr() as Address;
            if !self.is_inline {
                from = self.slot(chunk.len())?;
                copy(from, chunk.as_ptr() as Address, chunk.len());
            }
            // SAFETY: the slot is not reused before `finish`, and until then the job keeps the device memory.
            unsafe { self.stream.upload_at(to, from, chunk.len())? };
        }
        Ok(())
    }

    /// Queues one copy for several pieces of the program's memory, each with its address on the device. The
    /// pieces lie close together there, and what is between them is overwritten.
    pub fn send_together(&mut self, pieces: &[(Address, Range<Address>)]) -> Result<()> {
        let starts = pieces.iter().map(|(to, _)| *to);
        let ends = pieces.iter().map(|(to, from)| to + (from.end - from.start));
        let Some((start, end)) = starts.min().zip(ends.max()) else { return Ok(()) };
        let slot = self.slot((end - start) as usize)?;
        for (to, from) in pieces {
            host_memory::copy(slot + (to - start), from.start, (from.end - from.start) as usize);
        }
        // SAFETY: as in `send_bytes`.
        unsafe { self.stream.upload_at(start, slot, (end - start) as usize) }
    }

    /// Queues a copy of the program's memory, which it leaves alone until [`Self::finish`].
    pub fn send(&mut self, to: Address, from: Address, len: usize, pinned: &PinnedRanges) -> Result<()> {
        let source = from..from + len as u64;
        // SAFETY: the program and the job keep both ranges until `finish`.
        unsafe {
            if let Some(from) = self.direct(from, len, pinned) {
                self.stream.upload_at(to, from, len)
            } else if len <= SMALL_COPY {
                host_memory::with_bytes(source, |bytes| self.send_bytes(to, bytes))
            } else {
                let to = self.stream.device().view(to, len);
                host_memory::with_bytes(source, |bytes| self.stream.write(&to, bytes))
            }
        }
    }

    /// Queues a copy to the program's memory, which has arrived after [`Self::finish`].
    pub fn receive(&mut self, to: Address, from: Address, len: usize, pinned: &PinnedRanges) -> Result<()> {
        // SAFETY: the program and the job keep both ranges until `finish`, and a slot is not reused before.
        unsafe {
            if let Some(to) = self.direct(to, len, pinned) {
                self.stream.download_at(to, from, len)
            } else if len <= SMALL_COPY {
                let slot = self.slot(len)?;
                self.owed.push((to, slot, len));
                self.stream.download_at(slot, from, len)
            } else {
                let from = self.stream.device().view(from, len);
                host_memory::with_bytes_mut(to, len, |bytes| self.stream.read(bytes, &from))
            }
        }
    }

    /// As [`Self::receive`], for a range that the courier carries.
    pub fn receive_by(&mut self, courier: &Courier, to: Address, from: Address, len: usize) -> Result<()> {
        let slot = self.slot(len)?;
        self.owed.push((to, slot, len));
        // SAFETY: the job keeps the device's range until `finish`, and a slot is not reused before.
        unsafe { courier.fetch(&mut self.stream, slot, from, len) }
    }

    /// Waits for all work, and delivers what was received.
    pub fn finish(&mut self) -> Result<()> {
        let owed = self.owed.drain(..);
        self.stream.sync()?;
        owed.for_each(|(to, from, len)| copy(to, from, len));
        self.used = 0;
        Ok(())
    }
}
