//! ELF, PE, COFF and Mach-O files, static archives, entry tables, and the search through plain data.
#![no_main]

use omptgt::fuzzing;
use omptgt_fuzz::seeds;

libfuzzer_sys::fuzz_target!(init: seeds::plant("host", seeds::host), |bytes: &[u8]| fuzzing::files(&[("input", bytes)]));
