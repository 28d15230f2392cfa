//! Clang's bundles, LLVM's offload binaries, and kpack archives.
#![no_main]

use omptgt::fuzzing;
use omptgt_fuzz::{build, seeds};

libfuzzer_sys::fuzz_target!(init: seeds::plant("bundle", seeds::bundle), |bytes: &[u8]| {
    // Few changes to a compressed bundle inflate, so bundles of odd length are compressed afterwards.
    let is_compressed = bytes.starts_with(b"__CLANG") && bytes.len() % 2 == 1;
    let compressed = is_compressed.then(|| build::compressed(bytes));
    fuzzing::files(&[("input", compressed.as_deref().unwrap_or(bytes))]);
});
