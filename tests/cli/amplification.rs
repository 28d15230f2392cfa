//! Small files whose parts multiply each other's cost, which a fuzzer's tiny inputs do not show.

use object::{Object, ObjectSection, ObjectSymbol};
use serde_json::json;

use crate::build::{self, patched};
use crate::limits::{assert_refused, bundle_repeating, elf, fatbin_of, zeros_frame};
use crate::{Scratch, fixture};

const PTX: &str = ".version 8.0\n.target sm_80\n";

/// Each template names the one before it twice.
fn enormous_symbol() -> String {
    format!("_Z1f1aIiE{}", "0123456789ABCD".chars().map(|c| format!("S_IS{c}_S{c}_E")).collect::<String>())
}

/// An ELF file in which these sections have new contents.
fn with_sections(original: &[u8], sections: &[(&str, &[u8])]) -> Vec<u8> {
    let file = object::File::parse(original).unwrap();
    let table = usize::from_le_bytes(original[40..48].try_into().unwrap());
    sections.iter().fold(original.to_vec(), |bytes, (name, data)| {
        let header = table + 64 * file.section_by_name(name).unwrap().index().0;
        let place = [bytes.len(), data.len()].map(usize::to_le_bytes);
        [&patched(bytes, header + 24, place.as_flattened()), *data].concat()
    })
}

#[test]
fn debug_data_that_is_read_again_and_again_is_given_up() {
    const MANY: usize = 5000;
    let unit = |entries: &[u8]| {
        [&(entries.len() as u32 + 7).to_le_bytes()[..], b"\x04\0\0\0\0\0\x08", entries].concat()
    };
    // 1 is a function with children, 2 a parameter with a name and a type, and 3 a pointer.
    let kinds = b"\x01\x2e\x01\x03\x0e\0\0\x02\x05\0\x03\x0e\x49\x11\0\0\x03\x0f\0\0\0";
    let with_empty_attributes = [&kinds[..], b"\x04\x34\0", &b"\x3f\x19".repeat(MANY), b"\0\0"].concat();
    let strings = [&b"bounded\0"[..], &b"x".repeat(MANY), b"\0"].concat();
    let (kernel, long_named) = (b"\x01\0\0\0\0", b"\x01\x08\0\0\0");
    let parameters = [&kernel[..], b"\x03", &b"\x02\x08\0\0\0\x10".repeat(MANY)].concat();
    for (abbreviations, info) in [
        (&kinds[..], unit(&kernel.repeat(MANY))),
        (kinds, unit(&long_named.repeat(MANY))),
        (kinds, unit(&parameters)),
        (&with_empty_attributes, unit(&[4; MANY])),
        (&with_empty_attributes, unit(b"\x03").repeat(MANY)),
    ] {
        let sections = [(".debug_abbrev", abbreviations), (".debug_info", &info), (".debug_str", &strings)];
        Scratch::confined()
            .put("k", with_sections(&fixture("features.hsaco"), &sections))
            .run("info k")
            .exits(0)
            .says(&["debug data", "unreadable", "overlap", "bounded"]);
    }
}

#[test]
fn kpack_keys_and_paths_take_no_longer_for_their_number() {
    const MANY: u32 = 10_000;
    let library = |name: &str, paths: &[String], number: fn(u32) -> u32| {
        let reference = build::message_pack(&json!({"kernel_name": name, "kpack_search_paths": paths}));
        let wrapper = |index| [&b"HIPK"[..], &[0; 12], &number(index).to_le_bytes(), &[0; 4]].concat();
        let wrappers: Vec<_> = (0..MANY).flat_map(wrapper).collect();
        build::linked(&[(".rocm_kpack_ref", &reference), (".hipFatBinSegment", &wrappers)], &["-shared"])
    };
    let header = &build::code_object("gfx942")[..64];
    let toc: serde_json::Map<_, _> =
        (0..MANY).map(|index| (format!("k#{index}"), json!({"gfx942": {"ordinal": 0}}))).collect();
    let contents = build::message_pack(&json!({"blobs": [{"offset": 16, "size": 64}], "toc": toc}));
    let (scratch, paths) = (Scratch::confined(), ["archive".to_owned()]);
    scratch.put("archive", [b"KPAK\x01\0\0\0", &80u64.to_le_bytes()[..], header, &contents].concat());
    for (number, containers) in [((|index| index) as fn(u32) -> u32, MANY), (|_| 7, 1)] {
        let ran = scratch.put("k", library("k", &paths, number)).run("check k -t gfx942 --json").exits(0);
        ran.says(&[&format!("\"containers_fitting\":{containers},")]);
    }
    assert_refused(&library(&"k".repeat(4000), &paths, |index| index), "", "overlap");
    assert_refused(&library("k", &vec![paths[0].clone(); 1000], |index| index), "", "the limit is 64");
}

