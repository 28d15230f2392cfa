//! Device memory for mappings. Small blocks are cut from slabs, as a program may map millions of them.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::plugins::Address;
use crate::runtime::{Buffer, Device, Result};

const SMALLEST: usize = 64;
/// Powers of two up to 16 KiB.
const CLASSES: usize = 9;
const SLAB: usize = 256 << 10;

#[derive(Default)]
struct Slabs {
    idle: [Vec<Address>; CLASSES],
    owned: Vec<Buffer>,
}

pub(super) struct Heap {
    device: Device,
    slabs: Arc<Mutex<Slabs>>,
}

/// Device memory, aligned to at least 64 bytes, that is freed when dropped. Work on it must have completed.
pub(super) struct Memory {
    pub address: Address,
    source: Source,
}

enum Source {
    Slab { slabs: Arc<Mutex<Slabs>>, class: usize },
    Own { _buffer: Buffer },
    Part { _whole: Arc<Memory> },
    Borrowed,
}

impl Heap {
    pub fn new(device: Device) -> Self {
        Self { device, slabs: Arc::default() }
    }

    pub fn take(&self, len: usize) -> Result<Memory> {
        if len > SMALLEST << (CLASSES - 1) {
            return self.device.alloc(len).map(Memory::from);
        }
        let size = len.max(SMALLEST).next_power_of_two();
        let class = (size / SMALLEST).ilog2() as usize;
        loop {
            if let Some(address) = self.slabs.lock().idle[class].pop() {
                return Ok(Memory { address, source: Source::Slab { slabs: self.slabs.clone(), class } });
            }
            let slab = self.device.alloc(SLAB)?;
            let mut slabs = self.slabs.lock();
            slabs.idle[class]
                .extend((0..SLAB).step_by(size).rev().map(|offset| slab.address() + offset as u64));
            slabs.owned.push(slab);
        }
    }
}

impl Memory {
    /// A part that keeps the whole alive.
    pub fn part(self: &Arc<Self>, offset: u64) -> Self {
        Self { address: self.address + offset, source: Source::Part { _whole: self.clone() } }
    }

    /// Memory that the program owns.
    pub fn borrowed(address: Address) -> Self {
        Self { address, source: Source::Borrowed }
    }
}

impl From<Buffer> for Memory {
    fn from(buffer: Buffer) -> Self {
        Self { address: buffer.address(), source: Source::Own { _buffer: buffer } }
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        if let Source::Slab { slabs, class } = &self.source {
            slabs.lock().idle[*class].push(self.address);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runtime::Runtime;

    #[test]
    fn blocks_are_aligned_apart_and_used_again() {
        let heap = Heap::new(Runtime::default().open("host").unwrap());
        let mut random = fastrand::Rng::with_seed(5);
        let sizes: Vec<usize> =
            (0..3000).map(|_| 1 + (random.usize(..1 << 15) >> random.u32(..12))).collect();
        let take_all = || sizes.iter().map(|&len| (heap.take(len).unwrap(), len as u64)).collect::<Vec<_>>();
        let mut blocks = take_all();
        blocks.sort_by_key(|(block, _)| block.address);
        assert!(blocks.windows(2).all(|pair| pair[0].0.address + pair[0].1 <= pair[1].0.address));
        assert!(blocks.iter().all(|(block, _)| block.address % 64 == 0));
        let slabs = heap.slabs.lock().owned.len();
        drop(blocks);
        drop(take_all());
        assert_eq!(heap.slabs.lock().owned.len(), slabs);
    }
}
