//! Points in a stream.

use std::fmt;
use std::time::{Duration, Instant};

use super::device::Device;
use super::driver::PooledEvent;
use crate::plugins::{Error, Result};

/// The point in a stream at which it was recorded.
pub struct Event {
    pub(super) pooled: PooledEvent,
    pub(super) device: Device,
}

impl Event {
    /// Waits until the work before it has completed.
    pub fn sync(&self) -> Result<()> {
        self.pooled.raw()?.sync(None).map(drop)
    }

    /// Waits at most `timeout`, and tells whether the work before it has completed.
    pub(crate) fn sync_timeout(&self, timeout: Duration) -> Result<bool> {
        self.pooled.raw()?.sync(Instant::now().checked_add(timeout))
    }

    /// Whether the work before it has completed. It does not wait.
    pub fn is_done(&self) -> Result<bool> {
        self.pooled.is_done()
    }

    /// Waits for both events, and gives the time from `start` to this one by the device's clock.
    pub fn since(&self, start: &Self) -> Result<Duration> {
        if !(self.pooled.timed && start.pooled.timed && self.device.is(&start.device)) {
            return Err(Error::invalid("only timed events of one device can be compared"));
        }
        start.sync()?;
        self.sync()?;
        self.pooled.raw()?.since(start.pooled.raw()?)
    }
}

// The public API promises this trait. The `pooled` field does the work of giving the event back.
impl Drop for Event {
    fn drop(&mut self) {}
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Event").field(&self.device).finish()
    }
}
