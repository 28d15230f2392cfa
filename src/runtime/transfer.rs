//! The copies of a stream, and the choice of a path for each.

use std::sync::Arc;

use super::staging::Direction;
use super::{Buffer, Error, PinnedBuffer, Result, Stream};
use crate::plugins::{Address, Side};

/// Up to here, pageable memory goes through one pinned block on the calling thread.
const SMALL_COPY: usize = 1 << 20;
const SMALL_PIECE: usize = 256 << 10;
/// Larger blocks are let go of as soon as their copy has completed, not at the next synchronisation.
const TINY_COPY: usize = 16 << 10;

impl Stream {
    /// Copies ordinary memory to the device. Up to 1 MiB it returns at once; a larger copy is waited for.
    pub fn write(&mut self, to: &Buffer, from: &[u8]) -> Result<()> {
        if self.device.0.staging.is_none() {
            return self.write_unstaged(to, from);
        }
        if !self.check_copy(to, from.len())? {
            return Ok(());
        }
        if from.len() > SMALL_COPY {
            // SAFETY: the sizes match, and a copy to the device only reads the host's side.
            return unsafe { self.staged(Direction::ToDevice, to, from.as_ptr() as Address) };
        }
        let block = Arc::new(self.device.0.pinned.take(from.len())?);
        // The bus moves each piece while the next is being copied.
        for (offset, piece) in (0..).step_by(SMALL_PIECE).zip(from.chunks(SMALL_PIECE)) {
            let pinned = block.address + offset as u64;
            self.hold(block.clone());
            // SAFETY: the piece lies within the block, which is host memory that the stream holds for us alone.
            unsafe {
                (pinned as *mut u8).copy_from_nonoverlapping(piece.as_ptr(), piece.len());
                self.queue_host_copy(
                    Direction::ToDevice,
                    &to.slice(offset..offset + piece.len())?,
                    Side::Pinned(pinned),
                )?;
            }
        }
        if from.len() > TINY_COPY { self.close_batch() } else { Ok(()) }
    }

    /// Copies from the device to ordinary memory, and waits for that and all earlier work.
    pub fn read(&mut self, to: &mut [u8], from: &Buffer) -> Result<()> {
        if self.device.0.staging.is_none() {
            return self.read_unstaged(to, from);
        }
        if !self.check_copy(from, to.len())? {
            return self.sync();
        }
        if to.len() > SMALL_COPY {
            // SAFETY: the sizes match, and `to` is borrowed for the whole copy.
            return unsafe { self.staged(Direction::ToHost, from, to.as_mut_ptr() as Address) };
        }
        let block = Arc::new(self.device.0.pinned.take(to.len())?);
        self.hold(block.clone());
        // SAFETY: the stream holds the block, which is read only after the copy has filled it.
        unsafe {
            self.queue_host_copy(Direction::ToHost, from, Side::Pinned(block.address))?;
            self.sync()?;
            to.as_mut_ptr().copy_from_nonoverlapping(block.address as *const u8, to.len());
        }
        Ok(())
    }

    /// As [`Self::write`], leaving the pageable memory to the driver.
    pub(crate) fn write_unstaged(&mut self, to: &Buffer, from: &[u8]) -> Result<()> {
        // SAFETY: a copy to the device only reads the host's side.
        unsafe { self.unstaged(Direction::ToDevice, to, from.as_ptr() as Address, from.len()) }
    }

    /// As [`Self::read`], leaving the pageable memory to the driver.
    pub(crate) fn read_unstaged(&mut self, to: &mut [u8], from: &Buffer) -> Result<()> {
        // SAFETY: `to` is borrowed for the whole copy.
        unsafe { self.unstaged(Direction::ToHost, from, to.as_mut_ptr() as Address, to.len()) }
    }

    /// Queues a copy of pinned memory to the device.
    pub fn upload(&mut self, to: &Buffer, from: &PinnedBuffer) -> Result<()> {
        self.pinned(Direction::ToDevice, to, from)
    }

    /// Queues a copy from the device to pinned memory.
    pub fn download(&mut self, to: &PinnedBuffer, from: &Buffer) -> Result<()> {
        self.pinned(Direction::ToHost, from, to)
    }

