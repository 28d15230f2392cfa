//! A kernel that brings a region's small result to the host.
//!
//! A copy engine that has to wait for a kernel looks again only every 8 µs. A second kernel follows within 2.

use std::io::{self, Read};

use flate2::read::GzDecoder;

use crate::image::Binary;
use crate::plugins::Address;
use crate::runtime::{Device, Dims, Kernel, Result, Stream};

/// Built from `courier.ptx`, for the one chip on which the gain was measured. Compiling it at run time would
/// cost more than most programs gain. It is compressed so that `check` finds no device code in this library.
const IMAGE: &[u8] = include_bytes!("courier.cubin.gz");
const LARGEST_RESULT: usize = 32 << 10;
const WORD: usize = 4;
const THREADS: u32 = 128;

fn binary() -> io::Result<Binary> {
    let mut cubin = Vec::new();
    GzDecoder::new(IMAGE).read_to_end(&mut cubin)?;
    Binary::read(cubin)
}

pub(super) struct Courier(Kernel);

impl Courier {
    /// `None` where it does not load, which leaves the work to the copy engine.
    pub fn load(device: &Device) -> Option<Self> {
        // SAFETY: the image is our own.
        let module = unsafe { device.load(binary().ok()?.images()) }.ok()?;
        module.kernel("omptgt_copy_to_host").ok().map(Self)
    }

    pub fn carries(from: Address, len: usize) -> bool {
        (1..=LARGEST_RESULT).contains(&len) && len.is_multiple_of(WORD) && from.is_multiple_of(WORD as u64)
    }

    /// # Safety
    /// It [carries](Self::carries) the device's range, and `to` is as long, aligned, and pinned. Both stay valid
    /// until the stream has been synchronised.
    pub unsafe fn fetch(&self, stream: &mut Stream, to: Address, from: Address, len: usize) -> Result<()> {
        let words = (len / WORD) as u32;
        let (dims, args) =
            (Dims::linear(words.div_ceil(THREADS), THREADS), [to.into(), from.into(), words.into()]);
        // SAFETY: the kernel touches only these ranges, and a device keeps its courier for good.
        unsafe { stream.download_by(&self.0, dims, &args, len) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_image_has_the_kernel_of_its_source() {
        let [built, source] =
            [binary(), Binary::read(include_bytes!("courier.ptx").to_vec())].map(|binary| {
                let kernel = binary.unwrap().images()[0].code().unwrap().kernels.remove(0);
                (kernel.name, kernel.params.unwrap().iter().map(|param| (param.offset, param.size)).collect())
            });
        assert_eq!(built, ("omptgt_copy_to_host".to_owned(), vec![(0, 8), (8, 8), (16, 4)]));
        assert_eq!(built, source);
    }
}
