//! Allocations, small blocks for kernel arguments, and locked host memory.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::Arc;
use std::{ptr, slice};

use hsa_sys::*;
use parking_lot::Mutex;

use super::hsa::{Hsa, call, output};
use crate::plugins::{Address, Error, Result};

/// A cache line, so that the host never writes to one that a kernel is reading.
const SMALLEST_BLOCK: usize = 64;
const SLAB: usize = 64 << 10;

pub(super) fn pointer(address: Address) -> *mut c_void {
    address as *mut c_void
}

/// Memory from one of ROCr's pools.
pub(super) struct Allocation {
    hsa: &'static Hsa,
    pub address: Address,
    pub len: usize,
    /// The GPUs that were granted access. The pool's owner has it anyway.
    guests: Vec<hsa_agent_t>,
}

impl Allocation {
    pub fn new(
        hsa: &'static Hsa,
        pool: hsa_amd_memory_pool_t,
        len: usize,
        guests: &[hsa_agent_t],
    ) -> Result<Self> {
        // SAFETY: ROCr writes one pointer.
        let address: *mut c_void = unsafe { output!(hsa, hsa_amd_memory_pool_allocate(pool, len, 0))? };
        let mut allocation = Self { hsa, address: address as Address, len, guests: Vec::new() };
        allocation.grant(guests)?;
        Ok(allocation)
    }

    pub fn grant(&mut self, guests: &[hsa_agent_t]) -> Result<()> {
        let new: Vec<_> = guests.iter().copied().filter(|guest| !self.guests.contains(guest)).collect();
        if new.is_empty() {
            return Ok(());
        }
        // A grant replaces the earlier ones.
        let all = [new.as_slice(), &self.guests].concat();
        // SAFETY: the list is that long, and the address starts an allocation.
        unsafe {
            call!(
                self.hsa,
                hsa_amd_agents_allow_access(
                    all.len() as u32,
                    all.as_ptr(),
                    ptr::null(),
                    pointer(self.address)
                )
            )?
        };
        self.guests = all;
        Ok(())
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: its owner keeps it for as long as any work uses it.
        unsafe { self.hsa.api.hsa_amd_memory_pool_free(pointer(self.address)) };
    }
}

/// Hands out host memory that one GPU reads, in powers of two. It holds at most what was ever in flight at once.
pub(super) struct BlockPool {
    hsa: &'static Hsa,
    pool: hsa_amd_memory_pool_t,
    gpu: hsa_agent_t,
    state: Mutex<Slabs>,
}

#[derive(Default)]
struct Slabs {
    slabs: Vec<Allocation>,
    /// By size.
    idle: BTreeMap<usize, Vec<Address>>,
}

impl BlockPool {
    pub fn new(hsa: &'static Hsa, pool: hsa_amd_memory_pool_t, gpu: hsa_agent_t) -> Arc<Self> {
        Arc::new(Self { hsa, pool, gpu, state: Mutex::default() })
    }

    /// A block of `len` bytes, all `value`. It is aligned to its size or to a page, whichever is less.
    pub fn take(self: &Arc<Self>, len: usize, value: u8) -> Result<Block> {
        let size = len.max(SMALLEST_BLOCK).next_power_of_two();
        let Slabs { slabs, idle } = &mut *self.state.lock();
        let idle = idle.entry(size).or_default();
        let address = match idle.pop() {
            Some(address) => address,
            None => {
                let slab = Allocation::new(self.hsa, self.pool, size.max(SLAB), &[self.gpu])?;
                let first = slab.address;
                idle.extend((first..first + slab.len as u64).step_by(size).skip(1));
                slabs.push(slab);
                first
            }
        };
        // SAFETY: the block is host memory of at least this size, and nobody else has it.
        unsafe { pointer(address).cast::<u8>().write_bytes(value, len) };
        Ok(Block { pool: self.clone(), address, len, size })
    }
}

pub(super) struct Block {
    pool: Arc<BlockPool>,
    pub address: Address,
    len: usize,
    size: usize,
}

impl Block {
    pub fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: `take` initialised them, and a block that a GPU reads is owned by its work and never borrowed.
        unsafe { slice::from_raw_parts_mut(pointer(self.address).cast(), self.len) }
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        self.pool.state.lock().idle.entry(self.size).or_default().push(self.address);
    }
}

/// The caller's own memory, made reachable for every GPU until this is dropped.
pub(super) struct Lock {
    hsa: &'static Hsa,
    host: Address,
    /// Where the GPUs see it, which need not be where the host does.
    pub address: Address,
}

/// Makes asking about an address and locking it one step.
static LOCKING: Mutex<()> = Mutex::new(());

impl Lock {
    /// ROCr unlocks by address alone and counts badly, so memory that it already knows is refused: unlocking
    /// it could take it from its other user.
    ///
    /// # Safety
    /// The range stays mapped while it is locked.
    pub unsafe fn new(hsa: &'static Hsa, host: Address, len: usize) -> Result<Self> {
        let _locking = LOCKING.lock();
        let mut info =
            hsa_amd_pointer_info_t { size: size_of::<hsa_amd_pointer_info_t>() as u32, ..Default::default() };
        // SAFETY: ROCr writes no more of `info` than its size says. No list of agents means all of them.
        unsafe {
            call!(
                hsa,
                hsa_amd_pointer_info(pointer(host), &mut info, None, ptr::null_mut(), ptr::null_mut())
            )?;
            if info.r#type != HSA_EXT_POINTER_TYPE_UNKNOWN {
                return Err(Error::invalid("the memory is pinned already"));
            }
            let address: *mut c_void =
                output!(hsa, hsa_amd_memory_lock(pointer(host), len, ptr::null_mut(), 0))?;
            Ok(Self { hsa, host, address: address as Address })
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        let _locking = LOCKING.lock();
        // SAFETY: it was locked once, by this address.
        unsafe { self.hsa.api.hsa_amd_memory_unlock(pointer(self.host)) };
    }
}
