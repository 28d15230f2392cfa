//! What people type or save: targets, versions, amounts, arguments, NumPy files, snapshots and names.
#![no_main]

use omptgt::fuzzing;
use omptgt_fuzz::seeds;

libfuzzer_sys::fuzz_target!(init: seeds::plant("text", seeds::text), |bytes: &[u8]| {
    // The first byte picks the parser.
    let Some((parser, bytes)) = bytes.split_first() else { return };
    let text = String::from_utf8_lossy(bytes);
    match parser {
        b'f' => fuzzing::flag(&text),
        b'a' => fuzzing::argument(&text),
        b's' => fuzzing::snapshots(&text),
        b'n' => fuzzing::name(&text),
        _ => fuzzing::npy(bytes),
    }
});