    /// Queues a copy within this stream's device, or between it and another.
    ///
    /// A copy between devices of different plugins goes through the host, and is waited for.
    pub fn copy(&mut self, to: &Buffer, from: &Buffer) -> Result<()> {
        let is_outgoing = !to.device.is(&self.device);
        let (here, there) = if is_outgoing { (from, to) } else { (to, from) };
        if !self.check_copy(here, there.len())? {
            return Ok(());
        }
        if !there.device.shares_plugin_with(&self.device) {
            let mut bytes = vec![0; from.len()];
            self.sync()?;
            from.device.stream()?.read(&mut bytes, from)?;
            let mut stream = to.device.stream()?;
            return stream.write(to, &bytes).and_then(|()| stream.sync());
        }
        let (name, far) = if there.device.is(&self.device) {
            if to.address().abs_diff(from.address()) < to.len() as u64 {
                return Err(Error::invalid("the two sides of a copy overlap"));
            }
            ("within the device", Side::Device(there.address()))
        } else {
            self.device.connect(&there.device)?;
            ("between devices", Side::Peer(there.address(), &*there.device.0.raw))
        };
        let near = Side::Device(here.address());
        let (to_side, from_side) = if is_outgoing { (far, near) } else { (near, far) };
        self.hold(to.owner.clone());
        self.hold(from.owner.clone());
        let len = to.len();
        // SAFETY: the stream holds both buffers, and they have this size.
        self.submit(format_args!("copy {len} bytes {name}"), |raw| unsafe {
            raw.copy(to_side, from_side, len)
        })
    }

    /// Queues setting every byte of a buffer to `value`.
    pub fn fill(&mut self, to: &Buffer, value: u8) -> Result<()> {
        if !self.check_copy(to, to.len())? {
            return Ok(());
        }
        self.hold(to.owner.clone());
        // SAFETY: the stream holds the buffer.
        self.submit(format_args!("fill {} bytes", to.len()), |raw| unsafe {
            raw.fill(to.address(), value, to.len())
        })
    }

    /// Refuses a copy that is not for this stream, and tells whether there is anything to copy.
    fn check_copy(&self, buffer: &Buffer, other_len: usize) -> Result<bool> {
        if !buffer.device.is(&self.device) {
            let (home, here) = (&buffer.device.info().id, &self.device.info().id);
            return Err(Error::invalid(format!("the buffer is on {home}, and the stream on {here}")));
        }
        if buffer.len() != other_len {
            let message = format!(
                "the two sides of a copy have {} and {other_len} bytes; slice the larger",
                buffer.len()
            );
            return Err(Error::invalid(message));
        }
        Ok(other_len > 0)
    }

    fn pinned(&mut self, direction: Direction, buffer: &Buffer, pinned: &PinnedBuffer) -> Result<()> {
        if !self.check_copy(buffer, pinned.len())? {
            return Ok(());
        }
        let is_reachable = pinned.device.shares_plugin_with(&self.device);
        let host = if is_reachable { Side::Pinned(pinned.for_copies) } else { Side::Pageable(pinned.host) };
        self.hold(pinned.block.clone());
        // SAFETY: the sizes match, and while the stream holds the block nobody can borrow its bytes.
        unsafe { self.queue_host_copy(direction, buffer, host) }
    }

    /// # Safety
    /// `host` is as long as `buffer`, and stays valid and untouched until the copy has completed.
    unsafe fn queue_host_copy(&mut self, direction: Direction, buffer: &Buffer, host: Side) -> Result<()> {
        let (to, from) = direction.sides(buffer.address(), host);
        let len = buffer.len();
        self.hold(buffer.owner.clone());
        // SAFETY: the stream holds the buffer, and the caller vouches for the host's side.
        self.submit(format_args!("copy {len} bytes {direction}"), |raw| unsafe { raw.copy(to, from, len) })
    }

    /// # Safety
    /// `host` points to `len` bytes that this call may use as `direction` says.
    unsafe fn unstaged(
        &mut self,
        direction: Direction,
        buffer: &Buffer,
        host: Address,
        len: usize,
    ) -> Result<()> {
        // SAFETY: the sizes match, and the copy is waited for even if tracing it failed.
        let queue =
            |stream: &mut Self| unsafe { stream.queue_host_copy(direction, buffer, Side::Pageable(host)) };
        let queued = if self.check_copy(buffer, len)? { queue(self) } else { Ok(()) };
        self.sync().and(queued)
    }

    /// # Safety
    /// `host` points to as many bytes as `buffer` has, which this call may use as `direction` says.
    unsafe fn staged(&mut self, direction: Direction, buffer: &Buffer, host: Address) -> Result<()> {
        self.sync()?;
        let (device, len) = (&self.device, buffer.len());
        let staging = device.0.staging.as_ref().expect("callers check that staging is on");
        // SAFETY: by the caller's promise, and the buffer is borrowed for the whole copy.
        device.traced(format_args!("staged copy of {len} bytes {direction}"), || unsafe {
            staging.copy(direction, buffer.address(), host, len)
        })
    }
}
