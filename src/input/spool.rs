//! Makes a stream seekable.

use std::io::{self, BufWriter, Read, Write};

use crate::image::Blob;
use crate::image::compress::over_limit;

const MOST_IN_MEMORY: u64 = 8 << 20;

/// Reads a stream to its end: into memory if it is short, and otherwise into a file that has no name.
pub(super) fn spool(stream: impl Read, limit: u64) -> io::Result<Blob> {
    let mut stream = stream.take(limit.saturating_add(1));
    let mut start = Vec::new();
    stream.by_ref().take(MOST_IN_MEMORY).read_to_end(&mut start)?;
    let data = if (start.len() as u64) < MOST_IN_MEMORY {
        Blob::from_bytes(start)
    } else {
        let mut file = BufWriter::with_capacity(1 << 18, tempfile::tempfile()?);
        file.write_all(&std::mem::take(&mut start))?;
        io::copy(&mut stream, &mut file)?;
        Blob::new(file.into_inner()?)?
    };
    if data.len() > limit {
        Err(io::Error::new(io::ErrorKind::FileTooLarge, over_limit(limit)))
    } else {
        Ok(data)
    }
}
