//! Inputs that are made to take memory or time without end, and paths that are not plain files.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use crate::build::{self, find, patched};
use crate::{Scratch, fixture};

/// Each way of reading refuses the file, and the first says these words.
#[track_caller]
pub fn assert_refused(bytes: &[u8], flags: &str, words: &str) {
    let scratch = Scratch::confined();
    scratch.put("bad", bytes).run(&format!("info bad --kernels {flags}")).exits(2).says(&[words]);
    for command in ["info bad --deep", "check bad -t sm_90 --deep", "extract bad -o out -k '*'"] {
        let ran = scratch.run(&format!("{command} {flags}"));
        assert!(ran.code <= 2, "{}", ran.text);
    }
}

/// A zstd frame of `start` and then so many zeros, which may say its size.
pub fn zeros_frame(start: &[u8], zeros: u64, declares_size: bool) -> Vec<u8> {
    const BLOCK: u64 = 128 << 10;
    let block =
        |kind: u64, size: u64, is_last: bool| (size << 3 | kind << 1 | u64::from(is_last)).to_le_bytes();
    let mut frame = b"\x28\xb5\x2f\xfd".to_vec();
    frame.extend([if declares_size { 0xc0 } else { 0 }, 0x38]);
    frame.extend(declares_size.then(|| (start.len() as u64 + zeros).to_le_bytes()).into_iter().flatten());
    frame.extend(&block(0, start.len() as u64, false)[..3]);
    frame.extend(start);
    for left in (0..zeros / BLOCK).rev() {
        frame.extend(&block(1, BLOCK, left == 0)[..3]);
        frame.push(0);
    }
    frame
}

/// A fatbin whose one cubin is this zstd frame.
pub fn fatbin_of(frame: &[u8], size: u64) -> Vec<u8> {
    let fields = [
        (8, 64 + frame.len() as u64),
        (24, frame.len() as u64),
        (32, frame.len() as u64),
        (56, 0x8011),
        (72, size),
    ];
    let headers = build::fatbin("sm_90")[..80].to_vec();
    [&fields.iter().fold(headers, |bytes, (at, field)| patched(bytes, *at, &field.to_le_bytes())), frame]
        .concat()
}

/// A bundle whose entries all lie at the same place.
pub fn bundle_repeating(payload: &[u8], count: usize) -> Vec<u8> {
    let id = b"hip-amdgcn-amd-amdhsa--gfx90a";
    let record = [32 + count * (24 + id.len()), payload.len(), id.len()].map(usize::to_le_bytes);
    let table = [record.as_flattened(), id].concat().repeat(count);
    [b"__CLANG_OFFLOAD_BUNDLE__", &count.to_le_bytes()[..], &table, payload].concat()
}

/// An ELF file whose first section is a table of strings. The others, each a name and a type, all hold `data`.
pub fn elf(machine: u8, strings: &[u8], data: &[u8], sections: &[(u32, u32)]) -> Vec<u8> {
    let section = |(name, kind): (u32, u32), offset: usize, size: usize| {
        let fields = [(kind as usize) << 32 | name as usize, 0, 0, offset, size, 1, 0, 0];
        fields.map(usize::to_le_bytes).concat()
    };
    let mut table = [vec![0; 64], section((0, 3), 64 + data.len(), strings.len())].concat();
    table.extend(sections.iter().flat_map(|&kind| section(kind, 64, data.len())));
    let header = patched(fixture("saxpy.cubin")[..64].to_vec(), 18, &[machine]);
    let header = patched(header, 40, &(64 + data.len() + strings.len()).to_le_bytes());
    let counts = [0, 64, sections.len() as u16 + 2, 1].map(u16::to_le_bytes);
    [&patched(header, 56, counts.as_flattened()), data, strings, &table].concat()
}

#[test]
fn a_huge_number_anywhere_in_a_header_costs_nothing() {
    let cubin = fixture("saxpy.cubin");
    let offload_binary = |bytes: Vec<u8>| bytes[find(&bytes, b"\x10\xff\x10\xad\x01")..].to_vec();
    let names = [
        "saxpy-lz4.fatbin",
        "saxpy-concat.fatbin",
        "saxpy.hipfb",
        "saxpy-v3.ccob",
        "saxpy-cuda.o",
        "saxpy.obj",
        "saxpy-macho.o",
    ];
    let made = [
        offload_binary(fixture("openmp22.o")),
        build::kpack("k#0", "gfx942"),
        build::zip(&[("k", &cubin)]),
        cubin,
    ];
    for file in names.map(fixture).into_iter().chain(made) {
        let scratch = Scratch::confined();
        for at in (4..128).chain(file.len() - 128..file.len() - 4).step_by(2) {
            scratch.put(&format!("in/{at}"), patched(file.clone(), at, &[0xff, 0xff, 0xff, 0x7f]));
        }
        scratch.run("info in --kernels").exits(2).says(&["damaged"]).never_says("memory");
    }
}

