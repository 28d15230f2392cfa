//! PTX.
#![no_main]

use omptgt_fuzz::{read_image, seeds};

libfuzzer_sys::fuzz_target!(init: seeds::plant("ptx", seeds::ptx), |bytes: &[u8]| read_image(bytes));
