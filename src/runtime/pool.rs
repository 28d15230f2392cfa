//! Freed blocks kept for reuse, because a driver takes tens of microseconds to allocate, and waits to free.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::{ErrorKind, Result};
use crate::plugins::{Address, MemoryKind, RawDevice};

const SMALLEST: usize = 256;

pub(super) struct Pool {
    device: Arc<dyn RawDevice>,
    kind: MemoryKind,
    limit: usize,
    idle: Mutex<Idle>,
}

#[derive(Default)]
struct Idle {
    by_size: HashMap<usize, Vec<Address>>,
    bytes: usize,
}

/// Memory that goes back to its pool when dropped.
pub(super) struct Block {
    pool: Arc<Pool>,
    pub address: Address,
    capacity: usize,
}

impl Pool {
    pub fn new(device: Arc<dyn RawDevice>, kind: MemoryKind, limit: usize) -> Arc<Self> {
        Arc::new(Self { device, kind, limit, idle: Mutex::default() })
    }

    /// Four size classes to each power of two, which wastes at most a fifth. What cannot be kept is exact.
    fn capacity(&self, len: usize) -> usize {
        let len = len.max(1);
        let class = len.checked_next_multiple_of((1 << len.ilog2() >> 2).max(SMALLEST));
        class.filter(|&class| class <= self.limit).unwrap_or(len)
    }

    pub fn take(self: &Arc<Self>, len: usize) -> Result<Block> {
        let capacity = self.capacity(len);
        let mut idle = self.idle.lock();
        let reused = idle.by_size.get_mut(&capacity).and_then(Vec::pop);
        idle.bytes -= reused.map_or(0, |_| capacity);
        drop(idle);
        let address = reused.map_or_else(|| self.device.alloc(self.kind, capacity), Ok);
        let (address, capacity) = match address {
            Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                self.flush();
                (self.device.alloc(self.kind, len.max(1))?, len.max(1))
            }
            other => (other?, capacity),
        };
        Ok(Block { pool: self.clone(), address, capacity })
    }

    /// Does something else that takes memory of this kind. If that runs out, it gets what is idle here.
    #[inline]
    pub fn making_room<T>(&self, mut work: impl FnMut() -> Result<T>) -> Result<T> {
        match work() {
            Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                self.flush();
                work()
            }
            other => other,
        }
    }

    fn flush(&self) {
        let idle = std::mem::take(&mut *self.idle.lock());
        for (capacity, addresses) in idle.by_size {
            addresses.into_iter().for_each(|address| self.free(address, capacity));
        }
    }

    fn free(&self, address: Address, capacity: usize) {
        // SAFETY: the block came from this device, and its last owner has dropped it. Freeing fails only
        // on a device that has faulted, which every other call reports.
        let _ = unsafe { self.device.free(self.kind, address, capacity) };
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.flush();
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        let mut idle = self.pool.idle.lock();
        let is_class = self.pool.capacity(self.capacity) == self.capacity;
        if is_class && self.capacity <= self.pool.limit - idle.bytes {
            idle.bytes += self.capacity;
            idle.by_size.entry(self.capacity).or_default().push(self.address);
        } else {
            drop(idle);
            self.pool.free(self.address, self.capacity);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plugins::host;

    fn pool(limit: usize) -> Arc<Pool> {
        Pool::new(host::start(1).unwrap().open(0).unwrap(), MemoryKind::Device, limit)
    }

    #[test]
    fn live_blocks_never_overlap_and_idle_ones_stay_under_the_limit() {
        let pool = pool(1 << 18);
        let mut random = fastrand::Rng::with_seed(1);
        let mut live: Vec<(Block, usize)> = Vec::new();
        for _ in 0..2000 {
            if live.len() > 30 || (random.bool() && !live.is_empty()) {
                live.swap_remove(random.usize(..live.len()));
            } else {
                let len = random.usize(..1 << 19) >> random.u32(..16);
                let block = pool.take(len).unwrap();
                let apart = |(other, size): &(Block, usize)| {
                    block.address + len as u64 <= other.address
                        || other.address + *size as u64 <= block.address
                };
                assert!(block.capacity >= len && live.iter().all(apart));
                live.push((block, len));
            }
            assert!(pool.idle.lock().bytes <= pool.limit);
        }
    }

    #[test]
    fn a_freed_block_serves_the_next_request_of_its_class() {
        let pool = pool(1 << 20);
        let address = pool.take(5000).unwrap().address;
        assert_eq!(pool.idle.lock().bytes, 5120);
        assert_eq!(pool.take(4100).unwrap().address, address);
    }

    #[test]
    fn running_out_empties_the_pool_before_giving_up() {
        let pool = pool(1 << 20);
        drop(pool.take(5000));
        assert_eq!(pool.take(1 << 60).err().map(|error| error.kind()), Some(ErrorKind::OutOfMemory));
        assert_eq!(pool.idle.lock().bytes, 0);
    }
}
