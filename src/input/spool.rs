//! Makes streams seekable, within limits.

use std::io::{self, Read};
use std::os::unix::fs::FileExt;

use crate::image::compress::over_limit;
use crate::image::{Blob, Budget};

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

/// Spools one member of a package.
pub(super) fn unpack(member: impl Read, budget: &Budget) -> io::Result<Blob> {
    budget.inflated.check().and(budget.listed.check()).map_err(io::Error::other)?;
    let mut counted = member.take(u64::MAX);
    let data = spool(&mut counted, budget.max_inflate);
    // Only the next member is refused, as this one is whole.
    let _ = budget.inflated.drain(u64::MAX - counted.limit());
    data
}
