//! What LLVM makes: AMD code objects, host images and bitcode.
#![no_main]

use omptgt_fuzz::{read_image, seeds};

libfuzzer_sys::fuzz_target!(init: seeds::plant("code_object", seeds::code_object), |bytes: &[u8]| read_image(bytes));
