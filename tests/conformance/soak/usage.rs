//! The memory that this process holds.

use std::fmt;
use std::process::Command;

use omptgt::runtime::{Device, ErrorKind};

use crate::{process, simulated};

const MIB: u64 = 1 << 20;

pub struct Usage {
    /// A name, bytes if they can be known, and how many more would be a leak.
    judged: [(&'static str, Option<u64>, u64); 3],
    /// Only shown, as it counts other processes too.
    whole_gpu: Option<u64>,
}

/// The MiB on the first line of an answer of nvidia-smi that starts with `key`.
fn ask_nvidia(query: &str, key: &str) -> Option<u64> {
    let output = Command::new("nvidia-smi").args([query, "--format=csv,noheader,nounits"]).output().ok()?;
    let (text, key) = (String::from_utf8(output.stdout).ok()?, format!("{key}, "));
    text.lines().find_map(|line| line.strip_prefix(&key)?.parse().ok()).map(|mib: u64| mib * MIB)
}

impl Usage {
    /// Nothing may be working on the device meanwhile.
    pub fn of(device: &Device) -> Self {
        // A failed allocation empties the pool.
        assert_eq!(device.alloc(1 << 50).unwrap_err().kind(), ErrorKind::OutOfMemory);
        // SAFETY: it only gives free pages back.
        unsafe { libc::malloc_trim(0) };
        let (on_device, whole_gpu) = match device.info().id.split_once(':').unwrap() {
            ("cuda", ordinal) => (
                ask_nvidia("--query-compute-apps=pid,used_memory", &std::process::id().to_string()),
                ask_nvidia("--query-gpu=index,memory.used", ordinal),
            ),
            ("amdgpu", _) => (simulated::try_count(c"allocated_bytes"), None),
            _ => (None, None),
        };
        // The resident size has the pool of pinned memory in it, and pages that the heap uses in part.
        let judged = [
            ("heap", Some(process::heap_in_use()), 4 * MIB),
            ("resident", Some(process::size("VmRSS")), 48 * MIB),
            ("device", on_device, 32 * MIB),
        ];
        Self { judged, whole_gpu }
    }

    pub fn assert_near(&self, start: &Self) {
        for (&(name, now, slack), &(_, before, _)) in self.judged.iter().zip(&start.judged) {
            if let Some((now, before)) = now.zip(before) {
                assert!(now <= before + slack, "{name} memory grew from {before} to {now} bytes");
            }
        }
    }
}

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (name, bytes, _) in self.judged {
            match bytes {
                Some(bytes) => write!(f, "{name} {} KiB  ", bytes >> 10)?,
                None => write!(f, "{name} unknown  ")?,
            }
        }
        self.whole_gpu.map_or(Ok(()), |bytes| write!(f, "(whole GPU {} KiB)", bytes >> 10))
    }
}
