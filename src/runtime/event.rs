//! Points in a stream.

use std::fmt;
use std::time::{Duration, Instant};

use super::{Device, Error, Result};
use crate::plugins::RawEvent;

/// The point in a stream at which it was recorded.
pub struct Event {
    pub(super) device: Device,
    /// Present until the drop hands it back to the device.
    raw: Option<Box<dyn RawEvent>>,
    timed: bool,
}

impl Event {
    pub(super) fn new(device: &Device, timed: bool) -> Result<Self> {
        let idle = device.0.idle_events[usize::from(timed)].lock().pop();
        let raw = idle.map_or_else(|| device.0.memory.making_room(|| device.0.raw.event(timed)), Ok)?;
        Ok(Self { device: device.clone(), raw: Some(raw), timed })
    }

    pub(super) fn raw(&self) -> &dyn RawEvent {
        self.raw.as_deref().expect("an event has its handle until it is dropped")
    }

    /// Waits until the work before it has completed.
    pub fn sync(&self) -> Result<()> {
        self.raw().sync(None).map(drop)
    }

    /// Whether the work before it has completed. It does not wait.
    pub fn is_done(&self) -> Result<bool> {
        self.raw().sync(Some(Instant::now()))
    }

    /// Waits for both events, and gives the time from `start` to this one by the device's clock.
    pub fn since(&self, start: &Self) -> Result<Duration> {
        if !(self.timed && start.timed && self.device.is(&start.device)) {
            return Err(Error::invalid("only timed events of one device can be compared"));
        }
        start.sync()?;
        self.sync()?;
        self.raw().since(start.raw())
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        self.device.0.idle_events[usize::from(self.timed)].lock().extend(self.raw.take());
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Event").field(&self.device).finish()
    }
}