#[test]
fn streams_without_end_are_refused() {
    const GIB: u64 = 1 << 30;
    let tar_header = |kind| {
        let mut header = tar::Header::new_gnu();
        header.set_entry_type(kind);
        header.set_size(GIB);
        header.set_cksum();
        zeros_frame(header.as_bytes(), GIB, false)
    };
    let endless_table = [&b"__CLANG_OFFLOAD_BUNDLE__"[..], &u64::MAX.to_le_bytes()].concat();
    let cubin = fixture("saxpy.cubin");
    assert_refused(&zeros_frame(b"", 64 * GIB, true), "", "limit of 16 GiB");
    assert_refused(&zeros_frame(b"", 64 * GIB, false), "--max-inflate 64M", "limit of 64 MiB");
    assert_refused(&zeros_frame(b"", 64 * GIB, false), "", "512 MiB plus 200 times its size");
    assert_refused(&tar_header(tar::EntryType::GNULongName), "", "limit of 4 MiB");
    assert_refused(&tar_header(tar::EntryType::XHeader), "", "limit of 4 MiB");
    assert_refused(&build::compressed(&endless_table), "", "the limit is 4096");
    assert_refused(&fatbin_of(&zeros_frame(b"", GIB, false), GIB), "", "does not hold a cubin");
    assert_refused(&fatbin_of(&zeros_frame(&cubin, 64 * GIB, false), GIB / 2), "", "gives more");

    let huge = fatbin_of(&zeros_frame(&cubin, GIB / 2, false), cubin.len() as u64 + GIB / 2);
    assert_refused(&huge, "", "out of memory");
    Scratch::confined().put("huge", huge).run("info huge").exits(0).says(&["sm_90", "512.0 MiB"]);
}

#[test]
fn packages_inside_packages_do_not_multiply_the_limit() {
    let names: Vec<_> = (0..16).map(|number| number.to_string()).collect();
    let pack = |inner: Vec<u8>, _| {
        let members: Vec<_> = names.iter().map(|name| (&name[..], &inner[..])).collect();
        zstd::encode_all(&build::tar(&members)[..], 1).unwrap()
    };
    assert_refused(&(0..7).fold(vec![0; 1000], pack), "--max-inflate 1M", "limit of 1 MiB");
}

#[test]
fn tables_that_name_the_same_bytes_again_and_again_are_refused() {
    const SYMBOLS: u32 = 2;
    const NOTES: u32 = 7;
    const DYNAMIC: u32 = 6;
    let long_name = [b"\0.dynamic\0", &[b'x'; 1 << 19][..]].concat();
    let symbol = patched(vec![0; 24], 0, &[10, 0, 0, 0, 0x12, 0x10, 1]);
    let needed = [1, 10].map(u64::to_le_bytes).concat();
    let same_member = vec![("/0", &b""[..]); 8000];
    let member_names = [&long_name[10..], b"/\n"].concat();
    for file in [
        (0..7).fold(fixture("gfx90a-v5.hsaco"), |inner, _| bundle_repeating(&inner, 100)),
        build::compressed(&bundle_repeating(&vec![1; 16 << 20], 4000)),
        elf(62, &long_name, b"data", &[(10, 1); 8000]),
        elf(62, &long_name, &needed.repeat(30_000), &[(1, DYNAMIC)]),
        elf(190, &long_name, &symbol.repeat(20_000), &[(0, SYMBOLS)]),
        elf(190, b"\0", &[0; 12 << 13], &[(0, NOTES); 8000]),
        build::ar(&[&[("//", &member_names[..])], &same_member[..]].concat()),
    ] {
        assert_refused(&file, "", "overlap");
    }
}

#[test]
fn a_search_does_not_follow_one_false_trail_again_and_again() {
    // Each entry's payload is the header of a fatbin that goes on with the next entry, and is cut short.
    let fatbin = patched(build::fatbin("sm_90")[..80].to_vec(), 8, &(1u64 << 40).to_le_bytes());
    let link = patched(patched(fatbin, 24, &16u64.to_le_bytes()), 16, &[0x40]);
    assert_refused(&[&b"data"[..], &link.repeat(10_000)].concat(), "", "overlap");
}

