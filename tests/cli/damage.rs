use omptgt::image::Binary;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::build::{self, find, patched};
use crate::{Scratch, column, fixture, omptgt};

fn fixtures() -> Vec<(String, Vec<u8>)> {
    let names = std::fs::read_dir("tests/fixtures").unwrap().map(|entry| entry.unwrap().path());
    let files =
        names.filter(|path| path.is_file() && path.extension().is_none_or(|extension| extension != "txt"));
    let mut files: Vec<_> =
        files.map(|path| (path.display().to_string(), std::fs::read(path).unwrap())).collect();
    files.push(("kpack".into(), build::kpack("lib#0", "gfx942")));
    files.push(("archive".into(), build::ar(&[("a.o/", &fixture("saxpy-cuda.o"))])));
    files.sort();
    files
}

/// Reads all that can be read, and gives the sizes of the images, unless there was damage.
fn read_all(bytes: Vec<u8>) -> Option<Vec<u64>> {
    let binary = Binary::read(bytes).unwrap();
    let sizes: Vec<_> = binary.images().iter().map(|image| image.code().ok().map(|_| image.size())).collect();
    sizes.into_iter().collect::<Option<_>>().filter(|_| binary.problems().is_empty())
}

#[test]
fn a_file_cut_anywhere_past_its_header_is_damaged() {
    // Text can end after any whole declaration.
    for (name, bytes) in
        fixtures().into_iter().filter(|(name, _)| !name.ends_with(".ptx") && !name.ends_with(".bc"))
    {
        let whole = read_all(bytes.clone()).unwrap();
        for cut in (600..bytes.len()).step_by(bytes.len() / 41) {
            let found = read_all(bytes[..cut].to_vec());
            // COFF has no magic number, and PE and Mach-O end in padding.
            let is_harmless = |found: &Vec<u64>| {
                (name.ends_with(".obj") && found.is_empty())
                    || ((name.ends_with(".dll") || name.contains("macho")) && *found == whole)
            };
            assert!(
                found.as_ref().is_none_or(is_harmless),
                "{name} cut at {cut} passes as {found:?}, and is {whole:?}"
            );
        }
    }
}

#[test]
fn changed_bytes_never_cause_a_panic() {
    let files = fixtures();
    let cases = std::env::var("PROPTEST_CASES").map_or(3000, |cases| cases.parse().unwrap());
    let config =
        Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    let change = (
        any::<prop::sample::Index>(),
        0..3usize,
        prop_oneof![Just(0u8), Just(0xff), Just(0x7f), any::<u8>()],
        1..=8usize,
    );
    proptest!(config, |(file in 0..files.len(), changes in prop::collection::vec(change, 1..6))| {
        let mut bytes = files[file].1.clone();
        let len = bytes.len();
        for (place, region, value, count) in changes {
            // Headers and tables lie at the two ends.
            let at = [place.index(len), place.index(len.min(256)), len - 1 - place.index(len.min(2048))][region];
            bytes[at..len.min(at + count)].fill(value);
        }
        let binary = Binary::read(bytes).unwrap();
        for image in binary.images() {
            prop_assert!(image.offset() <= len as u64);
            let _ = image.code();
        }
    });
}

#[test]
fn a_cut_entry_gives_its_place_its_sizes_and_the_entries_before_it() {
    let json =
        Scratch::new().put("cut", &fixture("saxpy.fatbin")[..5000]).run("info --json cut").exits(2).json();
    let (problem, images) = (&json["files"][0]["problems"][0], &json["files"][0]["images"]);
    assert_eq!([&problem["offset"], &problem["expected_size"], &problem["found_size"]], [4080, 2728, 920]);
    assert_eq!(column(images, "target"), "sm_90 compute_75");
    omptgt("info %cut-short.hipfb").exits(2).says(&[
        "gfx90a:xnack+",
        "offset 12288",
        "expected 4440 bytes, found 0",
    ]);
}

#[test]
fn a_library_without_its_section_table_still_gives_its_images() {
    let library = build::cuda_library(&["sm_80", "sm_90"]);
    Scratch::new().put("cut.so", &library[..library.len() - 100]).run("info cut.so").exits(2).says(&[
        "sm_80",
        "sm_90",
        "section table is cut short",
    ]);
}

#[test]
fn reading_goes_on_after_a_damaged_container() {
    let bytes = [patched(build::fatbin("sm_70"), 20, &[1]), build::fatbin("sm_80")].concat();
    Scratch::new().put("two", bytes).run("info two").exits(2).says(&[
        "sm_80",
        "offset 16",
        "header of 1 bytes",
    ]);
}

#[test]
fn streams_that_lie_are_damage() {
    let (lz4, zstd, bundle) =
        (fixture("saxpy-lz4.fatbin"), fixture("saxpy-zstd.fatbin"), fixture("saxpy-v3.ccob"));
    for (bytes, words) in [
        (patched(lz4.clone(), 72, &4000u64.to_le_bytes()), "should inflate to 4000 bytes, and gives 3016"),
        (patched(lz4, 72, &(1u64 << 33).to_le_bytes()), "limit"),
        (patched(zstd.clone(), 72, &100u64.to_le_bytes()), "should inflate to 100 bytes, and gives more"),
        (patched(zstd.clone(), find(&zstd, b"\x28\xb5\x2f\xfd"), b"junk"), "cannot be inflated"),
        (patched(bundle.clone(), 24, b"not hash"), "does not match the hash"),
        (patched(bundle, 16, &(1u64 << 60).to_le_bytes()), "--max-inflate"),
        (patched(fixture("saxpy.hipfb"), 24, &[0xff; 8]), "damaged"),
        (patched(fixture("saxpy.fatbin"), 80, b"junk"), "does not hold a cubin"),
        (fixture("saxpy.ptx")[..700].to_vec(), "cut short or malformed"),
    ] {
        let scratch = Scratch::new();
        scratch.put("bad", bytes).run("info --max-inflate 1G bad").exits(2).says(&[words]);
        scratch.run("check --max-inflate 1G -t sm_90 bad").exits(2).says(&["damaged"]);
    }
}
