//! Cubins: ELF tables, kernel attributes, notes and DWARF.
#![no_main]

use omptgt_fuzz::{read_image, seeds};

libfuzzer_sys::fuzz_target!(init: seeds::plant("cubin", seeds::cubin), |bytes: &[u8]| read_image(bytes));
