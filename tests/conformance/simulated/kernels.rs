use omptgt::runtime::{Dims, ErrorKind};

use super::{rig, rig_with};
use crate::{fixture, launch, load, read_words};

/// The implicit arguments that a launch with this shape gets.
fn implicit_arguments(image: &str, words: usize) -> Vec<u32> {
    let rig = rig();
    let kernel = load(&rig.device, &fixture(image)).unwrap().kernel("copy_implicit").unwrap();
    let (out, mut stream) = (rig.buffer_of(&vec![!0; words]), rig.stream());
    let mut dims = Dims::new([2, 3, 1], [5, 7, 1]);
    dims.shared = 260;
    launch(&mut stream, &kernel, dims, &[(words as i32).into(), (&out).into()]).unwrap();
    read_words(&mut stream, &out)
}

fn assert_version_5_layout(image: &str) {
    let mut expected = [0; 31];
    // Block counts, then group sizes of 16 bits each.
    expected[..5].copy_from_slice(&[2, 3, 1, 5 | 7 << 16, 1]);
    // The number of dimensions, and the size of dynamic shared memory.
    (expected[16], expected[30]) = (2, 260);
    assert_eq!(implicit_arguments(image, 31), expected);
}

#[test]
#[ignore = "needs `cargo xtask amd-sim`"]
fn version_4_gets_zeroed_implicit_arguments() {
    assert_eq!(implicit_arguments("amd-v4.hsaco", 14), [0; 14]);
}

#[test]
#[ignore = "needs `cargo xtask amd-sim`"]
fn version_5_gets_its_implicit_arguments() {
    assert_version_5_layout("amd-v5.hsaco");
}

#[test]
#[ignore = "needs `cargo xtask amd-sim` with ROCr 6.3"]
fn version_6_gets_its_implicit_arguments() {
    assert_version_5_layout("amd-v6.hsaco");
}

#[test]
#[ignore = "needs `cargo xtask amd-sim`"]
fn constructors_run_on_load_and_destructors_on_unload() {
    let rig = rig();
    let (farewell, mut stream) = (rig.buffer_of(&[0]), rig.stream());
    let module = load(&rig.device, &fixture("amd-lifetime.hsaco")).unwrap();
    stream.write(&module.global("farewell").unwrap(), &farewell.address().to_ne_bytes()).unwrap();
    assert_eq!(read_words(&mut stream, &module.global("state").unwrap()), [42]);
    assert_eq!(read_words(&mut stream, &farewell), [0]);
    drop(module);
    assert_eq!(read_words(&mut stream, &farewell), [43]);
}

#[test]
#[ignore = "needs `cargo xtask amd-sim`"]
fn a_larger_dynamic_stack_allows_deeper_recursion() {
    // So large that ROCr lends the memory for one kernel at a time.
    let rig = rig_with(|options| options.amd.stack_size = 100 << 10);
    let (sum, mut stream) = (rig.buffer_of(&[0]), rig.stream());
    for depth in [200u32, 300] {
        launch(&mut stream, &rig.kernel("go_deep"), Dims::default(), &[depth.into(), (&sum).into()]).unwrap();
        assert_eq!(read_words(&mut stream, &sum), [depth * (depth + 1) / 2]);
    }
}

#[test]
#[ignore = "needs `cargo xtask amd-sim`"]
fn what_a_packet_cannot_describe_is_refused() {
    let rig = rig_with(|options| options.amd.stack_size = 128 << 10);
    let (data, mut stream) = (rig.buffer_of(&[0]), rig.stream());
    let too_wide =
        launch(&mut stream, &rig.kernel("store_at"), Dims::linear(1 << 24, 256), &[(&data).into()]);
    let too_deep = rig.module.kernel("go_deep").map(drop);
    for (result, words) in [(too_wide, "4294967295 threads along one axis"), (too_deep, "exceeds the 131056")]
    {
        let error = result.unwrap_err();
        assert!(error.kind() == ErrorKind::InvalidArgument && error.to_string().contains(words), "{error}");
    }
    assert_eq!(read_words(&mut stream, &data), [0]);
}
