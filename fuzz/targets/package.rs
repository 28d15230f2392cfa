//! Packages and trees: zip, tar, Debian, thin archives, lists of installed files, and the rules for names.
#![no_main]

use omptgt::fuzzing;
use omptgt_fuzz::{seeds, tree};

libfuzzer_sys::fuzz_target!(init: seeds::plant("package", seeds::package), |bytes: &[u8]| {
    fuzzing::files(&tree::split(bytes));
});
