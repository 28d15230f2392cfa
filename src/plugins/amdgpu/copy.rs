//! The path that each copy takes. None of them makes the caller wait.

use std::ptr;
use std::sync::Arc;

use hsa_sys::hsa_agent_t;

use super::device::Device;
use super::hsa::call;
use super::memory::{Block, Lock, pointer};
use super::signal::Signal;
use super::stream::{Stream, Task};
use crate::plugins::{Address, MemoryKind, RawStream, Result, Side, own};

const RELAY_SIZE: usize = 1 << 20;
/// A fill starts as a copy of this much from the host.
const FILL_SEED: usize = 4096;

/// An address that a copy engine can use, and the agent whose memory it is.
type End = (Address, hsa_agent_t);

impl Stream {
    /// # Safety
    /// As for [`RawStream::copy`].
    pub(super) unsafe fn route_copy(&mut self, to: Side, from: Side, len: usize) -> Result<()> {
        let is_direct = match (to, from) {
            (Side::Peer(there, peer), Side::Device(here)) | (Side::Device(here), Side::Peer(there, peer)) => {
                let peer = &own::<Device>(peer)?.0;
                peer.share(there, &self.gpu) && self.gpu.share(here, peer)
            }
            (Side::Pageable(host), _) | (_, Side::Pageable(host)) => {
                // Locking fails for read-only memory and for what is locked already, which are then staged.
                // SAFETY: the range stays valid until the copy has completed, and the lock ends with the copy.
                let lock = (len >= self.gpu.options.staging_threshold)
                    .then(|| unsafe { Lock::new(self.gpu.hsa, host, len) });
                if let Some(Ok(lock)) = lock {
                    let pinned =
                        |side| if let Side::Pageable(_) = side { Side::Pinned(lock.address) } else { side };
                    // SAFETY: by the caller's promise.
                    unsafe { self.direct(self.end(pinned(to))?, self.end(pinned(from))?, len, None)? };
                    return self.unlock_afterwards(lock);
                }
                false
            }
            _ => true,
        };
        // SAFETY: by the caller's promise.
        unsafe {
            if is_direct {
                self.direct(self.end(to)?, self.end(from)?, len, None)
            } else {
                self.relayed(to, from, len)
            }
        }
    }

    fn unlock_afterwards(&mut self, lock: Lock) -> Result<()> {
        let lock = Arc::new(lock);
        let in_job = lock.clone();
        // Without a job to end it, the lock has to last here until its copy has completed.
        self.append_job(move || drop(in_job)).or_else(|_| self.sync(None).map(drop))
    }

    fn end(&self, side: Side) -> Result<End> {
        let agent = match side {
            Side::Device(_) => self.gpu.agent.handle,
            Side::Peer(_, peer) => own::<Device>(peer)?.0.agent.handle,
            Side::Pinned(_) | Side::Pageable(_) => self.gpu.agent.cpu,
        };
        Ok((side.address(), agent))
    }

    /// # Safety
    /// Both ranges stay valid until the copy has completed, and both agents can reach both.
    unsafe fn direct(
        &mut self,
        (to, to_agent): End,
        (from, from_agent): End,
        len: usize,
        block: Option<Block>,
    ) -> Result<()> {
        let hsa = self.gpu.hsa;
        let engine = if from_agent == self.gpu.agent.cpu { to_agent } else { from_agent };
        let submit = |after: &[Signal], done: &Signal| {
            let after: Vec<_> = after.iter().map(Signal::handle).collect();
            // ROCr refuses an empty list unless it is null.
            let (count, list) =
                (after.len() as u32, if after.is_empty() { ptr::null() } else { after.as_ptr() });
            let (to, from) = (pointer(to), pointer(from));
            // SAFETY: by the caller's promise, and the backlog keeps the signals.
            unsafe {
                call!(
                    hsa,
                    hsa_amd_memory_async_copy(
                        to,
                        to_agent,
                        from,
                        from_agent,
                        len,
                        count,
                        list,
                        done.handle()
                    )
                )
            }
        };
        self.append(Task::Copy { engine }, block, submit).map(drop)
    }

    /// Copies through the stream's pinned memory, a piece at a time.
    ///
    /// # Safety
    /// Both ranges stay valid until the copy has completed.
    unsafe fn relayed(&mut self, to: Side, from: Side, len: usize) -> Result<()> {
        let relay =
            self.relay.take().map_or_else(|| self.gpu.allocate(MemoryKind::Pinned, RELAY_SIZE), Ok)?;
        let relay = (self.relay.insert(relay).address, self.gpu.agent.cpu);
        let (to_end, from_end) = (self.end(to)?, self.end(from)?);
        for offset in (0..len).step_by(RELAY_SIZE) {
            let piece = RELAY_SIZE.min(len - offset);
            let at = |(address, agent): End| (address + offset as u64, agent);
            for (side, to, from) in [(from, relay, at(from_end)), (to, at(to_end), relay)] {
                // SAFETY: by the caller's promise. Every GPU reaches the relay, which lives as long as the stream.
                unsafe {
                    if let Side::Pageable(_) = side {
                        self.append_job(move || {
                            ptr::copy_nonoverlapping(from.0 as *const u8, to.0 as *mut u8, piece)
                        })?;
                    } else {
                        self.direct(to, from, piece, None)?;
                    }
                }
            }
        }
        Ok(())
    }

    /// ROCr's own fill blocks, and takes whole words only. This copies in a seed and keeps doubling it.
    ///
    /// # Safety
    /// The range stays valid until the fill has completed.
    pub(super) unsafe fn fill_by_copies(&mut self, to: Address, value: u8, len: usize) -> Result<()> {
        let (gpu, cpu) = (self.gpu.agent.handle, self.gpu.agent.cpu);
        let mut filled = len.min(FILL_SEED);
        let seed = self.gpu.arguments.take(filled, value)?;
        // SAFETY: by the caller's promise, and the backlog keeps the seed.
        unsafe {
            self.direct((to, gpu), (seed.address, cpu), filled, Some(seed))?;
            while filled < len {
                let piece = filled.min(len - filled);
                self.direct((to + filled as u64, gpu), (to, gpu), piece, None)?;
                filled += piece;
            }
        }
        Ok(())
    }
}
