use omptgt::image::{Binary, Image};
use omptgt::runtime::{Dims, ErrorKind};

use crate::{Rig, fixture, launch, load, read_words};

fn assert_saxpy_runs(rig: &Rig, images: &[Image]) {
    let saxpy = load(&rig.device, images).unwrap().kernel("saxpy").unwrap();
    let [x, y] = [1f32, 3.0].map(|value| rig.buffer_of(&[value.to_bits(); 100]));
    let mut stream = rig.stream();
    launch(&mut stream, &saxpy, Dims::linear(2, 64), &[100i32.into(), 2f32.into(), (&x).into(), (&y).into()])
        .unwrap();
    assert_eq!(read_words(&mut stream, &y), [5f32.to_bits(); 100]);
}

fn edited_ptx(edit: impl Fn(String) -> String) -> Binary {
    Binary::read(edit(std::fs::read_to_string("tests/fixtures/saxpy.ptx").unwrap()).into_bytes()).unwrap()
}

pub fn images_load_from_every_container(plugin: &str) {
    let rig = Rig::new(plugin);
    for name in [
        "saxpy.ptx",
        "saxpy.fatbin",
        "saxpy-lz4.fatbin",
        "saxpy-concat.fatbin",
        "saxpy.dll",
        "../../examples/saxpy.bundle",
    ] {
        assert_saxpy_runs(&rig, &fixture(name));
    }
}

pub fn bad_ptx_gives_the_compilers_log(plugin: &str) {
    let binary = edited_ptx(|text| text.replace("fma.rn", "fmx.rn"));
    let error = load(&Rig::new(plugin).device, binary.images()).unwrap_err();
    assert!(error.kind() == ErrorKind::InvalidImage && error.to_string().contains("line "), "{error}");
}

pub fn ptx_from_windows_loads(plugin: &str) {
    let binary = edited_ptx(|text| format!("\u{feff}{}", text.replace('\n', "\r\n")));
    assert_saxpy_runs(&Rig::new(plugin), binary.images());
}
