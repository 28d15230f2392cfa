//! A timeline of what the devices did, in the Chrome trace format that Perfetto opens.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{DeviceInfo, Event, Result};
use crate::plugins::{RawDevice, RawEvent};

/// A record of loads, copies and kernels, with times from the devices' own clocks. Clones share it.
///
/// Work appears once its stream has been synchronised.
#[derive(Debug, Clone)]
pub struct Trace(Arc<Timeline>);

#[derive(Debug)]
struct Timeline {
    start: Instant,
    events: Mutex<Vec<Value>>,
    /// Hands out the numbers of devices and of their rows.
    ids: AtomicU32,
}

impl Default for Trace {
    fn default() -> Self {
        Self(Arc::new(Timeline { start: Instant::now(), events: Mutex::default(), ids: AtomicU32::new(1) }))
    }
}

impl Trace {
    /// Writes it as JSON.
    pub fn write(&self, out: impl Write) -> io::Result<()> {
        Ok(serde_json::to_writer(
            out,
            &json!({"displayTimeUnit": "ns", "traceEvents": *self.0.events.lock()}),
        )?)
    }

    /// Adds a device, or a row of the device `process`, and returns its number.
    fn add_row(&self, process: Option<u32>, name: &str) -> u32 {
        let id = self.0.ids.fetch_add(1, Ordering::Relaxed);
        let kind = if process.is_some() { "thread_name" } else { "process_name" };
        let label =
            json!({"ph": "M", "name": kind, "pid": process.unwrap_or(id), "tid": id, "args": {"name": name}});
        self.0.events.lock().push(label);
        id
    }
}

/// Work whose times are not known yet.
pub(super) struct Pending {
    pub name: String,
    pub start: Event,
    pub end: Event,
}

/// One device's part of a trace.
pub(super) struct DeviceTrace {
    trace: Trace,
    process: u32,
    host_track: u32,
    /// An event and the host's time when it completed, which tie the two clocks together.
    origin: (Box<dyn RawEvent>, Instant),
}

impl DeviceTrace {
    pub fn new(trace: &Trace, info: &DeviceInfo, device: &dyn RawDevice) -> Result<Self> {
        let event = device.event(true)?;
        let mut stream = device.stream()?;
        stream.record(&*event)?;
        event.sync(None)?;
        let origin = (event, Instant::now());
        let process = trace.add_row(None, &format!("{} ({})", info.id, info.name));
        Ok(Self { trace: trace.clone(), process, host_track: trace.add_row(Some(process), "host"), origin })
    }

    pub fn new_track(&self) -> u32 {
        self.trace.add_row(Some(self.process), "stream")
    }

    pub fn on_host<T>(&self, name: String, work: impl FnOnce() -> T) -> T {
        let start = Instant::now();
        let result = work();
        self.span(self.host_track, name, start, start.elapsed());
        result
    }

    pub fn on_device(&self, track: u32, Pending { name, start, end }: Pending) -> Result<()> {
        let since_origin = start.raw().since(&*self.origin.0)?;
        self.span(track, name, self.origin.1 + since_origin, end.raw().since(start.raw())?);
        Ok(())
    }

    fn span(&self, track: u32, name: String, start: Instant, length: Duration) {
        let [start, length] = [start - self.trace.0.start, length].map(|time| time.as_nanos() as f64 / 1e3);
        let span =
            json!({"ph": "X", "name": name, "pid": self.process, "tid": track, "ts": start, "dur": length});
        self.trace.0.events.lock().push(span);
    }
}