#[test]
fn a_kpack_key_has_only_so_many_images() {
    let targets: serde_json::Map<_, _> = (0..257).map(|n| (format!("t{n}"), json!({"ordinal": 0}))).collect();
    let contents =
        build::message_pack(&json!({"blobs": [{"offset": 0, "size": 1}], "toc": {"k#0": targets}}));
    assert_refused(
        &[b"KPAK\x01\0\0\0", &16u64.to_le_bytes()[..], &contents].concat(),
        "",
        "the limit is 256",
    );
}

#[test]
fn a_source_path_is_not_copied_without_end() {
    let path = [b'x'; 4096];
    let tables =
        [&b"\x01\x01\x01\xfb\x0e\x0d\0\x01\x01\x01\x01\0\0\0\x01\0\0\x01\0"[..], &path, b"\0\0\0\0\0"]
            .concat();
    let program = [&b"\x04\0"[..], &(tables.len() as u32).to_le_bytes(), &tables].concat();
    let original = fixture("features.hsaco");
    let start = object::File::parse(&*original).unwrap().symbol_by_name("bounded").unwrap().address();
    let program = [&program[..], b"\0\x09\x02", &start.to_le_bytes(), b"\x01"].concat();
    let entries = [&b"\x04\0\0\0\0\0\x08\x01\0\0\0\0"[..], &b"\x02bounded\0\x01\x01".repeat(2000)].concat();
    let [line, info] =
        [program, entries].map(|data| [&(data.len() as u32).to_le_bytes()[..], &data].concat());
    let kinds = b"\x01\x11\x01\x10\x17\0\0\x02\x2e\0\x03\x08\x3a\x0b\x3b\x0b\0\0\0";
    let sections = [(".debug_line", &line[..]), (".debug_info", &info), (".debug_abbrev", kinds)];
    let scratch = Scratch::confined();
    scratch
        .put("k", with_sections(&original, &sections))
        .run("info k")
        .exits(0)
        .says(&["debug data", "overlap"]);

    let ptx = format!("{PTX}.file 1 \"{}\"\n{}", "x".repeat(4096), ".entry k{\n.loc 1 1}".repeat(3000));
    let listed = scratch.put("k.ptx", ptx).run("info k.ptx --kernels --json").exits(0);
    assert!((2 << 20..5 << 20).contains(&listed.stdout.len()), "{}", listed.stdout.len());
}

#[test]
fn demangling_costs_no_more_than_its_image_allows() {
    let scratch = Scratch::confined();
    let operators = format!("_ZN1a{}", "cvT_I".repeat(30));
    scratch
        .put("k.ptx", format!("{PTX}.entry {operators} {{}}\n"))
        .run("info k.ptx")
        .exits(0)
        .says(&[&operators]);

    let image = format!("{PTX}.entry {} {{}}\n", enormous_symbol());
    let listed =
        scratch.put("many", bundle_repeating(image.as_bytes(), 100)).run("info many --kernels").exits(0);
    assert!(listed.stdout.len() < 100 * 20 * image.len(), "{}", listed.stdout.len());
    listed.says(&["f(a<int>, ", "..."]);
}

#[test]
fn a_damaged_stream_is_inflated_once_for_all_its_images() {
    let bundle = [bundle_repeating(b"x", 4000), vec![0; 4 << 20]].concat();
    let wrong_hash = patched(build::compressed(&bundle), 24, &[1]);
    Scratch::confined().put("k", wrong_hash).run("info k").exits(2).says(&["does not match the hash"]);
}

#[test]
fn the_streams_of_one_file_share_a_limit() {
    const SIZE: u64 = 8 << 20;
    let cubin = fixture("saxpy.cubin");
    let fatbin = fatbin_of(&zeros_frame(&cubin, SIZE, false), cubin.len() as u64 + SIZE);
    let scratch = Scratch::confined();
    scratch.put("k", fatbin.repeat(20)).run("info k").exits(0).says(&["20 images"]);
    scratch.run("info k --max-inflate 16M").exits(2).says(&["limit of 16 MiB plus 1100 times its size"]);

    let member = zeros_frame(b"data", SIZE, false);
    let package = build::zip(&["a", "b", "c", "d"].map(|name| (name, &member[..])));
    assert_refused(&package, "--max-inflate 16M", "limit of 16 MiB plus 1100 times its size");
}

#[test]
fn images_with_long_names_are_listed_up_to_a_limit() {
    let entry = patched(build::fatbin("sm_90")[16..80].to_vec(), 8, &[0; 8]);
    let entries = patched(entry, 0, &[8]).repeat(10_000);
    let fatbin = [&build::fatbin("sm_90")[..8], &entries.len().to_le_bytes(), &entries].concat();
    let library = elf(62, &[&b"\0"[..], &[b'x'; 4096]].concat(), &fatbin, &[(1, 1)]);
    let scratch = Scratch::confined();
    scratch.put("k", library).run("info k").exits(2).says(&["listing", "limit of 128 MiB", "--max-inflate"]);
    scratch.run("info k --max-inflate 64G").exits(0).says(&["10000 images"]);
}

