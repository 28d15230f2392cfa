use crate::{Scratch, fixture, omptgt};

fn listing(scratch: &Scratch, folder: &str) -> Vec<String> {
    let mut names: Vec<_> = std::fs::read_dir(scratch.path(folder))
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        .collect();
    names.sort();
    names
}

#[test]
fn images_come_out_as_the_compiler_made_them() {
    for (selection, original) in
        [("-t sm_90", "saxpy.cubin"), ("-t sm_90a", "saxpy-sm_90a.cubin"), ("-i 4", "saxpy-sm_100a.cubin")]
    {
        assert!(
            omptgt(&format!("extract %saxpy-concat.fatbin {selection} -o -")).exits(0).stdout
                == fixture(original),
            "{selection}"
        );
    }
    for (plain, compressed, target) in
        [("saxpy.fatbin", "saxpy-lz4.fatbin", "compute_75"), ("saxpy.fatbin", "saxpy.dll", "sm_80")]
    {
        let [plain, compressed] = [plain, compressed]
            .map(|name| omptgt(&format!("extract %{name} -t {target} -o -")).exits(0).stdout);
        assert!(plain == compressed && !plain.is_empty(), "{target}");
    }
}

#[test]
fn names_come_from_index_and_target_and_sizes_match_the_listing() {
    let scratch = Scratch::new();
    scratch.run("extract %saxpy.dll -o out").exits(0).says(&["wrote 5 images"]);
    let names = listing(&scratch, "out");
    assert_eq!(
        names,
        [
            "0.gfx11-generic.hsaco",
            "1.gfx90a_xnack-.hsaco",
            "2.sm_90.cubin",
            "3.compute_75.ptx",
            "4.sm_80.cubin"
        ]
    );
    for (name, image) in names
        .iter()
        .zip(scratch.run("info --json saxpy.dll").json()["files"][0]["images"].as_array().unwrap())
    {
        assert_eq!(scratch.get(&format!("out/{name}")).len() as u64, image["size"], "{name}");
    }
}

#[test]
fn nothing_is_overwritten_or_written_without_force() {
    let scratch = Scratch::new();
    scratch
        .put("out/2.sm_80.cubin", "mine")
        .run("extract %saxpy.fatbin -o out")
        .exits(2)
        .says(&["exists", "--force"]);
    assert_eq!((listing(&scratch, "out").len(), scratch.get("out/2.sm_80.cubin")), (1, b"mine".to_vec()));
    scratch.run("extract saxpy.fatbin -o out --force").exits(0);
    assert!(scratch.get("out/2.sm_80.cubin").starts_with(b"\x7fELF"));
}

#[test]
fn one_destination_takes_one_image() {
    omptgt("extract %saxpy.fatbin -o -").exits(2).says(&["3 images match", "--index"]);
    omptgt("extract %saxpy.fatbin -o one.cubin").exits(2);
    omptgt("extract %saxpy.fatbin -t sm_70 -o out").exits(1).says(&["sm_80, sm_90"]);
    omptgt("extract %libhip.so -k other -o one.hsaco").exits(0).says(&["wrote 1 image", "one.hsaco"]);
    omptgt("extract %saxpy-lto.fatbin -o out").exits(1).says(&["scrambled"]);
}

#[test]
fn a_damaged_file_gives_up_what_is_whole() {
    let scratch = Scratch::new();
    scratch.run("extract %cut-short.hipfb -o out/").exits(2).says(&["wrote 1 image", "damaged"]);
    assert_eq!(listing(&scratch, "out"), ["0.gfx90a_xnack+.hsaco"]);
}
