//! Several named files in one input, with no checksum to spoil a change to a name.

const NEXT_FILE: &[u8] = b"\n--next--\n";

pub fn join(files: &[(&str, &[u8])]) -> Vec<u8> {
    files.iter().flat_map(|&(name, bytes)| [name.as_bytes(), b"\n", bytes, NEXT_FILE].concat()).collect()
}

pub fn split(mut rest: &[u8]) -> Vec<(&str, &[u8])> {
    let mut files = Vec::new();
    while let Some(end) = memchr::memmem::find(rest, NEXT_FILE) {
        let mut parts = rest[..end].splitn(2, |&byte| byte == b'\n');
        files.extend(parts.next().and_then(|name| str::from_utf8(name).ok()).zip(parts.next()));
        rest = &rest[end + NEXT_FILE.len()..];
    }
    files
}
