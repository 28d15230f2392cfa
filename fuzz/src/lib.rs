//! What the fuzz targets share.

#[path = "../../tests/cli/build.rs"]
pub mod build;
pub mod seeds;
pub mod tree;

use omptgt::compat::{self, Platform};
use omptgt::image::{Binary, Image};

/// Reads a bare image and its kernels, and judges it for the device that it names.
pub fn read_image(bytes: &[u8]) {
    for image in images(bytes) {
        let _ = image.code();
        compat::choose([&image], &Platform::new(image.target().clone()));
    }
}

fn images(bytes: &[u8]) -> Vec<Image> {
    let in_file = || Binary::read(bytes.to_vec()).expect("memory can be read").images().to_vec();
    Image::from_host_library(bytes.to_vec()).map_or_else(in_file, |image| vec![image])
}