#[test]
fn running_out_of_memory_is_an_error_like_any_other() {
    const VALUES: u32 = 8 << 20;
    let contents = [&b"\xdd"[..], &VALUES.to_be_bytes(), &vec![0xc0; VALUES as usize]].concat();
    let scratch = Scratch::confined().with_env("RUST_BACKTRACE", "0");
    scratch.put("k", [b"KPAK\x01\0\0\0", &16u64.to_le_bytes()[..], &contents].concat());
    let ran = scratch.run("info k --json").exits(2).says(&["error: out of memory"]);
    let document: serde_json::Value = serde_json::from_slice(&ran.stdout).unwrap();
    assert_eq!((&document["schema"], &document["error"]["exit"]), (&json!(1), &json!(2)));
}

#[test]
fn one_wide_cell_does_not_pad_every_row() {
    let ptx = format!("{PTX}.entry _Z60000{}v({}){{}}\n", "x".repeat(60_000), ".param .u8 a,".repeat(1000));
    let shown = Scratch::confined().put("k.ptx", ptx).run("info k.ptx").exits(0).says(&["parameter 999"]);
    assert!(shown.text.lines().filter(|line| line.len() > 500).count() == 1);
}

#[test]
fn no_list_is_searched_once_for_each_item_of_another() {
    let newer_binaries = (0..20_000u32).flat_map(|version| {
        [&b"\x10\xff\x10\xad"[..], &(version + 1000).to_le_bytes(), &32u64.to_le_bytes(), &[0; 16]].concat()
    });
    let markers = [" __CLANG_OFFLOAD_BUNDLE____START__ host-", " __CLANG_OFFLOAD_BUNDLE____END__ \n"];
    let [starts, ends] = markers.map(|marker| marker.repeat(20_000));
    let false_frame =
        |after: u32| [&b"\x28\xb5\x2f\xfd\0\x38"[..], &((9 * after) << 3).to_le_bytes()[..3]].concat();
    let false_frames: Vec<_> = (0..1500).rev().flat_map(false_frame).collect();
    let tables = elf(62, b"\0omp_offloading_entries\0", b"x", &[(1, 1); 20_000]);
    for (file, code, words) in [
        (newer_binaries.collect(), 2, "and 54 more"),
        (format!("//{starts}\nxx\n{ends}").into_bytes(), 1, "no device code"),
        ([&b"data"[..], &false_frames, &[0; 200_000]].concat(), 2, "overlap"),
        (tables, 2, "overlap"),
    ] {
        Scratch::confined().put("k", file).run("info k --deep").exits(code).says(&[words]);
    }

    let archive = patched(build::ar(&[("self.a/", &b""[..]); 1500]), 0, b"!<thin>");
    Scratch::confined().put("self.a", archive).run("info self.a").exits(2).says(&["and 1490 more"]);
}

#[test]
fn a_folder_that_a_run_path_repeats_is_searched_once() {
    let mut strings = format!("\0.dynamic\0.interp\0{}\0", ["no", "."].repeat(5000).join(":")).into_bytes();
    let (needed, run_path) = (1, 29);
    let mut dynamic = [run_path, 18].map(usize::to_le_bytes).concat();
    for number in 0..1000 {
        dynamic.extend([needed, strings.len()].map(usize::to_le_bytes).concat());
        strings.extend(format!("l{number}\0").bytes());
    }
    let program = elf(62, &strings, &dynamic, &[(1, 6), (10, 1)]);
    Scratch::confined().put("k", program).run("check k -t sm_90 --json").says(&["l999"]);
}

#[test]
fn openmp_entries_are_not_described_anew_for_each_image() {
    const ENTRIES: usize = 5000;
    let names: Vec<_> = (0..ENTRIES).flat_map(|number| format!("k{number:04}\0").into_bytes()).collect();
    let image = format!("{PTX}.entry k0001 {{}}\n").into_bytes();
    let image = [image.clone(), vec![b'\n'; image.len().next_multiple_of(8) - image.len()]].concat();
    let fields = [0x1_ad10_ff10, 72 + image.len(), 32, 40, 0, 72, 0, 72, image.len()].map(usize::to_le_bytes);
    let images = [fields.as_flattened(), &image].concat().repeat(2000);
    let link = |start: usize| {
        let entry = |number: usize| [0, start + 6 * number, 0, 0].map(usize::to_le_bytes).concat();
        let table: Vec<_> = (0..ENTRIES).flat_map(entry).collect();
        let sections =
            [("names", &names[..]), ("omp_offloading_entries", &table), (".llvm.offloading", &images)];
        build::linked(&sections, &["-shared"])
    };
    let start = object::File::parse(&*link(0)).unwrap().section_by_name("names").unwrap().address();
    let scratch = Scratch::confined();
    let ran = scratch.put("k", link(start as usize)).run("check k -t sm_90").exits(1);
    ran.says(&["k0000", "k0002", "k0004 (k0004) is missing and 4995 more"]).never_says("k0001");
}
