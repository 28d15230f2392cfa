//! Makes streams seekable, within limits.

use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::image::Blob;
use crate::image::compress::over_limit;
use crate::text;

const MOST_IN_MEMORY: u64 = 8 << 20;
const CHUNK: usize = 1 << 18;

/// Reads a stream to its end: into memory if it is short, and otherwise into a file that has no name.
pub(super) fn spool(stream: impl Read, limit: u64) -> io::Result<Blob> {
    let mut stream = stream.take(limit.saturating_add(1));
    let mut start = Vec::new();
    stream.by_ref().take(MOST_IN_MEMORY).read_to_end(&mut start)?;
    let data =
        if (start.len() as u64) < MOST_IN_MEMORY { Blob::from_bytes(start) } else { to_file(start, stream)? };
    if data.len() > limit { Err(too_large(limit)) } else { Ok(data) }
}

/// Leaves holes for zeros, of which a small archive can hold enough to fill a disk.
fn to_file(start: Vec<u8>, mut rest: impl Read) -> io::Result<Blob> {
    let file = tempfile::tempfile()?;
    file.write_all_at(&start, 0)?;
    let mut len = start.len() as u64;
    drop(start);
    let (mut chunk, zeros) = (Vec::with_capacity(CHUNK), vec![0; CHUNK]);
    while rest.by_ref().take(CHUNK as u64).read_to_end(&mut chunk)? > 0 {
        if chunk != zeros {
            file.write_all_at(&chunk, len)?;
        }
        len += chunk.len() as u64;
        chunk.clear();
    }
    file.set_len(len)?;
    Blob::new(file)
}

pub(super) fn too_large(limit: u64) -> io::Error {
    io::Error::new(io::ErrorKind::FileTooLarge, over_limit(limit))
}

/// What the members of one package may add up to. Without it, each level of nesting multiplies the limit.
pub(super) struct Quota {
    limit: u64,
    left: AtomicU64,
}

impl Quota {
    pub fn new(package_size: u64, limit: u64) -> Self {
        // Above the best that deflate can do, so that an ordinary zip file of any size passes.
        const BEST_RATIO: u64 = 1100;
        Self { limit, left: package_size.saturating_mul(BEST_RATIO).saturating_add(limit).into() }
    }

    /// Spools one member.
    pub fn unpack(&self, member: impl Read) -> io::Result<Blob> {
        // However small, each member takes memory in the report, so each counts as a share of the limit.
        const MOST_MEMBERS: u64 = 1 << 17;
        const LARGEST_SHARE: u64 = 128 << 10;
        if self.left.load(Relaxed) == 0 {
            let limit = text::bytes(self.limit);
            let message = format!(
                "the package's members add up to more than the limit of {limit}; --max-inflate raises it"
            );
            return Err(io::Error::other(message));
        }
        let mut counted = member.take(u64::MAX);
        let data = spool(&mut counted, self.limit);
        let spent = (u64::MAX - counted.limit()).max(LARGEST_SHARE.min(self.limit / MOST_MEMBERS));
        let _ = self.left.fetch_update(Relaxed, Relaxed, |left| Some(left.saturating_sub(spent)));
        data
    }
}
