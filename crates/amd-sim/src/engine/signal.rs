//! HSA signals as a GPU sees them: `amd_signal_t` in ROCr's `amd_hsa_signal.h`.

use crate::kfd::events;
use crate::kfd::memory::{AddressSpace, Translated};

const VALUE: u64 = 8;
const MAILBOX: u64 = 16;
const EVENT_ID: u64 = 24;
const START_TIME: u64 = 32;
const END_TIME: u64 = 40;

#[derive(Clone, Copy)]
pub struct Signal(u64);

impl Signal {
    /// A handle is the signal's address, and zero stands for no signal.
    pub fn from_handle(handle: u64) -> Option<Self> {
        (handle != 0).then_some(Self(handle))
    }

    pub fn value(self, space: &AddressSpace) -> Translated<u64> {
        space.acquire(self.0 + VALUE)
    }

    pub fn stamp(self, space: &AddressSpace, start: u64, end: u64) -> Translated<()> {
        space.write(self.0 + START_TIME, start)?;
        space.write(self.0 + END_TIME, end)
    }

    /// Changes the value and wakes whoever sleeps on it.
    pub fn change(self, space: &AddressSpace, change: impl Fn(u64) -> u64) -> Translated<()> {
        // Read first: the host may destroy the signal as soon as it sees the new value.
        let mailbox: u64 = space.read(self.0 + MAILBOX)?;
        let event = space.read(self.0 + EVENT_ID)?;
        space.update(self.0 + VALUE, 8, change)?;
        if mailbox != 0 {
            events::interrupt(event);
        }
        Ok(())
    }
}
