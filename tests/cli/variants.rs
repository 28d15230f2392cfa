//! Text as editors and people save it gives the same result as clean text.

use serde_json::json;

use crate::{Scratch, build, fixture};

fn saved_otherwise(text: &str) -> [(&'static str, Vec<u8>); 6] {
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    [
        ("CRLF", text.replace('\n', "\r\n").into()),
        ("CR", text.replace('\n', "\r").into()),
        ("blank lines", format!("\n \t\n{text}\n \n").into()),
        ("no last line end", text.trim_end().into()),
        ("UTF-16", windows.encode_utf16().flat_map(u16::to_le_bytes).collect()),
        ("byte-order mark", windows.into()),
    ]
}

#[test]
fn ptx_gives_the_same_kernels() {
    let clean = String::from_utf8(fixture("features.ptx")).unwrap();
    let read = |bytes: &[u8]| {
        let mut json = Scratch::new().put("k", bytes).run("info k --json --kernels").exits(0).json();
        let mut image = json["files"][0]["images"][0].take();
        (image["size"], image["stored_size"]) = (json!(null), json!(null));
        image
    };
    let expected = read(clean.as_bytes());
    assert!(expected["producer"].is_string() && expected["kernels"][0]["code_size"].is_number());
    let spaced =
        clean.replace("\n.", " \t\n  .").replace(".target ", ".target\t ").replacen("// Cuda", " // Cuda", 1);
    for (variant, bytes) in saved_otherwise(&clean).into_iter().chain([("spaces", spaced.into())]) {
        assert_eq!(read(&bytes), expected, "{variant}");
    }
}

#[test]
fn snapshots_give_the_same_verdicts() {
    let snapshot = |host| build::snapshot(host, "sm_80 gfx90a:xnack-", "12.2", json!({"HSA_XNACK": "0"}));
    let [first, second] = ["a", "b"].map(snapshot);
    let clean = format!("{first}\n{second}\n").replace(",", ",\n");
    let edited = second.replace("sm_80", "SM_80").replace("gfx90a", "GFX90A").replace("gpu:", "GPU:");
    let edited = first + &edited.replace(":\"", " : \" ").replace("\",", " \" ,");
    let scratch = Scratch::new();
    let command = "check %saxpy.fatbin --json --devices";
    let expected = scratch.put("nodes", &clean).run(&format!("{command} nodes")).json();
    assert_eq!(expected["nodes"][0]["hosts"], json!(["a", "b"]));
    for (variant, bytes) in saved_otherwise(&clean).into_iter().chain([("edited", edited.into())]) {
        assert_eq!(
            scratch.put("nodes", &bytes).run(&format!("{command} nodes")).json(),
            expected,
            "{variant}"
        );
        assert_eq!(scratch.run_with_input(&format!("{command} -"), &bytes).json(), expected, "{variant}");
    }
}

#[test]
fn a_list_of_targets_from_a_file_serves_every_flag() {
    let scratch = Scratch::new();
    for command in
        ["check %saxpy.fatbin --target", "check %saxpy.fatbin --expect", "info %saxpy.fatbin --target"]
    {
        let run = |list: &str| scratch.run(&format!("{command} '{list}' --json")).exits(0).json();
        assert_eq!(
            run("\u{feff}SM_80 \r\n 9.0\r\n\r\nCompute_75;\r"),
            run("sm_80,sm_90,compute_75"),
            "{command}"
        );
    }
}
