//! Runs a kernel through the library, on a GPU if there is one and otherwise on the host.

use std::error::Error;
use std::fs::File;

use omptgt::image::Binary;
use omptgt::runtime::{Dims, Runtime};

fn main() -> Result<(), Box<dyn Error>> {
    let binary = Binary::read(File::open("examples/saxpy.bundle")?)?;
    let device = Runtime::default().open_for(binary.images())?;
    // SAFETY: we built this image, from saxpy.c.
    let saxpy = unsafe { device.load(binary.images())? }.kernel("saxpy")?;

    let n = 1000;
    let repeated = |value: f32| value.to_ne_bytes().repeat(n);
    let (x, y) = (device.alloc(4 * n)?, device.alloc(4 * n)?);
    let mut stream = device.stream()?;
    stream.write(&x, &repeated(1.0))?;
    stream.write(&y, &repeated(3.0))?;

    // The host has no limits to report, as it runs a kernel as one thread.
    let dims = if device.info().limits.is_some() { Dims::linear(4, 256) } else { Dims::default() };
    // SAFETY: the kernel touches the first `n` floats of each buffer.
    unsafe { stream.launch(&saxpy, dims, &[(n as i32).into(), 2f32.into(), (&x).into(), (&y).into()])? };

    let mut result = vec![0; 4 * n];
    stream.read(&mut result, &y)?;
    assert_eq!(result, repeated(5.0));
    println!("2 * 1 + 3 = 5, {n} times on {}", device.info().name);
    Ok(())
}