#[test]
fn names_that_demangle_without_end_and_countless_targets_are_listed() {
    // Each template names the one before it twice.
    let doublings = "0123456789ABCDEFGHIJKLMN".chars().map(|before| format!("S_IS{before}_S{before}_E"));
    let symbol = format!("_Z1f1aIiE{}", doublings.collect::<String>());
    let ptx = format!(".version 8.0\n.target sm_80\n{}", format!(".entry {symbol} {{}}\n").repeat(1000));
    let scratch = Scratch::confined();
    scratch
        .put("k.ptx", ptx)
        .run("info k.ptx --top 1")
        .exits(0)
        .says(&["f(a<int>, a<a<int>, a<int> >", "..."]);

    let entry = patched(build::fatbin("sm_90")[16..80].to_vec(), 8, &[0; 8]);
    let entries: Vec<_> =
        (0..5000u32).flat_map(|chip| patched(entry.clone(), 28, &chip.to_le_bytes())).collect();
    let fatbin = [&build::fatbin("sm_90")[..8], &entries.len().to_le_bytes(), &entries].concat();
    scratch.put("k.fatbin", fatbin).run("info k.fatbin --sizes").exits(2).says(&["sm_4999", "damaged"]);
}

#[test]
fn numpy_headers_are_not_taken_on_trust() {
    let file = |header: &str| {
        [b"\x93NUMPY\x02\0", &(header.len() as u32).to_le_bytes()[..], header.as_bytes()].concat()
    };
    let huge = "{'descr': '<f4', 'fortran_order': False, 'shape': (99999999999, 0, 99999999999)}";
    for (bytes, words) in [
        (patched(file("{}"), 8, &[0xff; 4]), "the limit is 10000"),
        (file(&format!("{}1{}", "{".repeat(30), "}".repeat(30))), "not a plain number"),
        (file(huge), "too large"),
        (file(huge)[..20].to_vec(), "cut short"),
    ] {
        Scratch::confined()
            .put("y.npy", bytes)
            .run("run %saxpy.bundle 4 2 4xf32 @y.npy")
            .exits(2)
            .says(&[words]);
    }
}

#[test]
fn ptx_takes_no_longer_for_repeating_itself() {
    let numbered = |line: fn(usize) -> String| (0..10_000).map(line).collect::<String>();
    let variables = numbered(|n| format!(".shared .b8 v{n}[2];\n"));
    let kernels = numbered(|n| format!(".entry k{n} {{ ld v{n}, v{n}; }}\n"));
    let directives = "\n.shared".repeat(30_000);
    let ptx = format!(".version 8.0\n.target sm_80\n{variables}{kernels}.entry k {{{directives}}}");
    Scratch::confined().put("k.ptx", ptx).run("info k.ptx -k k9999").exits(0).says(&["shared 2 B"]);
}

#[test]
fn devices_and_link_loops_are_refused_by_name() {
    let scratch = Scratch::confined();
    scratch.shell("ln -s loop loop && mkfifo pipe").exits(0);
    let thin = |name| patched(build::ar(&[(name, b"")]), 0, b"!<thin>");
    scratch.put("to-pipe.a", thin("pipe/")).put("self.a", thin("self.a/"));
    for (command, words) in [
        ("info /dev/zero", "not a regular file"),
        ("info loop", "symbolic links"),
        ("info to-pipe.a", "not a regular file"),
        ("info self.a", "thin archive"),
        ("check /dev/zero -t sm_90", "not a regular file"),
        ("check %saxpy.cubin --devices /dev/zero", "may never end"),
        ("bench launch --baseline /dev/zero", "may never end"),
        ("run /dev/zero", "not a regular file"),
        ("run %saxpy.bundle 4 2 4xf32 4xf32:@/dev/zero", "may never end"),
    ] {
        scratch.run(command).exits(2).says(&[words]);
    }
}

#[test]
fn what_cannot_be_read_is_named_and_the_rest_is_read() {
    let scratch = Scratch::confined();
    for name in ["in/open", "in/secret", "in/locked/k"] {
        scratch.put(name, fixture("saxpy.cubin"));
    }
    let permit = |name, mode| fs::set_permissions(scratch.path(name), Permissions::from_mode(mode)).unwrap();
    permit("in/secret", 0);
    permit("in/locked", 0);
    scratch.run("info in").exits(2).says(&[
        "1 image",
        "in/locked",
        "Permission denied",
        "in/secret",
        "Permission denied",
    ]);
    scratch.run("check in -t sm_90").exits(0).says(&[
        "native",
        "no permission to read in/locked",
        "in/secret",
    ]);
    for command in [
        "check in -t sm_90 --strict",
        "check in/secret -t sm_90",
        "extract in/secret -o out",
        "run in/secret",
    ] {
        scratch.run(command).exits(2).says(&["in/secret"]);
    }
    permit("in/locked", 0o700);
}
