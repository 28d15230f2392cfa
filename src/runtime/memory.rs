//! Device memory and pinned host memory.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;
use std::{fmt, slice};

use super::pool::Block;
use super::{Device, Error, Result};
use crate::plugins::{Address, Locked};

/// Whatever must live for as long as some memory or code is in use.
pub(super) type Owner = Arc<dyn Any + Send + Sync>;

/// A range of device memory. Clones and slices share it, and it is freed when the last is gone.
#[derive(Clone)]
pub struct Buffer {
    pub(super) device: Device,
    address: Address,
    len: usize,
    pub(super) owner: Owner,
}

impl Buffer {
    pub(super) fn new(device: Device, address: Address, len: usize, owner: Owner) -> Self {
        Self { device, address, len, owner }
    }

    /// Its size in bytes.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether its size is 0.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Its address on the device, for storing in other device data.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// A part of it, by byte offsets.
    pub fn slice(&self, range: Range<usize>) -> Result<Self> {
        if range.start > range.end || range.end > self.len {
            return Err(Error::invalid(format!(
                "bytes {range:?} lie outside a buffer of {} bytes",
                self.len
            )));
        }
        Ok(Self { address: self.address + range.start as u64, len: range.len(), ..self.clone() })
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Buffer({} bytes at {:#x} on {})", self.len, self.address, self.device.info().id)
    }
}

/// Host memory that a device reads and writes directly.
///
/// From being handed to a stream until that stream is synchronised, its bytes cannot be borrowed.
pub struct PinnedBuffer {
    pub(super) device: Device,
    pub(super) block: Owner,
    pub(super) host: Address,
    /// What copies take.
    pub(super) for_copies: Address,
    address: Address,
    len: usize,
}

/// Memory of the caller's. The lock comes first, so that it ends before the memory does.
struct Lent<T> {
    lock: Option<Locked>,
    memory: T,
}

impl PinnedBuffer {
    pub(super) fn zeroed(device: Device, block: Block, len: usize) -> Self {
        // SAFETY: the block is host memory of at least `len` bytes, and has no other user.
        unsafe { (block.address as *mut u8).write_bytes(0, len) };
        let address = block.address;
        Self { device, host: address, for_copies: address, address, block: Arc::new(block), len }
    }

    pub(super) fn lent(device: Device, memory: impl AsMut<[u8]> + Send + Sync + 'static) -> Result<Self> {
        // It must not move once its address is known.
        let mut block = Arc::new(Lent { lock: None, memory });
        let Lent { lock, memory } = Arc::get_mut(&mut block).expect("the block is new");
        let bytes = memory.as_mut();
        let (host, len) = (bytes.as_mut_ptr() as Address, bytes.len());
        // SAFETY: the block owns the memory, and ends the lock first.
        *lock = (len > 0).then(|| unsafe { device.0.raw.lock(host, len) }).transpose()?;
        let (for_copies, address) =
            lock.as_ref().map_or((host, host), |lock| (lock.address, lock.for_kernels));
        Ok(Self { device, block, host, for_copies, address, len })
    }

    /// Its size in bytes.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether its size is 0.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Its address for kernels. For memory from [`Device::alloc_pinned`] that is the host's address too.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// Its bytes, unless a stream may still be using them.
    pub fn bytes(&mut self) -> Result<&mut [u8]> {
        let in_use =
            || Error::invalid("a stream may still be using this pinned buffer; synchronise it first");
        Arc::get_mut(&mut self.block).ok_or_else(in_use)?;
        // SAFETY: the bytes are initialised, no stream holds the block, and none can get it during this borrow.
        Ok(unsafe { slice::from_raw_parts_mut(self.host as *mut u8, self.len) })
    }
}

impl fmt::Debug for PinnedBuffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PinnedBuffer({} bytes at {:#x})", self.len, self.address())
    }
}
