//! An open GPU.

use std::collections::BTreeMap;
use std::sync::Arc;

use hsa_sys::*;
use parking_lot::Mutex;

use super::agent::{Agent, Purpose};
use super::event::Event;
use super::hsa::{Hsa, attribute};
use super::memory::{Allocation, BlockPool, Lock};
use super::module::Module;
use super::queue::Queues;
use super::signal::SignalPool;
use super::stream::Stream;
use super::{AmdOptions, fault};
use crate::image::Kind;
use crate::plugins::{
    Address, Error, ErrorKind, Locked, MemoryKind, RawDevice, RawEvent, RawModule, RawStream, Result,
};

pub(super) struct Device(pub Arc<Gpu>);

/// What a device shares with its streams and modules.
pub(super) struct Gpu {
    pub hsa: &'static Hsa,
    pub agent: Agent,
    pub options: AmdOptions,
    pub queues: Queues,
    pub signals: Arc<SignalPool>,
    pub arguments: Arc<BlockPool>,
    device_pool: hsa_amd_memory_pool_t,
    pinned_pool: hsa_amd_memory_pool_t,
    allocations: Mutex<BTreeMap<Address, Allocation>>,
}

impl Device {
    pub fn open(hsa: &'static Hsa, agent: Agent, options: &AmdOptions) -> Result<Self> {
        Ok(Self(Arc::new(Gpu {
            hsa,
            options: options.clone(),
            queues: Queues::new(hsa, agent.handle, options)?,
            signals: SignalPool::new(hsa, options.signal_pool),
            arguments: BlockPool::new(hsa, agent.pool(hsa, Purpose::Arguments)?, agent.handle),
            device_pool: agent.pool(hsa, Purpose::Device)?,
            pinned_pool: agent.pool(hsa, Purpose::Pinned)?,
            allocations: Mutex::default(),
            agent,
        })))
    }
}

impl Gpu {
    pub fn allocate(&self, kind: MemoryKind, len: usize) -> Result<Allocation> {
        match kind {
            MemoryKind::Device => Allocation::new(self.hsa, self.device_pool, len, &[]),
            MemoryKind::Pinned => Allocation::new(self.hsa, self.pinned_pool, len, &self.agent.gpus),
        }
    }

    /// Lets `peer` reach the allocation around `address`, and says whether that could be done. It cannot
    /// without a link between the two, nor for a module's variable, whose memory is the loader's.
    pub fn share(&self, address: Address, peer: &Self) -> bool {
        let (peer, name) = (peer.agent.handle, HSA_AMD_AGENT_MEMORY_POOL_INFO_ACCESS);
        // SAFETY: the attribute has this type.
        let access = unsafe {
            attribute!(
                self.hsa,
                hsa_amd_memory_pool_access_t,
                hsa_amd_agent_memory_pool_get_info(peer, self.device_pool, name)
            )
        };
        if !access.is_ok_and(|access| access != HSA_AMD_MEMORY_POOL_ACCESS_NEVER_ALLOWED) {
            return false;
        }
        let mut allocations = self.allocations.lock();
        allocations.range_mut(..=address).next_back().is_some_and(|(start, allocation)| {
            address - start < allocation.len as u64 && allocation.grant(&[peer]).is_ok()
        })
    }
}

impl RawDevice for Device {
    fn alloc(&self, kind: MemoryKind, len: usize) -> Result<Address> {
        fault::check()?;
        let allocation = self.0.allocate(kind, len)?;
        let address = allocation.address;
        self.0.allocations.lock().insert(address, allocation);
        Ok(address)
    }

    unsafe fn free(&self, _kind: MemoryKind, address: Address, _len: usize) -> Result<()> {
        let allocation = self.0.allocations.lock().remove(&address);
        allocation.map(drop).ok_or_else(|| Error::invalid(format!("{address:#x} starts no allocation")))
    }

    unsafe fn lock(&self, host: Address, len: usize) -> Result<Locked> {
        // SAFETY: by the caller's promise.
        let lock = unsafe { Lock::new(self.0.hsa, host, len)? };
        Ok(Locked { address: lock.address, for_kernels: lock.address, _guard: Box::new(lock) })
    }

    unsafe fn load(&self, kind: Kind, image: &[u8]) -> Result<Box<dyn RawModule>> {
        if kind != Kind::CodeObject {
            return Err(Error::new(ErrorKind::Incompatible, "ROCr loads only linked code objects"));
        }
        // SAFETY: by the caller's promise.
        Ok(Box::new(unsafe { Module::load(self.0.clone(), image)? }))
    }

    fn stream(&self) -> Result<Box<dyn RawStream>> {
        Ok(Box::new(Stream::new(self.0.clone())))
    }

    fn event(&self, timed: bool) -> Result<Box<dyn RawEvent>> {
        Ok(Box::new(Event::new(self.0.clone(), timed)))
    }

    fn clock_rate(&self) -> Option<u64> {
        let (agent, name) = (self.0.agent.handle, HSA_AMD_AGENT_INFO_TIMESTAMP_FREQUENCY);
        // SAFETY: the attribute has this type. An older ROCr refuses it.
        unsafe { attribute!(self.0.hsa, u64, hsa_agent_get_info(agent, name)) }.ok().filter(|&rate| rate > 0)
    }
}
