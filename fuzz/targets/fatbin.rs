//! NVIDIA's fatbins, with each codec.
#![no_main]

use omptgt::fuzzing;
use omptgt_fuzz::seeds;

libfuzzer_sys::fuzz_target!(init: seeds::plant("fatbin", seeds::fatbin), |bytes: &[u8]| fuzzing::files(&[("input", bytes)]));
